"""Class ids and names on their way out, and the tables and outlines that describe them."""

import csv
import json
from dataclasses import replace
from xml.etree import ElementTree

import dask.array
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.crs import CRS

from flowtex import FlowtexError
from flowtex.contract.window import Box
from flowtex.io import sinks
from flowtex.io.image import Class, ImageInfo, Placement, ReadOptions
from flowtex.io.labels import open_labels, open_prediction
from flowtex.io.legend import for_nodes
from flowtex.io.result import ResultInfo
from flowtex.io.sinks import polygons
from flowtex.io.sinks.seal import seal_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

UTM = Placement((30, 0, 500_000, 0, -30, 4_000_000), CRS.from_epsg(32618).to_wkt(), "meter")
LEGEND = for_nodes({0: Class("água & <b>"), 1: Class("crop", (1, 2, 3)), 255: Class("town")})
INNER = np.uint16([[254, 1, 255], [254, 254, 0]]).repeat(4, 0).repeat(5, 1)
OUTER = np.uint16([[0, 1, 255], [0, 0, 254]]).repeat(4, 0).repeat(5, 1)
NAMES = ["água & <b>", "crop", "town"]


def info_of(data, name="out", **fields):
    return ResultInfo(name, ("class", "y", "x")[-data.ndim :], data.shape, data.dtype, **fields)


def written(path, data=INNER, overwrite=False, **fields):
    info = info_of(data, **{"legend": LEGEND} | fields)
    sinks.write(path, info, lambda box: data[..., *box.slices], overwrite=overwrite)
    return path


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def features(path):
    return json.loads(path.read_text())["features"]


def test_class_zero_is_written_as_zero_and_a_spare_id_as_no_data(tmp_path):
    with Image.open(written(tmp_path / "a.png")) as picture:
        assert_array_equal(picture, OUTER)
        assert_array_equal(np.array(picture.convert("RGBA"))[..., 3] == 0, OUTER == 254)
    for placement in Placement(), UTM:
        with rasterio.open(written(tmp_path / "a.tif", placement=placement)) as file:
            assert_array_equal(file.read(1), OUTER)
            assert file.nodata == 254
    assert_array_equal(tifffile.imread(written(tmp_path / "a.ome.tif")), OUTER)
    assert_array_equal(zarr.open(written(tmp_path / "a.ome.zarr"))["0"], OUTER)
    stored = xr.open_zarr(written(tmp_path / "a.zarr")).out
    assert_array_equal(stored, OUTER)
    assert stored.nodata == 254
    expected = [(0, NAMES[0], 60), (1, "crop", 20), (255, "town", 20)]
    table = rows(written(tmp_path / "a.csv"))
    assert [(int(row["id"]), row["class"], int(row["pixels"])) for row in table] == expected
    tables = [each["properties"] for each in features(written(tmp_path / "a.geojson"))]
    assert sorted((row["class_id"], row["class"], row["pixels"]) for row in tables) == expected


@pytest.mark.parametrize("suffix", ["png", "tif", "ome.tif", "zarr", "ome.zarr", "geojson"])
def test_class_zero_reads_back_as_it_was(tmp_path, suffix):
    path = written(tmp_path / f"a.{suffix}")
    image = ImageInfo("image", *INNER.shape, ("grey",), INNER.dtype)
    (source,), legend = open_labels([(path, image)])
    assert_array_equal(source.read(image.box).pixels[0], INNER)
    assert [(n, each.name) for n, each in legend.items()] == [*zip(LEGEND, NAMES, strict=True)]
    if suffix != "geojson":
        _, classes, on_record = open_prediction(path, ReadOptions(), "nothing")
        assert on_record and for_nodes(classes) == legend


def test_a_lazy_array_gets_the_same_ids():
    info = info_of(INNER, legend=LEGEND)
    shown = info.outward_values(dask.array.from_array(INNER, 5))
    assert shown.dtype == INNER.dtype
    assert_array_equal(shown.compute(), OUTER)
    assert info.outward().attributes()["nodata"] == 254


def test_each_plane_of_probabilities_has_its_classs_name_and_class_zero_is_first(tmp_path):
    data = np.float32([0.1, 0.4, 0.5])[:, None, None] * np.ones((8, 9), np.float32)
    expected = data[[1, 0, 2]]

    def saved(name, **fields):
        coords = {"class": ("class", np.array([1, 254, 255]))}
        return written(tmp_path / name, data, coords=coords, **fields)

    for placement in Placement(), UTM:
        with rasterio.open(saved("a.tif", placement=placement)) as file:
            assert list(file.descriptions) == NAMES
            assert_array_equal(file.read(), expected)
    with tifffile.TiffFile(saved("a.ome.tif")) as file:
        channels = ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Channel")
        assert [each.get("Name") for each in channels] == NAMES
    channels = zarr.open(saved("a.ome.zarr")).attrs["omero"]["channels"]
    assert [each["label"] for each in channels] == NAMES
    stored = xr.open_zarr(saved("a.zarr")).out
    assert_array_equal(stored.sel({"class": NAMES}), expected)
    assert stored.class_id.values.tolist() == [0, 1, 255]
    with Image.open(saved("a.png")) as picture:
        assert json.loads(picture.text["flowtex"])["planes"] == NAMES


