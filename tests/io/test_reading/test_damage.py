"""Files that are not what they claim."""

import contextlib
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

from flowtex.errors import FlowtexError
from flowtex.io.sources import open_image


@pytest.fixture(
    params=["png", "palette.png", "jpg", "bmp", "gif", "ppm", "webp", "npy", "raw", "ome", "gdal"]
)
def sound(request, tmp_path, noise, geotiff):
    """A small, sound file of each kind."""
    data, path = noise(24, 32, 3), tmp_path / f"a.{request.param}"
    match request.param:
        case "npy":
            np.save(path, data)
        case "raw":
            tifffile.imwrite(path, data)
        case "ome":
            metadata = {"axes": "CYX", "PhysicalSizeX": 2}
            planes = {"photometric": "minisblack", "compression": "zlib"}
            tifffile.imwrite(path, data.T, ome=True, metadata=metadata, **planes)
        case "gdal":  # The mask and the edited tags go to the end of the file.
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
                path = geotiff(data.T, edit=lambda dataset: dataset.write_mask(data.T[0] > 99))
        case kind:
            Image.fromarray(data).convert("P" if "palette" in kind else "RGB").save(path)
    return path


def everything(path):
    source = open_image(path)
    pixels, valid = source.read(source.info.box)
    valid = None if valid is None else valid.tobytes()
    return pixels.shape, pixels.tobytes(), valid, source.info.placement


def test_no_truncation_goes_unnoticed(sound):
    whole, data = everything(sound), sound.read_bytes()
    lengths = {*np.linspace(0, len(data), 60, endpoint=False, dtype=int), len(data) - 20}
    refused = 0
    for length in lengths:
        sound.write_bytes(data[:length])
        try:
            assert everything(sound) == whole, f"cut at {length} of {len(data)}"
        except FlowtexError as error:
            assert sound.name in str(error)
            refused += 1
    assert refused > 55


@pytest.mark.filterwarnings("ignore")
def test_flipped_bytes_raise_nothing_but_our_error(sound):
    data, rng = sound.read_bytes(), np.random.default_rng(0)
    outcomes = 0
    for _ in range(40):
        changed = bytearray(data)
        changed[rng.integers(min(len(data), 300))] ^= 1 << rng.integers(8)
        sound.write_bytes(changed)
        with contextlib.suppress(FlowtexError):
            if open_image(sound).info.box.area < 10**6:
                everything(sound)
                outcomes += 1
    assert outcomes < 40 or sound.suffix == ".ppm"


@pytest.mark.parametrize(
    "content,cause",
    [
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"image,labels\n", "holds text"),
        (b"%PDF-1.7\n", "PDF"),
        (b"PK\3\4", "archive"),
        (b"\0\0\0\x18ftypheic", "HEIF"),
        (bytes(100), "unknown data"),
    ],
)
def test_a_mislabelled_file_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(FlowtexError, match=rf"a\.tif: .*{cause}"):
        open_image(tmp_path / "a.tif")


def test_missing_files_and_folders(tmp_path):
    (tmp_path / "scene.png").touch()
    with pytest.raises(FlowtexError, match=r"no such file\. Did you mean 'scene\.png'"):
        open_image(tmp_path / "sceen.png")
    with pytest.raises(FlowtexError, match="a folder, not a zarr store"):
        open_image(tmp_path)


def png_claiming(path, side):
    Image.new("RGB", (4, 4)).save(path, "png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def jpeg_claiming(path, side):
    Image.new("RGB", (4, 4)).save(path, "jpeg")
    size = b"\xff\xc0\0\x11\x08"
    path.write_bytes(
        path.read_bytes().replace(size + b"\0\4\0\4", size + struct.pack(">HH", side, side))
    )


def bmp_claiming(path, side):
    Image.new("RGB", (4, 4)).save(path, "bmp")
    data = path.read_bytes()
    path.write_bytes(data[:18] + struct.pack("<ii", side, side) + data[26:])


def tiff_claiming(path, side, **layout):
    tifffile.imwrite(path, np.zeros((16, 16), "u1"), metadata=None, **layout)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in {"ImageWidth", "ImageLength", "RowsPerStrip"}:
            if name in tiff.pages.first.tags:
                tiff.pages.first.tags[name].overwrite(side, dtype=4)


def ome_claiming(path, planes, key="SizeT"):
    tifffile.imwrite(path, np.zeros((16, 16), "u1"), ome=True)
    tifffile.tiffcomment(
        path, tifffile.tiffcomment(path).replace(f'{key}="1"', f'{key}="{planes}"')
    )


def zarr_claiming(path, side, chunk=1024):
    zarr.create_array(path, shape=(side, side), chunks=(chunk, chunk), dtype="u1")


@pytest.mark.parametrize(
    "forge,size,layout,message",
    [
        (png_claiming, 10**6, {}, "over the limit of 100,000,000,000"),
        (png_claiming, 60_000, {}, "over the limit of 2,000,000,000.*tiled TIFF"),
        (png_claiming, 30_000, {}, "cannot hold 30,000 x 30,000"),
        (jpeg_claiming, 30_000, {}, "cannot hold 30,000 x 30,000"),
        (bmp_claiming, 30_000, {}, "cannot hold 30,000 x 30,000"),
        (tiff_claiming, 2 * 10**9, {}, "over the limit"),
        (tiff_claiming, 200_000, {}, "damaged"),
        (tiff_claiming, 200_000, {"tile": (16, 16), "compression": "zlib"}, "damaged"),
        (tiff_claiming, 200_000, {"compression": "zlib"}, "over the limit"),
        (ome_claiming, 2 * 10**9, {}, "planes, over the limit"),
        (ome_claiming, 2 * 10**9, {"key": "PlaneCount"}, "planes, over the limit"),
        (zarr_claiming, 10**7, {}, "over the limit"),
        (zarr_claiming, 10**5, {"chunk": 10**5}, "at once, over the limit"),
    ],
)
def test_a_boastful_header_is_refused_before_any_allocation(tmp_path, forge, size, layout, message):
    forge(tmp_path / "a", size, **layout)
    tracemalloc.start()
    try:
        with pytest.raises(FlowtexError, match=message):
            open_image(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_an_image_just_inside_the_limit_opens(tmp_path):
    zarr_claiming(tmp_path / "a", 316_000)
    info = open_image(tmp_path / "a").info
    assert info.windowed and info.chunk_bytes < 100_000_000


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("kept,cause", [(0, "empty"), (0.6, "damaged or truncated")])
def test_the_command_exits_2_and_writes_nothing(cli, tmp_path, noise, blur, name, kept, cause):
    path = tmp_path / name
    Image.fromarray(noise(64, 64, 3)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    code, printed = cli("run", blur, path, "-o", tmp_path / "out.tif")
    assert code == 2 and f"{name}: the file is {cause}" in printed
    assert "Traceback" not in printed and not (tmp_path / "out.tif").exists()
