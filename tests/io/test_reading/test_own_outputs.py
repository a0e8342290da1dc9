"""What flowtex writes, it reads back: as an image, and as labels with their classes and place."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS

from flowtex import FlowtexError
from flowtex.io import sinks
from flowtex.io.image import Class, ImageInfo, Placement
from flowtex.io.labels import open_labels
from flowtex.io.result import ResultInfo

LEGEND = {
    1: Class('rock & "roll" <é>', (200, 0, 0)),
    2: Class("b", (0, 9, 0)),
    7: Class("c", (0, 0, 1)),
}
PLACES = {
    "nowhere": Placement(),
    "map": Placement((2, 0, 5e5, 0, -2, 4e6), CRS.from_epsg(32633).to_wkt(), "meter"),
    "slide": Placement((2, 0, 0, 0, 2, 0), None, "micrometer", (4, 0, 0, 0, 4, 0)),
}


def write(path, data, dims, **facts):
    info = ResultInfo("result", dims, data.shape, data.dtype, **facts)
    sinks.write(path, info, lambda box: data[..., *box.slices])
    return path


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("suffix", ["png", "tif", "ome.tif", "zarr", "ome.zarr", "geojson"])
def test_labels(tmp_path, suffix, place):
    ids = np.random.default_rng(0).choice(np.array([0, 1, 2, 7], "u2"), (20, 30))
    placement = PLACES[place]
    path = write(tmp_path / f"a.{suffix}", ids, ("y", "x"), legend=LEGEND, placement=placement)
    image = ImageInfo("image", 20, 30, ("grey",), ids.dtype, placement=placement)
    (labels,), legend = open_labels([(path, image if suffix == "geojson" else None)])
    assert_array_equal(labels.read(image.box).pixels[0], ids)
    assert {n: each.name for n, each in legend.items()} == {n: c.name for n, c in LEGEND.items()}
    assert legend == LEGEND or (suffix, place) == ("geojson", "map")
    assert_allclose(labels.info.placement.transform, placement.transform)
    assert labels.info.placement.base == placement.base


@pytest.mark.parametrize("place", ["nowhere", "map"])
@pytest.mark.parametrize("suffix", ["tif", "ome.tif", "zarr", "ome.zarr"])
def test_a_stack_of_floats_is_an_image_with_a_channel_for_each_plane(
    tmp_path, read, noise, suffix, place
):
    data = noise(2, 3, 20, 30, dtype="float32")
    data[..., :5] = np.nan
    dims = "scale", "orientation", "y", "x"
    pixels, valid, _ = read(write(tmp_path / f"a.{suffix}", data, dims, placement=PLACES[place]))
    assert_array_equal(pixels, data.reshape(6, 20, 30))
    assert_array_equal(valid, np.isfinite(data[0, 0]))


def test_many_speckled_clusters_are_not_taken_for_blur(tmp_path, noise):
    path = write(tmp_path / "a.png", noise(40, 40).astype("u2"), ("y", "x"))
    (labels,), _ = open_labels([(path, None)])
    assert_array_equal(labels.read(labels.info.box).pixels[0], noise(40, 40))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("suffix", ["png", "tif", "ome.tif", "zarr", "ome.zarr"])
def test_an_output_tells_its_plane(tmp_path, read, noise, suffix, place):
    placement = replace(PLACES[place], plane=(("z", 3),))
    path = write(tmp_path / f"a.{suffix}", noise(9, 9) % 3, ("y", "x"), placement=placement)
    assert read(path)[2].placement.plane == (("z", 3),)


@pytest.mark.parametrize(
    ("name", "chunk"), [("a.zarr", "result/c/0/1"), ("a.ome.zarr", "0/0/1")], ids=["plain", "OME"]
)
def test_a_lost_chunk_is_noticed_and_an_empty_one_is_not(tmp_path, read, name, chunk):
    ids = np.zeros((1030, 1030), np.uint8)
    ids[:9, -9:] = 3
    path = write(tmp_path / name, ids, ("y", "x"))
    assert_array_equal(read(path)[0][0], ids)
    (path / chunk).unlink()
    with pytest.raises(FlowtexError, match=f"{name}: the chunk {chunk} is missing"):
        read(path)
