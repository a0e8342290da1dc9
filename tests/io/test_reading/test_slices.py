"""A folder of numbered images."""

import numpy as np
import pytest
import tifffile
from affine import Affine
from numpy.testing import assert_array_equal
from PIL import Image

import flowtex
from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, ReadOptions
from flowtex.io.sources import open_image


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scan").mkdir()
    return tmp_path / "scan"


@pytest.mark.parametrize("pattern", ["{}.png", "sample 2_{:04}.TIF", "slice-{}0.tif"])
def test_slices_are_in_the_order_of_their_numbers(folder, read, stack, noise, blur, pattern):
    data = noise(12, 9, 13, 3)
    for n, plane in enumerate(data, 1):
        Image.fromarray(plane).save(folder / pattern.format(n))
    for name in "scan.log", "Thumbs.db", f"._{pattern.format(1)}":
        (folder / name).touch()
    assert stack(folder) == (Axis("z", 12),) and stack(folder, axes="tyx") == (Axis("t", 12),)
    pixels, _, info = read(folder, plane={"z": 9})
    assert_array_equal(pixels, data[9].transpose(2, 0, 1))
    assert str(folder / pattern.format(1)) in info.files
    pipeline = flowtex.load(blur)
    assert_array_equal(pipeline.run(folder).soft, pipeline.run(data, axes="zyxc").soft)


def test_words_say_what_the_numbers_count(folder, read, stack, noise):
    data = noise(2, 3, 4, 9, 13, dtype="uint16")
    for c, t, z in np.ndindex(data.shape[:3]):
        name = f"img_channel{c:03}_position000_time{t:09}_z{z:03}.tif"
        tifffile.imwrite(folder / name, data[c, t, z], resolution=(20_000,) * 2, resolutionunit=3)
    assert stack(folder) == (Axis("t", 3), Axis("z", 4))
    pixels, _, info = read(folder, plane={"t": 2, "z": 1})
    assert_array_equal(pixels, data[:, 2, 1])
    assert info.placement.pixel_size == (0.5, 0.5)


@pytest.mark.parametrize(
    "names,cause",
    [
        ("a1 a2 a4", "a number is missing after 2"),
        ("a1 a2 a1_mask", "differ only in their numbers"),
        ("a1 a01 a2", "one whole set"),
        ("x1_y1 x1_y2 x2_y1 x2_y2", "one whole set"),
        ("z1_t1 z1_t2 z2_t1", "one whole set"),
    ],
)
def test_what_is_not_one_sequence_is_refused(folder, noise, names, cause):
    for name in names.split():
        tifffile.imwrite(folder / f"{name}.tif", noise(4, 4))
    with pytest.raises(FlowtexError, match=rf"{cause}.*\*\.tif"):
        open_image(folder)


def test_a_slice_that_is_changed_damaged_or_unlike_the_first(folder, noise):
    second = ReadOptions(plane={"z": 1})
    for name in "1.tif", "2.tif":
        tifffile.imwrite(folder / name, noise(4, 4))
    before = open_image(folder, second).fingerprint()
    tifffile.imwrite(folder / "2.tif", noise(4, 4) ^ 1)
    assert open_image(folder, second).fingerprint() != before
    tifffile.imwrite(folder / "2.tif", noise(4, 5))
    with pytest.raises(FlowtexError, match=r"2\.tif differs from the first"):
        open_image(folder, second)
    (folder / "2.tif").write_bytes(b"")
    with pytest.raises(FlowtexError, match=r"2\.tif: the file is empty"):
        open_image(folder, second)


def test_numbered_tiles_of_a_map_are_no_stack(folder, geotiff, noise):
    for n in 1, 2:
        geotiff(noise(1, 4, 4), f"scan/tile{n}.tif", transform=Affine(10, 0, 40 * n, 0, -10, 0))
    with pytest.raises(FlowtexError, match=r"tile2\.tif differs from the first"):
        open_image(folder, ReadOptions(plane={"z": 1}))
