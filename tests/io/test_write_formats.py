"""Each format, read back through a library that shares no code with the writer."""

import csv
import json
import tracemalloc
from dataclasses import replace

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.features
import shapely
import tifffile
import xarray as xr
import zarr
from PIL import Image
from rasterio.crs import CRS
from skimage import measure

from flowtex import FlowtexError
from flowtex.contract.window import Box
from flowtex.io import sinks
from flowtex.io.image import Class, Placement
from flowtex.io.result import ResultInfo
from flowtex.io.sinks import png, polygons, tiff_tiles
from flowtex.io.sinks.palette import palette
from flowtex.io.sinks.windows import halved

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SUFFIXES = [".png", ".tif", ".ome.tif", ".zarr", ".ome.zarr", ".geojson", ".csv"]
MADE_BY = {"graph": "som", "params": {"shape": [2, 3], "note": "<é> &amp; &"}, "version": "0.1"}
LEGEND = {2: Class("água & <b>", (10, 20, 30)), 7: Class("=1+1"), 9: Class("absent")}
UTM = Placement((30, 0, 500_000, 0, -30, 4_000_000), CRS.from_epsg(32618).to_wkt(), "meter")
SLIDE = Placement((0.5, 0, 0, 0, 0.5, 0), None, "micrometer")
BANK = {
    "scale": ("scale", np.array([4.0, 8.0])),
    "orientation": ("orientation", np.array([0, 60, 120])),
    "band": ("scale", np.array(["fine", "coarse é"])),
}


