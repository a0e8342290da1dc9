import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from flowtex.errors import FlowtexError


def planes(picture):
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_png_keeps_every_bit_and_alpha_is_no_channel(tmp_path, read, noise, dtype, bands):
    data = noise(21, 34, bands, dtype=dtype)
    data[:4, :, -1] = 0
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(data))
    pixels, valid, info = read(tmp_path / "a.png")
    colours = 1 if bands < 3 else 3
    assert_array_equal(pixels, planes(data)[:colours], strict=True)
    assert_array_equal(valid, (data[..., -1] > 0) | (bands == colours))
    assert info.channels == (("grey",) if colours == 1 else ("red", "green", "blue"))
    assert not info.windowed and info.chunk_bytes > data.nbytes


@pytest.mark.parametrize(
    "suffix,mode",
    [
        *(("bmp", mode) for mode in ("1", "L", "P", "RGB")),
        *(("gif", mode) for mode in ("L", "P")),
        *(("png", mode) for mode in ("1", "P")),
        *(("ppm", mode) for mode in ("1", "L", "RGB")),
        *(("jpg", mode) for mode in ("L", "RGB", "CMYK")),
        ("webp", "RGB"),
    ],
)
def test_pictures_read_as_a_viewer_shows_them(tmp_path, read, noise, suffix, mode):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(noise(21, 34, 3)).convert(mode).save(path)
    with Image.open(path) as picture:
        shown = planes(picture.convert("L" if mode in "1L" else "RGB"))
    pixels = read(path)[0]
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, shown, atol=1 if mode == "CMYK" else 0)


@pytest.mark.parametrize(
    "magic,bands,largest", [("P6", 3, 65535), ("P6", 3, 4095), ("P5", 1, 4095)]
)
def test_deep_ppm_keeps_its_values(tmp_path, read, noise, magic, bands, largest):
    data = noise(9, 7, bands, dtype="uint16") & largest
    header = f"{magic}\n# a comment\n7 9\n{largest}\n".encode()
    (tmp_path / "a.ppm").write_bytes(header + data.astype(">u2").tobytes())
    assert_array_equal(read(tmp_path / "a.ppm")[0], planes(data), strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, read, noise, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise(13, 22, 3)).save(tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(tmp_path / f"a.{suffix}") as picture:
        shown = planes(ImageOps.exif_transpose(picture))
    assert_array_equal(read(tmp_path / f"a.{suffix}")[0], shown)


def test_broken_exif_does_not_spoil_a_photograph(tmp_path, read, noise):
    Image.fromarray(noise(13, 22, 3)).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    assert read(tmp_path / "a.jpg")[0].shape == (3, 13, 22)


@pytest.mark.parametrize(
    "suffix,mode,clear",
    [
        ("png", "1", 1),
        ("png", "L", 255),
        ("png", "RGB", (255,) * 3),
        ("png", "P", 1),
        ("gif", "P", 1),
    ],
)
def test_a_transparent_colour_is_no_data(tmp_path, read, suffix, mode, clear):
    picture = Image.new(mode, (8, 6))
    if mode == "P":
        picture.putpalette([9, 0, 0, 0, 9, 0])
    if mode == "RGB":
        picture.paste((255, 255, 0), (4, 0, 8, 6))
    picture.paste(clear, (0, 0, 3, 6))
    picture.save(tmp_path / f"a.{suffix}", transparency=clear)
    assert_array_equal(read(tmp_path / f"a.{suffix}")[1], np.tile(np.arange(8) >= 3, (6, 1)))


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_an_animation_is_a_stack(tmp_path, read, suffix):
    path = tmp_path / f"a.{suffix}"
    first, second = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    first.save(path, save_all=True, append_images=[second])
    with pytest.raises(FlowtexError, match="--plane frame=0"):
        read(path)
    assert read(path, plane={"frame": 1})[0][:, 0, 0].tolist() == [0, 0, 255]


def test_a_world_file_places_a_picture(tmp_path, read, noise):
    Image.fromarray(noise(6, 8, 3)).save(tmp_path / "é #1.png")
    (tmp_path / "é #1.pgw").write_text("2\n0\n0\n-2\n101\n499\n")
    assert read(tmp_path / "é #1.png")[2].placement.transform == (2, 0, 100, 0, -2, 500)


def test_content_decides_the_format_not_the_suffix(tmp_path, read, noise):
    Image.fromarray(noise(6, 8)).save(tmp_path / "a.tif", format="png")
    assert_array_equal(read(tmp_path / "a.tif")[0][0], noise(6, 8))


def test_a_png_needs_no_heavy_library(tmp_path, noise):
    Image.fromarray(noise(6, 8)).save(tmp_path / "a.png")
    code = """if True:
        import sys
        from flowtex.io.labels import open_labels
        from flowtex.io.sources import open_image
        image = open_image("a.png")
        image.read(image.info.box)
        print(*{"rasterio", "zarr", "tifffile", "fsspec", "shapely", "xarray"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b""