@pytest.mark.parametrize(
    "name,placement", [("a.tif", Placement()), ("a.tif", UTM), ("a.ome.tif", Placement())]
)
def test_floats_have_no_predictor_for_bio_formats_to_refuse(tmp_path, name, placement):
    path = written(tmp_path / name, np.ones((20, 600), "f4"), legend={}, placement=placement)
    with tifffile.TiffFile(path) as file:
        assert {level.keyframe.predictor for level in file.series[0].levels} == {1}
        assert file.pages.first.tilelength <= 128  # A strip is not padded to squares.


def test_ome_tiffs_share_a_uuid_only_if_they_are_the_same(tmp_path):
    def uuid(data):
        with tifffile.TiffFile(written(tmp_path / "a.ome.tif", data)) as file:
            return ElementTree.fromstring(file.ome_metadata).get("UUID")

    assert uuid(INNER) == uuid(INNER) != uuid(INNER[::-1])


def test_a_geotiff_has_its_class_names_where_gdal_finds_them(tmp_path):
    path = written(tmp_path / "a.tif", placement=UTM)
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    seen = ElementTree.parse(tmp_path / "a.vrt")
    assert [each.text for each in seen.iter("Category") if each.text] == NAMES
    with tifffile.TiffFile(path) as file:
        inside = ElementTree.fromstring(file.pages.first.tags["GDAL_METADATA"].value)
    for table in seen, inside.find("Item[@role='rat']"):
        assert [cell.text for cell in list(table.iter("Row"))[1]] == ["1", "crop", "1", "2", "3"]


def test_names_beside_a_geotiff_go_with_it_unless_someone_edited_them(tmp_path):
    path, beside = written(tmp_path / "a.tif", placement=UTM), tmp_path / "a.tif.aux.xml"
    with rasterio.open(path) as file:
        file.stats()  # as QGIS does on opening it
    assert "STATISTICS" in beside.read_text()
    written(path, placement=UTM, legend={})
    assert not beside.exists()

    written(path, placement=UTM)
    beside.write_text(edited := beside.read_text().replace("crop", "maize"))
    with pytest.raises(FlowtexError, match=r"aux\.xml.*--overwrite"):
        sinks.check(path, info_of(INNER), overwrite=False)
    with pytest.raises(FlowtexError):
        written(path, placement=UTM)
    assert beside.read_text() == edited
    written(path, placement=UTM, overwrite=True)
    assert "maize" not in beside.read_text()


def test_a_table_of_the_first_release_is_still_known_as_our_own(tmp_path):
    body = b'id,class,pixels,area,unit,share,flowtex,checksum\r\n1,a,1,1,square pixel,1,"{}",'
    (tmp_path / "a.csv").write_bytes(body + seal_of(body).encode() + b"\r\n")
    assert len(rows(written(tmp_path / "a.csv"))) == 3


def test_an_ignored_class_is_neither_measured_nor_outlined(tmp_path):
    legend = {**LEGEND, 1: Class("Ignore*")}
    table = rows(written(tmp_path / "a.csv", legend=legend))
    assert [float(row["share"]) for row in table] == [0.75, 0.25]
    outlined = features(written(tmp_path / "a.geojson", legend=legend))
    assert {each["properties"]["class_id"] for each in outlined} == {0, 255}


def test_a_coarse_result_is_measured_and_outlined_only_on_the_image(tmp_path):
    region = Box(2, 5, 13, 30)
    cells = region.coarsened(8)
    fields = {"placement": Placement().of(cells, 8), "region": region, "stride": 8, "legend": {}}
    data = np.ones(cells.shape, np.uint8)
    assert float(rows(written(tmp_path / "a.csv", data, **fields))[0]["area"]) == region.area
    (feature,) = features(written(tmp_path / "a.geojson", data, **fields))
    assert shapely.geometry.shape(feature["geometry"]).equals(shapely.box(5, 2, 30, 13))


def test_outlines_name_their_plane_for_qupath(tmp_path):
    placement = Placement(plane=(("z", 3),))
    for feature in features(written(tmp_path / "a.geojson", placement=placement)):
        assert feature["geometry"]["plane"] == {"c": -1, "z": 3, "t": 0}
    with pytest.raises(FlowtexError, match="--orientation stored"):
        written(tmp_path / "a.geojson", placement=Placement(turned=True))


