"""Files as users bring them, each against an independent reader or a fact its publisher gives."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.features import rasterize

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.labels import open_labels
from flowtex.io.sources import open_image, open_source

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def files(shared):
    return shared / "files"


def by_gdal(path):
    with rasterio.open(path) as dataset:
        return dataset.read(), dataset.dataset_mask() > 0


def by_pillow(path, mode):
    with Image.open(path) as picture:
        return np.atleast_3d(np.asarray(picture.convert(mode))).transpose(2, 0, 1)


def test_png_suite(files, read):
    paths = sorted(files.glob("png/*.png"))
    assert len(paths) == 21
    for path in paths:
        pixels, valid, info = read(path)
        if path.stem.endswith("16"):
            stored = by_gdal(path)[0]
            expected, opaque = (
                stored[: len(info.channels)],
                (stored[-1] > 0) | (len(stored) % 2 == 1),
            )
        else:
            *expected, alpha = by_pillow(path, "LA" if path.stem[4] in "04" else "RGBA")
            opaque = alpha > 0
        assert_array_equal(pixels, np.array(expected), strict=True, err_msg=path.name)
        assert_array_equal(valid, opaque, err_msg=path.name)


@pytest.mark.parametrize("name", ["basn3p01", "basn3p02", "basn3p04", "s09n3p02"])
def test_a_palette_is_ids_in_labels(files, name):
    labels = open_source(files / f"png/{name}.png", ReadOptions(ids=True))
    assert_array_equal(labels.read(labels.info.box).pixels, by_gdal(files / f"png/{name}.png")[0])


def test_the_flower_is_one_picture_in_every_depth_and_layout(files, read):
    colour = read(files / "tiff/flower-rgb-contig-16.tif")[0] / 65535
    grey = read(files / "tiff/flower-minisblack-16.tif")[0] / 65535
    paths = sorted(files.glob("tiff/flower-*"))
    assert len(paths) == 10
    for path in paths:
        pixels = read(path)[0]
        white = 4095 if path.stem.endswith("12") else np.iinfo(pixels.dtype).max
        error = np.abs(pixels / white - (grey if "minisblack" in path.name else colour))
        if "palette" in path.name:  # 256 colours stand in for all of them.
            assert error.mean() < 0.015
        elif "separated" in path.name:  # Its black ink is added, not swapped in, so it is darker.
            assert_array_equal(pixels, by_pillow(path, "RGB"))
        else:
            assert error.max() <= 1 / white, path.name
        if "rgb" in path.name or "minisblack" in path.name:
            assert_array_equal(pixels, by_gdal(path)[0], strict=True)


def test_the_shapes_are_one_picture_in_every_compression(files, read):
    expected = by_pillow(files / "tiff/shapes_uncompressed.tif", "RGB")
    for name in "uncompressed", "lzw_tiled_planar", "multi_size", "zstd":
        assert_array_equal(read(files / f"tiff/shapes_{name}.tif")[0], expected)


@pytest.mark.parametrize(
    "name,mode",
    [
        ("group4.tif", "L"),
        ("quad-jpeg.tif", "RGB"),
        ("grayscale-alpha.tiff", "L"),
    ],
)
def test_libtiff_samples_look_as_in_a_viewer(files, read, name, mode):
    assert_allclose(read(files / "tiff" / name)[0], by_pillow(files / "tiff" / name, mode), atol=2)


@pytest.mark.parametrize(
    "name",
    [
        "tiff/BigTIFFMotorola.tif",
        "tiff/floatingpoint-32bit.tif",
        "geo/RGB.byte.tif",
        "geo/cogeo.tif",
        "geo/LE70220491999322EDC01_stack.gtif",
        "geo/sample_geotiff.tif",
        "geo/training_data.gtif",
    ],
)
def test_as_gdal_reads_it(files, read, name):
    pixels, valid, info = read(files / name)
    expected, mask = by_gdal(files / name)
    assert pixels.dtype == expected.dtype
    assert np.abs(pixels.astype(float) - expected).mean() <= (1 if "cogeo" in name else 0)
    assert_array_equal(valid, mask)
    with rasterio.open(files / name) as dataset:
        assert info.placement.transform == tuple(dataset.transform)[:6]
        assert info.placement.crs == (dataset.crs.to_wkt() if dataset.crs else None)


def test_min_is_white_tiles(files, read):
    path = files / "tiff/cramps-tile.tif"
    assert_array_equal(read(path)[0], 255 - by_gdal(path)[0])


def test_no_data_in_maps(files, read):
    assert read(files / "geo/RGB.byte.tif")[1].mean() == pytest.approx(2 / 3, abs=0.01)
    pixels, valid, info = read(files / "geo/RGBA.uint16.tif")
    assert valid.mean() == pytest.approx(0.5, abs=0.02)
    assert (pixels.max(), info.channels) == (10_000, ("red", "green", "blue"))


def test_time_and_depth_are_not_channels(files, read):
    path = files / "tiff/4D-series.ome.tif"
    with pytest.raises(FlowtexError, match=r"t \(7\) and z \(5\).*--plane t=0,z=0"):
        open_image(path)
    assert_array_equal(read(path, plane={"t": 5, "z": 3})[0][0], tifffile.imread(path)[5, 3])


def test_photographs_stand_upright(files):
    sources = [open_image(files / f"exif/Landscape_{n}.jpg") for n in (1, 3, 6)]
    first, *others = (source.read(source.info.box).pixels[:, ::8, ::8] for source in sources)
    assert {(source.info.width, source.info.height) for source in sources} == {(1800, 1200)}
    for other in others:  # Each has its own digit printed on it.
        assert np.median(np.abs(other.astype(int) - first)) <= 2


def test_landsat_labels(files):
    image = open_image(files / "geo/LE70220491999322EDC01_stack.gtif").info
    assert (len(image.channels), image.dtype) == (8, "int16")
    (labels,), _ = open_labels([(files / "geo/training_data.gtif", image)])
    assert np.unique(labels.read(image.box).pixels).tolist() == [0, 1, 2, 3, 4, 5]


def test_building_outlines(files):
    image, outlines = files / "geo/sample_geotiff.tif", files / "geo/geotiff_labels.geojson"
    info = open_image(image).info
    with pytest.raises(FlowtexError, match=r"--class-field.*building"):
        open_labels([(outlines, info)])
    (labels,), legend = open_labels([(outlines, info)], class_field="building")
    shapes = [feature["geometry"] for feature in json.loads(outlines.read_text())["features"]]
    expected = rasterize(shapes, (900, 900), transform=rasterio.Affine(*info.placement.transform))
    assert (labels.read(info.box).pixels[0] != expected).sum() < expected.sum() / 1000
    assert legend[1].name == "yes"


@pytest.mark.parametrize(
    "name,size,microns",
    [("cmu-1-small-region", (2220, 2967), 0.499), ("tcga-cr-7395-01a-01-ts1", (4443, 3567), None)],
)
def test_slides_give_their_main_image(files, name, size, microns):
    path = files / f"slides/{name}.svs"
    source = open_image(path)
    info, box = source.info, Box(1200, 900, 1700, 1400)
    assert (info.width, info.height) == size and info.windowed
    assert info.placement.unit == (microns and "micrometer")
    assert info.placement.transform[0] == (microns or 1)
    # The scanner's own thumbnail shows what colours the tiles should decode to.
    thumbnail = tifffile.imread(path, series=1)
    shrink = info.height / len(thumbnail)
    there = thumbnail[
        tuple(slice(round(s.start / shrink), round(s.stop / shrink)) for s in box.slices)
    ]
    assert_allclose(source.read(box).pixels.mean((1, 2)), there.mean((0, 1)), atol=4)


def test_a_slides_coarser_level(files):
    info = open_image(files / "slides/tcga-cr-7395-01a-01-ts1.svs", ReadOptions(level=1)).info
    assert info.width * info.placement.base[0] == pytest.approx(4443) and info.width == 2221


@pytest.mark.parametrize(
    "name,microns", [("image-02.zarr", 1), ("xy_8bit__nuclei_PLK1_control.ome.zarr", 0.166053)]
)
def test_ome_zarr(files, read, name, microns):
    pixels, _, info = read(files / "ome-zarr" / name)
    assert_array_equal(
        pixels[0], np.squeeze(zarr.open(files / "ome-zarr" / name / "0", mode="r")[:])
    )
    assert info.placement.unit == "micrometer"
    assert info.placement.transform[0] == pytest.approx(microns, rel=1e-5)
