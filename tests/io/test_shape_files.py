"""Shapes as Fiji, QGIS and GDAL save them, on stacks and maps."""

import json
import sqlite3
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from scipy import ndimage

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.labels.drawing import read_drawing
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.sources import open_image
from flowtex.io.sources.location import Location

IMAGEJ = Path(__file__).with_name("imagej")
PICTURE = open_image(np.zeros((200, 200), np.uint8)).info
FIELDS = [shapely.box(500_000, 0, 500_200, 400), shapely.box(500_200, 0, 500_600, 400)]


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classes(path, image=PICTURE, field=None):
    return read_drawing(Location.of(path), image, field).classes


def hyperstack(axes, *sizes, **options):
    planes = np.zeros((*sizes, 200, 200), np.uint8)
    tifffile.imwrite("stack.tif", planes, imagej=True, metadata={"axes": f"{axes}YX"})
    return open_image("stack.tif", ReadOptions(**options)).info


def rectangle(name, **more):
    return ImagejRoi(roitype=ROI_TYPE.RECT, name=name, right=8, bottom=8, **more)


@pytest.mark.parametrize("name", ["spline", "wide-spline", "ellipse", "rotated", "composite"])
def test_a_roi_covers_the_pixels_that_imagej_fills(name):
    source = polygon_source(Location.of(IMAGEJ / f"{name}.roi"), PICTURE, None, None)
    ours = source.read(PICTURE.box).pixels[0] > 0
    theirs = np.asarray(Image.open(IMAGEJ / f"{name}.png")) > 0
    rim = ndimage.binary_dilation(theirs) & ~ndimage.binary_erosion(theirs)
    assert not (ours != theirs)[~rim].any()
    assert (ours != theirs).sum() <= (0.03 if name == "wide-spline" else 0.002) * theirs.sum()


def test_each_counter_is_a_class_and_each_point_has_its_plane():
    found = {}
    for t, z in np.ndindex(4, 3):
        image = hyperstack("TZC", 4, 3, 2, plane={"z": z, "t": t}, bands=("1",))
        try:
            found[z, t] = classes(IMAGEJ / "counters.roi", image)
        except FlowtexError as error:
            assert "Pick their plane" in str(error)
    assert found == {(0, 0): ["cells"], (2, 1): ["cells counter 1"], (1, 3): ["cells"]}


def test_the_counters_of_an_unnamed_roi():
    dots = ImagejRoi.frompoints([[3, 3], [9, 9]], name="0006-0006")
    dots.roitype, (dots.counters, dots.counter_positions) = (
        ROI_TYPE.POINT,
        np.uint8([[0, 4], [0, 0]]),
    )
    dots.counter_positions = dots.counter_positions.astype(np.uint32)
    dots.tofile("dots.roi")
    assert classes("dots.roi") == ["counter 0", "counter 4"]
    assert classes("dots.roi", field="counter") == [0, 4]


def test_a_position_counts_channels():
    roiwrite("a.zip", [rectangle("nucleus", position=1), rectangle("membrane", position=3)])
    assert classes("a.zip", hyperstack("C", 3)) == ["nucleus", "membrane"]
    assert classes("a.zip", hyperstack("ZC", 5, 2, plane={"z": 1})) == ["membrane"]
    assert classes("a.zip", hyperstack("TC", 5, 2, plane={"t": 1})) == ["membrane"]
    assert classes("a.zip", hyperstack("T", 5, plane={"t": 2})) == ["membrane"]


def test_a_position_of_zero_is_every_position_along_its_axis():
    roiwrite("a.zip", [rectangle("column", t_position=2), rectangle("all", c_position=2)])
    for z in range(3):
        assert classes("a.zip", hyperstack("TZ", 2, 3, plane={"z": z, "t": 1})) == ["column", "all"]
        assert classes("a.zip", hyperstack("TZ", 2, 3, plane={"z": z, "t": 0})) == ["all"]


@pytest.mark.parametrize("positions,frames", [([1], [0, 1, 2]), ([2], [0, 1, 2]), ([1, 3], [0, 2])])
def test_a_region_that_was_drawn_once_serves_every_frame(cli, positions, frames):
    movie = np.pad(np.ones((3, 4, 4), np.uint8), [(0, 0), (2, 20), (2, 20)])
    tifffile.imwrite("movie.tif", movie, imagej=True, metadata={"axes": "TYX"})
    roiwrite("well.zip", [rectangle(f"well {n}", position=n) for n in positions])
    code, said = cli("run", "measure", "movie.tif", "--mask", "well.zip", "-o", "a.csv")
    assert code == 0 and pd.read_csv("a.csv")["t"].tolist() == frames
    assert ("no shape on some planes" in said) == (len(frames) < 3)


@pytest.fixture
def cover():
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 400)
    with rasterio.open("a.tif", "w", "GTiff", 60, 40, 1, "EPSG:32633", transform, "uint8") as file:
        file.write(np.ones((1, 40, 60), np.uint8))
    return open_image("a.tif").info


def save_layer(path, fields, shapes=FIELDS, crs="EPSG:32633", **options):
    columns = [np.array(each) for each in fields.values()]
    columns = [each.astype(object) if each.dtype.kind == "U" else each for each in columns]
    kind = {"geometry_type": "Polygon", "crs": crs}
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(fields), **kind, **options)