@pytest.mark.parametrize(
    "placement", [Placement(), replace(UTM, transform=(1 / 3, 0, 5e5, 0, -0.7, 4e6))]
)
def test_no_speckle_outgrows_the_forecast_or_fills_the_disk(tmp_path, monkeypatch, placement):
    board = np.uint16([254, 255])[np.indices((90, 90)).sum(0) % 2]
    needs = sinks.check(
        tmp_path / "a.geojson", info_of(board, legend=LEGEND, placement=placement), overwrite=False
    )
    size = written(tmp_path / "a.geojson", board, placement=placement).stat().st_size
    assert needs.disk < size < needs.most_disk < 2 * size
    usage = polygons.shutil.disk_usage(tmp_path)._replace(free=50_000)
    monkeypatch.setattr(polygons.shutil, "disk_usage", lambda path: usage)
    with pytest.raises(FlowtexError, match="so speckled"):
        written(tmp_path / "a.geojson", board)


MARS = 3_396_190
GEOSTATIONARY = "+proj=geos +h=35785831 +R=6371000"


@pytest.mark.parametrize(
    "crs,transform,shape,expected",
    [
        ("EPSG:4326", (1, 0, -0.5, 0, -1, 90.5), (181, 360), 510_065_622e6),
        ("IAU_2015:49900", (1, 0, 0, 0, -1, 90), (180, 360), 4 * np.pi * MARS**2),
        ("IAU_2015:49910", (100, 0, 0, 0, -100, MARS * np.pi / 3 + 3200), (64, 64), 6400**2 / 2),
        ("EPSG:3031", (100, 0, -3200, 0, -100, 3200), (64, 64), 6400**2 / 0.97277**2),
        ("EPSG:3832", (100, 0, 3_336_000, 0, -100, 8_366_000), (64, 64), 6400**2 * 0.25125),
        ("EPSG:32618+5703", (30, 0, 5e5, 0, -30, 4e6), (9, 9), 81 * 900),
    ],
    ids=["rows on the poles", "Mars", "Mars at 60 degrees", "a pole", "the date line", "heights"],
)
def test_areas_are_those_on_the_planet(tmp_path, crs, transform, shape, expected):
    placement = Placement(transform, CRS.from_user_input(crs).to_wkt())
    path = written(tmp_path / "a.csv", np.ones(shape, np.uint8), placement=placement, legend={})
    assert float(rows(path)[0]["area"]) == pytest.approx(expected, rel=1e-3)


def test_the_disc_of_the_earth_has_the_area_that_the_satellite_sees(tmp_path):
    placement = Placement((1e4, 0, -55e5, 0, -1e4, 55e5), CRS.from_string(GEOSTATIONARY).to_wkt())
    path = written(tmp_path / "a.csv", np.ones((1100, 1100), "u1"), placement=placement, legend={})
    cap = 2 * np.pi * 6_371_000**2 * (1 - 6_371_000 / (35_785_831 + 6_371_000))
    assert 0.94 * cap < float(rows(path)[0]["area"]) < cap  # Pixels across the limb have none.


def test_several_results_share_a_store_and_what_axes_they_can(tmp_path):
    def result(name, data, **fields):
        return info_of(data, name, **fields), lambda box: data[..., *box.slices]

    coarse = np.ones((4, 8), np.float32)
    results = [
        result("labels", INNER, legend=LEGEND, placement=UTM),
        result("confidence", np.float32(INNER), placement=UTM),
        result("coarse", coarse, placement=UTM.of(Box(0, 0, 4, 8), 2)),
    ]
    sinks.write_together(tmp_path / "a.zarr", results)
    store = xr.open_zarr(tmp_path / "a.zarr")
    assert list(store.data_vars.keys() - {"labels", "confidence", "coarse"}) == []
    assert store.labels.dims == store.confidence.dims == ("y", "x")
    assert_array_equal(store.labels, OUTER)
    assert store.coarse.coarse_x[0] == 500_030
    with pytest.raises(FlowtexError, match=r"\{output\}"):
        sinks.write_together(tmp_path / "a.tif", results)


def test_a_table_has_its_columns_in_order_with_names_for_classes(tmp_path):
    columns = {"class": [254, 1], "area": np.float32([0.1, 2]), "note": ["=1+1", "b"]}
    table = xr.Dataset({name: ("id", each) for name, each in columns.items()}, {"id": [1, 2]})
    for _ in range(2):
        sinks.write_table(tmp_path / "a.csv", table, LEGEND)
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "\ufeffid,class,area,note",
        "1,água & <b>,0.1,'=1+1",
        "2,crop,2.0,b",
    ]


def test_areas_that_cannot_be_known_are_refused_before_any_work(tmp_path):
    in_space = Placement((1e3, 0, 9e6, 0, -1e3, 9e6), CRS.from_string(GEOSTATIONARY).to_wkt())
    with pytest.raises(FlowtexError, match="cannot be placed on the ground"):
        sinks.check(tmp_path / "a.csv", info_of(INNER, placement=in_space), overwrite=False)