def blobs(height, width, ids=(0, 2, 7, 40), cell=23, dtype=np.uint16):
    coarse = np.random.default_rng(0).choice(ids, (height // cell + 1, width // cell + 1))
    return coarse.astype(dtype).repeat(cell, 0).repeat(cell, 1)[:height, :width]


def floats(*shape):
    data = np.random.default_rng(0).integers(0, 256, shape).astype(np.float32) / 255
    data[..., 1:4, 1:5] = np.nan
    return data


def info_of(data, **fields):
    dims = ("scale", "orientation")[: data.ndim - 2]
    return ResultInfo(
        "out", (*dims, "y", "x"), data.shape, data.dtype, provenance=MADE_BY, **fields
    )


def written(path, data, workers=1, **fields):
    sinks.write(path, info_of(data, **fields), lambda box: data[..., *box.slices], workers=workers)
    return path


def contents(path):
    files = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return [(file.relative_to(path), file.read_bytes()) for file in files]


def test_a_label_png_is_colours_to_the_eye_and_ids_to_a_program(tmp_path, monkeypatch):
    monkeypatch.setattr(png, "_BAND_BYTES", 300_000)
    labels = blobs(1101, 1031)
    with Image.open(written(tmp_path / "a.png", labels, legend=LEGEND, placement=SLIDE)) as image:
        assert image.mode == "P"
        np.testing.assert_array_equal(image, labels)
        assert np.all(np.array(image.convert("RGB"))[labels == 2] == (10, 20, 30))
        assert image.info["dpi"] == pytest.approx((50_800, 50_800))
        assert json.loads(image.text["flowtex"]).items() >= MADE_BY.items()


def test_the_first_255_colours_differ():
    assert len(np.unique(palette(range(256), {}), axis=0)) == 256


def test_large_ids_make_a_16_bit_png(tmp_path):
    labels = blobs(70, 1100, ids=(1, 256, 65_535))
    np.testing.assert_array_equal(imagecodecs.imread(written(tmp_path / "a.png", labels)), labels)


@pytest.mark.parametrize("count", [1, 3])
def test_floats_in_a_png_keep_the_unit_range_and_no_data_is_clear(tmp_path, count):
    data = floats(count, 40, 1030)
    *colours, alpha = np.moveaxis(imagecodecs.imread(written(tmp_path / "a.png", data)), -1, 0)
    np.testing.assert_allclose(colours, np.nan_to_num(data) * 255, atol=1e-3)
    np.testing.assert_array_equal(alpha == 0, np.isnan(data[0]))


@pytest.mark.parametrize("values", [[-3, 2, 7], [0.001, 0.002, 0.003], [-3e38, 0, 3e38]])
def test_other_floats_are_stretched_and_the_range_recorded(tmp_path, values):
    with Image.open(written(tmp_path / "a.png", np.float32([values]))) as image:
        np.testing.assert_allclose(image, [[0, 127.5, 255]], atol=0.5)
        assert json.loads(image.text["flowtex"])["range"] == pytest.approx(values[::2])


@pytest.mark.parametrize("ids", [(0, 2, 7), (1, 300), (1, 70_000)])
def test_a_label_tiff_is_tiled_compressed_and_no_wider_than_its_ids(tmp_path, ids):
    labels = blobs(600, 1100, ids, dtype=np.uint32)
    path = written(tmp_path / "a.tif", labels, placement=SLIDE.of(Box(0, 0, 1, 1), 4))
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        assert page.is_tiled and not file.is_bigtiff
        assert page.dtype == np.min_scalar_type(max(ids))
        assert page.get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((0.5, 0.5))
        assert file.shaped_metadata[0]["flowtex"].items() >= MADE_BY.items()
        np.testing.assert_array_equal(file.asarray(), labels)
    with Image.open(path) as image:
        np.testing.assert_array_equal(image, labels)
    assert path.stat().st_size < labels.size / 10


@pytest.mark.parametrize("placement", [Placement(), UTM])
def test_a_stack_becomes_named_bands(tmp_path, placement):
    data = floats(2, 3, 30, 530)
    with rasterio.open(written(tmp_path / "a.tif", data, coords=BANK, placement=placement)) as file:
        np.testing.assert_array_equal(file.read(), data.reshape(6, 30, 530))
        assert file.descriptions[4] == "scale=8 orientation=60"
        assert np.isnan(file.nodata)


def test_a_tiff_is_big_when_it_has_to_be(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_tiles, "_CLASSIC_LIMIT", 10)
    with tifffile.TiffFile(written(tmp_path / "a.tif", blobs(50, 60))) as file:
        assert file.is_bigtiff
        np.testing.assert_array_equal(file.asarray(), blobs(50, 60))


@pytest.mark.parametrize("ids", [(0, 2, 7, 40), (0, 2, 400)])
def test_a_map_becomes_a_cloud_optimised_geotiff(tmp_path, ids):
    labels = blobs(700, 1101, ids)
    crop = UTM.of(Box(10, 20, 710, 1121), 2)
    with rasterio.open(written(tmp_path / "a.tif", labels, placement=crop, legend=LEGEND)) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.crs.to_epsg() == 32618
        assert file.bounds == (501_200, 3_957_400, 567_260, 3_999_400)
        assert file.nodata == 0
        assert file.colormap(1)[2] == (10, 20, 30, 255)
        assert json.loads(file.tags()["flowtex"]).items() >= MADE_BY.items()
        np.testing.assert_array_equal(file.read(1), labels)
        assert file.overviews(1) == [2, 4]
        np.testing.assert_array_equal(file.read(1, out_shape=(350, 551)), halved(labels))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "a.tif.aux.xml"]


@pytest.mark.parametrize("crs", [None, "+proj=laea +lat_0=12 +lon_0=34 +ellps=GRS80"])
def test_a_turned_transform_survives_with_an_unlisted_crs_or_none(tmp_path, crs):
    placement = Placement((3, 1, 100, 1, -3, 200), crs and CRS.from_string(crs).to_wkt())
    with rasterio.open(written(tmp_path / "a.tif", blobs(9, 9), placement=placement)) as file:
        assert file.transform[:6] == placement.transform
        assert file.crs == (crs and CRS.from_string(crs))


def test_a_crs_that_geotiff_would_drop_is_refused(tmp_path):
    crs = CRS.from_string("+proj=ob_tran +o_proj=longlat +o_lat_p=39 +lon_0=18 +R=6371000")
    info = info_of(blobs(4, 4), placement=replace(UTM, crs=crs.to_wkt()))
    with pytest.raises(FlowtexError, match=r"projection\. Write \.zarr"):
        sinks.check(tmp_path / "a.tif", info, overwrite=False)


def test_zarr_opens_in_xarray_with_every_coordinate(tmp_path, recwarn):
    data = floats(2, 3, 20, 1030)
    opened = xr.open_zarr(written(tmp_path / "a.zarr", data, coords=BANK, placement=UTM))
    assert not recwarn.list
    assert list(opened.data_vars) == ["out"]
    assert opened.out.dims == ("scale", "orientation", "y", "x")
    np.testing.assert_array_equal(opened.out, data)
    for name, (_, values) in BANK.items():
        assert opened.out[name].values.tolist() == values.tolist()
    assert (opened.x[0], opened.y[1]) == (500_015, 3_999_955)
    assert CRS.from_wkt(opened.spatial_ref.crs_wkt).to_epsg() == 32618
    assert opened.attrs["flowtex"].items() >= MADE_BY.items()


def test_labels_in_zarr_stay_integers(tmp_path):
    opened = xr.open_zarr(written(tmp_path / "a.zarr", blobs(50, 60), legend=LEGEND))
    assert opened.out.dtype == np.uint16
    np.testing.assert_array_equal(opened.out, blobs(50, 60))
    assert opened.attrs["flowtex"]["classes"]["2"] == "água & <b>"


def test_halving_takes_a_commonest_label_and_ignores_nan():
    labels = np.random.default_rng(0).integers(0, 4, (60, 60), np.uint8)
    blocks = labels.reshape(30, 2, 30, 2).swapaxes(1, 2).reshape(900, 4)
    votes = (blocks[:, :, None] == np.arange(4)).sum(1)
    np.testing.assert_array_equal(votes[np.arange(900), halved(labels).ravel()], votes.max(1))
    data = np.float32([[1, np.nan, np.nan], [2, 6, np.nan]])
    np.testing.assert_array_equal(halved(data), [[3, np.nan]])


@pytest.fixture
def models():
    v04 = pytest.importorskip("ome_zarr_models.v04")
    # Recent pydantic does not find these forward references of the validator's by itself.
    names = vars(pytest.importorskip("pydantic_zarr.v2"))
    for model in (v04.Image, v04.ImageLabel):
        model.model_rebuild(_types_namespace=names)
    return v04


def assert_is_pyramid(levels, data):
    for level in levels:
        np.testing.assert_array_equal(level, data)
        data = halved(data)
    assert max(levels[-1].shape[-2:]) <= 512 < max(levels[-2].shape[-2:])


@pytest.mark.parametrize(
    "data",
    [blobs(2077, 2201), floats(2, 30, 1100), blobs(9001, 300)],
    ids=["labels", "floats", "strip"],
)
def test_ome_zarr_is_a_valid_pyramid(tmp_path, models, data):
    placement = SLIDE.of(Box(10, 20, 30, 40), 4)
    path = written(tmp_path / "a.ome.zarr", data, 2, placement=placement, legend=LEGEND)
    group = zarr.open_group(path, mode="r")
    image = models.Image.from_zarr(group)
    (multiscale,) = image.attributes.multiscales
    assert multiscale.axes[-1].unit == "micrometer"
    scale, shift = multiscale.datasets[1].coordinateTransformations
    assert scale.scale[-2:] == [4, 4]
    assert shift.translation[-2:] == [20 + 2 - 0.25, 40 + 2 - 0.25]
    assert_is_pyramid([group[dataset.path][:] for dataset in multiscale.datasets], data)
    if data.dtype.kind == "u":
        colours = models.ImageLabel.from_zarr(group).attributes.image_label.colors
        assert (colours[0].label_value, tuple(colours[0].rgba)) == (2, (10, 20, 30, 255))


@pytest.mark.parametrize("data", [blobs(1100, 2201), floats(3, 30, 1100)], ids=["labels", "floats"])
def test_ome_tiff_is_a_pyramid_with_its_pixel_size(tmp_path, data):
    with tifffile.TiffFile(written(tmp_path / "a.ome.tif", data, 2, placement=SLIDE)) as file:
        (series,) = file.series
        assert series.kind == "ome"
        assert_is_pyramid([level.asarray() for level in series.levels], data)
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        assert image["Pixels"]["PhysicalSizeX"] == 0.5
        assert json.loads(image["Description"]).items() >= MADE_BY.items()


@pytest.mark.parametrize(("seed", "side"), [(0, 7), (1, 16), (2, 5), (3, 100)])
def test_polygons_are_the_regions_whatever_the_windows(tmp_path, monkeypatch, seed, side):
    monkeypatch.setattr(polygons, "_SIDE", side)
    labels = np.random.default_rng(seed).choice(np.uint16([0, 1, 2]), (31, 36), p=[0.1, 0.65, 0.25])
    features = json.loads(written(tmp_path / "a.geojson", labels).read_text())["features"]
    regions = measure.label(labels, connectivity=1)
    assert len(features) == regions.max()
    covered = set()
    for feature in features:
        polygon = shapely.geometry.shape(feature["geometry"])
        assert polygon.is_valid and polygon.exterior.is_ccw
        assert not any(hole.is_ccw for hole in polygon.interiors)
        assert polygon.area == feature["properties"]["pixels"]
        inside = shapely.contains_xy(polygon, *np.indices(labels.shape)[::-1] + 0.5)
        np.testing.assert_array_equal(inside, regions == regions[inside][0])
        assert feature["properties"]["class_id"] == labels[inside][0]
        covered.add(regions[inside][0])
    assert len(covered) == regions.max()


def test_polygons_lie_on_the_map(tmp_path):
    labels = blobs(90, 1100)
    collection = json.loads(written(tmp_path / "a.geojson", labels, placement=UTM).read_text())
    assert CRS.from_user_input(collection["crs"]["properties"]["name"]).to_epsg() == 32618
    assert collection["flowtex"].items() >= MADE_BY.items()
    shapes = [(f["geometry"], f["properties"]["class_id"]) for f in collection["features"]]
    assert all(shapely.geometry.shape(shape).exterior.is_ccw for shape, _ in shapes)
    transform = rasterio.Affine(*UTM.transform)
    burnt = rasterio.features.rasterize(shapes, labels.shape, transform=transform)
    np.testing.assert_array_equal(burnt, labels)


def test_polygons_on_a_slide_are_in_its_finest_pixels_with_qupaths_classes(tmp_path):
    placement = SLIDE.of(Box(10, 20, 13, 25), 4)
    labels = np.full((3, 5), 2, np.uint8)
    path = written(tmp_path / "a.geojson", labels, placement=placement, legend=LEGEND)
    (feature,) = json.loads(path.read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (80, 40, 100, 52)
    assert feature["properties"]["classification"] == {"name": "água & <b>", "color": [10, 20, 30]}


FEET = Placement((10, 0, 1e6, 0, -10, 2e5), CRS.from_epsg(2263).to_wkt())
LOCAL = Placement((2, 0, 0, 0, -2, 0), 'LOCAL_CS["site",UNIT["metre",1]]')


@pytest.mark.parametrize(
    ("placement", "area", "unit"),
    [
        (Placement(), 1, "pixel"),
        (SLIDE.of(Box(0, 0, 1, 1), 4), 4, "micrometer"),
        (UTM, 900, "meter"),
        (FEET, 9.290341, "meter"),
        (LOCAL, 4, "meter"),
    ],
)
def test_areas_are_in_physical_units(tmp_path, placement, area, unit):
    labels = blobs(60, 1100)
    table = pd.read_csv(written(tmp_path / "a.csv", labels, placement=placement, legend=LEGEND))
    assert table.id.tolist() == [2, 7, 9, 40]
    assert table["class"].tolist() == ["água & <b>", "'=1+1", "absent", "40"]
    assert table.pixels.tolist() == [(labels == label).sum() for label in table.id]
    np.testing.assert_allclose(table.area, table.pixels * area, rtol=1e-6)
    assert set(table.unit) == {f"square {unit}"}
    assert table.share.sum() == pytest.approx(1, abs=1e-5)
    assert list(table) == ["id", "class", "pixels", "area", "unit", "share", "method"]
    assert json.loads((tmp_path / ".a.csv.json").read_text())["flowtex"].items() >= MADE_BY.items()


@pytest.mark.parametrize(
    ("epsg", "transform", "expected"),
    [
        (4326, (1, 0, -180, 0, -180 / 200, 90), 510_065_622e6),  # the whole ellipsoid
        (3857, (1, 0, 0, 0, -1, 8_399_738), 360 * 200 * 0.2508),  # at 60 degrees north
    ],
)
def test_areas_in_degrees_or_web_mercator_are_those_on_the_ground(
    tmp_path, epsg, transform, expected
):
    placement = Placement(transform, CRS.from_epsg(epsg).to_wkt())
    path = written(tmp_path / "a.csv", np.ones((200, 360), np.uint8), placement=placement)
    (row,) = csv.DictReader(path.read_text().splitlines())
    assert float(row["area"]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("placement", [Placement(), UTM], ids=["plain", "map"])
def test_the_bytes_are_the_same_with_any_workers(tmp_path, suffix, placement):
    labels = blobs(1030, 1100, cell=150)
    one = written(tmp_path / f"one{suffix}", labels, 1, placement=placement)
    many = written(tmp_path / f"many{suffix}", labels, 3, placement=placement)
    assert contents(one) == contents(many)
    needs = sinks.check(one, info_of(labels, placement=placement), overwrite=False)
    assert sum(len(data) for _, data in contents(one)) < needs.disk


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("placement", [Placement(), UTM], ids=["plain", "map"])
def test_a_single_pixel_of_no_data_can_be_written_twice(tmp_path, suffix, placement):
    kinds = [np.zeros((1, 1), np.uint16), np.full((1, 1), np.nan, np.float32)]
    for data in kinds[: 1 if suffix in (".csv", ".geojson") else 2]:
        first = contents(written(tmp_path / f"a{suffix}", data, placement=placement))
        assert contents(written(tmp_path / f"a{suffix}", data, placement=placement)) == first


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != ".geojson"])
def test_memory_stays_within_the_estimate_and_far_below_the_image(tmp_path, suffix):
    window = blobs(1024, 1024, cell=200)
    info = replace(info_of(window), shape=(20 * 1024, 1024))
    written(tmp_path / f"imports{suffix}", window[:9, :9])
    tracemalloc.start()
    sinks.write(tmp_path / f"a{suffix}", info, lambda box: window.copy())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sinks.check(tmp_path / f"b{suffix}", info, overwrite=False).memory
    assert peak < 12 * window.nbytes


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.pngg", blobs(4, 4), "Did you mean '.png'"),
        ("a", blobs(4, 4), "no suffix.*geojson"),
        ("a.png", floats(2, 3, 4, 4), r"6 planes of floats \(2 scale x 3 orientation\).*zarr"),
        ("a.geojson", floats(4, 4), "one plane of labels"),
        ("a.csv", np.ones((2, 4, 4), np.uint8), "one plane of labels"),
        ("a.tif", np.ones((70_000, 1, 1), np.uint8), "Write .zarr instead"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(tmp_path, name, data, words):
    with pytest.raises(FlowtexError, match=words):
        sinks.check(tmp_path / name, info_of(data), overwrite=False)