@pytest.mark.parametrize("key", ["fid", "parcel"])
def test_zones_keep_their_keys_dates_and_whole_numbers(cover, cli, key):
    fields = {
        key: [12, 70],
        "sown": np.array(["2024-05-01", "NaT"], "M8[D]"),
        "seen": np.array(["2024-05-01T10:30", "2024-06-02T08:00"], "M8[s]"),
        "owner": [0, 123456789],
    }
    empty = [None, None, None, np.array([True, False])]
    save_layer("z.gpkg", fields, layer_options={"FID": key}, field_mask=empty)
    assert cli("run", "measure", "a.tif", "--input", "zones=z.gpkg", "-o", "a.csv")[0] == 0
    found = pd.read_csv("a.csv", dtype=str, keep_default_na=False)
    assert found[f"zone_{key}"].tolist() == ["12", "70"]
    assert found["zone_sown"].tolist() == ["2024-05-01", ""]
    assert found["zone_seen"].tolist() == ["2024-05-01T10:30:00", "2024-06-02T08:00:00"]
    assert found["zone_owner"].tolist() == ["", "123456789"]


def test_a_key_or_a_date_is_the_class_only_on_request(cover):
    dates = np.array(["2024-05-01"] * 2, "M8[D]")
    fields = {"parcel": [12, 70], "sown": dates, "crop": ["rye", "oats"]}
    save_layer("z.gpkg", fields, layer_options={"FID": "parcel"})
    assert classes("z.gpkg", cover) == ["rye", "oats"]
    assert classes("z.gpkg", cover, "parcel") == [12, 70]


def test_a_layer_is_named_after_its_file(cover, cli):
    save_layer("farm.gpkg", {"crop": ["rye", "oats"]}, layer="fields")
    save_layer("farm.gpkg", {"soil": ["clay", "sand"]}, layer="soil types")
    for name in "farm.gpkg", "farm.gpkg/feilds":
        with pytest.raises(FlowtexError, match=r"fields, soil types\. .* farm\.gpkg/fields\.$"):
            classes(name, cover)
    assert classes("farm.gpkg/soil types", cover) == ["clay", "sand"]
    run = "run", "measure", "a.tif", "--mask", "farm.gpkg/fields"
    assert cli(*run, "--input", "zones=farm.gpkg/soil types", "-o", "a.csv")[0] == 0
    assert pd.read_csv("a.csv")["zone_soil"].tolist() == ["clay", "sand"]
    code, said = cli(*run, "-o", "farm.gpkg", "--overwrite")
    assert code == 2 and "input" in said


@pytest.mark.parametrize("folder", ["", "export 2024/"])
def test_a_zipped_shapefile(cover, folder):
    for layer, names in {"fields": ["forêt", "oats"], "soils": ["clay", "sand"]}.items():
        save_layer(f"{layer}.shp", {"kind": names})
        with zipfile.ZipFile("farm.zip", "a", zipfile.ZIP_DEFLATED) as archive:
            for part in Path().glob(f"{layer}.*"):
                archive.write(part, f"{folder}{part}")
                archive.writestr(f"__MACOSX/{folder}._{part}", "")
                part.unlink()
        assert classes("farm.zip" if layer == "fields" else "farm.zip/soils", cover) == names
    with pytest.raises(FlowtexError, match=r"holds fields, soils"):
        classes("farm.zip", cover)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("undefined", [0, -1, None])
def test_an_undefined_crs_is_none(undefined):
    save_layer("a.gpkg", {"class": [3]}, [shapely.box(10, 10, 150, 150)], crs=None)
    with sqlite3.connect("a.gpkg") as database:
        for table in ("gpkg_geometry_columns", "gpkg_contents") if undefined is not None else ():
            database.execute(f"update {table} set srs_id = {undefined}")
    database.close()
    assert classes("a.gpkg") == [3]


@pytest.mark.parametrize("as_saved", [lambda value: value, json.dumps, repr])
def test_qupaths_shapes_that_gdal_saved_again_stay_in_pixels(as_saved):
    properties = {"classification": as_saved({"name": "Tumor", "color": [200, 0, 0]})}
    geometry = shapely.geometry.mapping(shapely.box(10, 10, 50, 50))
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    features = [{"type": "Feature", "geometry": geometry, "properties": properties}]
    Path("a.geojson").write_text(json.dumps({"crs": crs, "features": features}))
    assert read_drawing(Location.of("a.geojson"), PICTURE, None).colours == {"Tumor": (200, 0, 0)}


@pytest.mark.parametrize("header", [{}, {"ome": True, "metadata": {"PhysicalSizeX": 0.5}}])
def test_a_pictures_outlines_lie_on_it_in_qgis_and_read_back(cli, header):
    labels = np.pad(np.ones((20, 30), np.uint8), [(10, 170), (40, 130)])
    tifffile.imwrite("a.tif", labels, **header)
    assert cli("run", "measure", "a.tif", "-o", "a.gpkg")[0] == 0
    (outline,) = shapely.from_wkb(pyogrio.raw.read("a.gpkg")[2])
    assert outline.bounds == (40, -30, 70, -10) and outline.exterior.is_ccw
    source = polygon_source(Location.of("a.gpkg"), open_image("a.tif").info, None, None)
    np.testing.assert_array_equal(source.read(PICTURE.box).pixels[0], labels)


def test_a_polygon_that_gdal_cannot_hold_is_refused(cli, monkeypatch):
    monkeypatch.setattr("flowtex.io.sinks.geopackage._RING_BYTES", 10**7)
    tifffile.imwrite("a.tif", np.tile(np.pad(np.uint8([[2]]), 1, constant_values=1), (10, 10)))
    run = "run", "measure", "a.tif", "--set", "classes=1", "--workers", 1, "-o", "a.gpkg"
    code, said = cli(*run, "--memory", "600MB")
    assert code == 2 and "100 holes" in said and not Path("a.gpkg").exists()
    assert cli(*run, "--memory", "4GB")[0] == 0
