import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import rasterio.warp
import shapely
from numpy.testing import assert_array_equal
from rasterio.crs import CRS

from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Placement
from flowtex.io.labels import open_labels

PICTURE = ImageInfo("picture.png", 40, 60, ("grey",), np.dtype("uint8"))
UTM = Placement((10, 0, 500_000, 0, -10, 4_000_000), CRS.from_epsg(32633).to_wkt(), "meter")
MAP = replace(PICTURE, name="map.tif", placement=UTM)
SQUARE = shapely.box(10, 5, 30, 25)
ON_ANOTHER_PLANE = {"geometry": {"type": "Point", "coordinates": [1, 1], "plane": {"z": 2}}}
IN_SQUARE = np.pad(np.ones((20, 20), int), ((5, 15), (10, 30)))


def feature(shape, **properties):
    geometry = shape and shapely.geometry.mapping(shape)
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def on_the_map(shape, crs="EPSG:32633"):
    placed = shapely.transform(shape, lambda xy: xy * [10, -10] + [500_000, 4_000_000])
    return shapely.geometry.shape(rasterio.warp.transform_geom("EPSG:32633", crs, placed))


@pytest.fixture
def save(tmp_path):
    def save(*features, name="shapes.geojson", crs=None):
        document = {"type": "FeatureCollection", "features": features}
        if crs:
            document["crs"] = {"type": "name", "properties": {"name": crs}}
        (tmp_path / name).write_text(json.dumps(document, ensure_ascii=False), "utf-8-sig")
        return tmp_path / name

    return save


def drawn(path, image=PICTURE, **options):
    (source,), legend = open_labels([(path, image)], **options)
    return pickle.loads(pickle.dumps(source)).read(image.box).pixels[0], legend


@pytest.mark.parametrize(
    "crs,stated",
    [
        ("EPSG:32633", "urn:ogc:def:crs:EPSG::32633"),
        ("EPSG:32633", None),
        ("EPSG:3857", "EPSG:3857"),
        ("EPSG:4326", None),
        ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        ("EPSG:4326", "http://www.opengis.net/def/crs/EPSG/0/4326"),
    ],
)
def test_qgis_shapes_land_on_their_pixels(save, crs, stated):
    path = save(feature(on_the_map(SQUARE, crs), id=9, Class="forêt"), crs=stated)
    ids, legend = drawn(path, MAP)
    assert_array_equal(ids, IN_SQUARE)
    assert legend == {1: Class("forêt")}


def test_qgis_shapes_on_a_picture_without_georeferencing(save):
    below = shapely.transform(SQUARE, lambda xy: xy * [1, -1])
    assert_array_equal(drawn(save(feature(below, kind=1), crs="EPSG:3857"))[0], IN_SQUARE)


@pytest.mark.parametrize("colour", [{"color": [200, 0, 0]}, {"colorRGB": -3670016}])
def test_qupath_counts_full_resolution_pixels(save, colour):
    slide = Placement((2, 0, 0, 0, 2, 0), None, "micrometer", base=(4, 0, 0, 0, 4, 0))
    tumour = {"objectType": "annotation", "classification": {"name": "Tumor", **colour}}
    path = save(
        feature(shapely.transform(SQUARE, lambda xy: xy * 4), **tumour),
        feature(shapely.box(0, 0, 999, 999), objectType="annotation"),
    )
    ids, legend = drawn(path, replace(PICTURE, placement=slide))
    assert_array_equal(ids, IN_SQUARE)
    assert legend == {1: Class("Tumor", (200, 0, 0))}


def test_a_bare_list_and_derived_classes(tmp_path):
    derived = feature(SQUARE, classification={"names": ["Tumor", "Positive"]})
    (tmp_path / "a.json").write_text(json.dumps([derived]))
    assert drawn(tmp_path / "a.json")[1] == {1: Class("Tumor: Positive")}


def test_a_name_has_one_id_in_every_file(save):
    first = save(feature(SQUARE, kind="water"), name="a.geojson")
    second = save(feature(SQUARE, kind="Water "), feature(shapely.box(0, 0, 5, 5), kind="crop"))
    sources, legend = open_labels([(first, PICTURE), (second, PICTURE)])
    assert [each.name for each in legend.values()] == ["crop", "water"]
    assert [source.read(PICTURE.box).pixels[0, 10, 20] for source in sources] == [2, 2]

    assert drawn(first, names={4: "Water"})[0].max() == 4
    assert drawn(first, legend={6: Class("water")})[0].max() == 6
    with pytest.raises(FlowtexError, match=r"'water' is not in the class list.*'waters'"):
        drawn(first, names={1: "waters"})


@pytest.mark.parametrize("value", [300, 300.0, "300"])
def test_numbers_are_ids(save, value):
    assert_array_equal(drawn(save(feature(SQUARE, code=value)))[0], IN_SQUARE * 300)


def test_the_choice_of_field(save):
    path = save(feature(SQUARE, cover="wood", code=7), feature(None, cover="nothing", code=1))
    with pytest.raises(FlowtexError, match=r"--class-field\. It has: code, cover"):
        drawn(path)
    with pytest.raises(FlowtexError, match="Did you mean 'cover'"):
        drawn(path, class_field="covre")
    assert drawn(path, class_field="CODE")[0].max() == 7


def test_small_shapes_lie_on_large_ones_and_holes_stay_empty(save):
    ring = shapely.box(0, 0, 60, 40).difference(shapely.box(40, 10, 50, 20))
    ids, _ = drawn(save(feature(SQUARE, code=2), feature(ring, code=1)))
    assert_array_equal(ids == 2, IN_SQUARE)
    assert (ids == 0).sum() == 100


def test_points_and_lines_label_their_pixels(save):
    dots, stroke = shapely.MultiPoint([(3, 4), (7.9, 2.1)]), shapely.LineString([(9, 20), (40, 20)])
    ids, _ = drawn(save(feature(dots, code=1), feature(stroke, code=2)))
    assert np.argwhere(ids == 1).tolist() == [[2, 7], [4, 3]]
    assert (ids[:, 9:40] == 2).sum(0).tolist() == [1] * 31


def test_any_window_shows_what_the_whole_does(save):
    rng = np.random.default_rng(0)
    # Corners on half pixels put many edges exactly through pixel centres.
    triangles = [shapely.Polygon(rng.integers(-9, 130, (3, 2)) / 2) for _ in range(20)]
    path = save(*(feature(shape, code=n + 1) for n, shape in enumerate(triangles)))
    (source,), _ = open_labels([(path, PICTURE)])
    whole = source.read(PICTURE.box).pixels
    for box in PICTURE.box.tiles(7):
        assert_array_equal(source.read(box).pixels, whole[:, *box.slices])
    y, x = np.mgrid[:40, :60] + 0.5
    assert whole[0, shapely.contains_xy(shapely.union_all(triangles), x, y)].all()
    assert not whole[
        0, ~shapely.intersects_xy(shapely.union_all(triangles).buffer(0.01), x, y)
    ].any()


@pytest.mark.parametrize(
    "features,crs,image,message",
    [
        ([], None, PICTURE, "no shapes"),
        ([feature(SQUARE)], None, PICTURE, "have no class"),
        ([feature(SQUARE, id=1)], None, PICTURE, "--class-field"),
        ([feature(SQUARE, code=1), feature(SQUARE, code=-1)], None, PICTURE, "unlabelled -1"),
        ([feature(SQUARE, code=1), ON_ANOTHER_PLANE], None, PICTURE, "several planes"),
        ([feature(shapely.Point(1, np.inf), code=1)], None, PICTURE, "finite"),
        ([feature(SQUARE, code=1.5)], None, PICTURE, "whole number"),
        ([feature(SQUARE, code=1)], None, MAP, "no shape lies on map.tif"),
        ([feature(SQUARE, code=1)], None, None, "no pixels of their own"),
        ([feature(SQUARE, code=1)], "some/file.prj", MAP, "cannot bring its shapes"),
        ([feature(on_the_map(SQUARE), code=1)], "EPSG:32633", PICTURE, "has no georeferencing"),
        ([feature(SQUARE, code=1) | {"geometry": {"type": "Blob"}}], None, PICTURE, "geometry"),
    ],
)
def test_mistakes(save, features, crs, image, message):
    with pytest.raises(FlowtexError, match=rf"shapes\.geojson.*{message}"):
        drawn(save(*features, crs=crs), image)


@pytest.mark.parametrize(
    "text,message",
    [("", ":1: this is not whole JSON"), ("[1]", "not GeoJSON"), ("[" * 10**5, "damaged")],
    ids=["empty", "other", "bottomless"],
)
def test_what_is_not_geojson(tmp_path, text, message):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(FlowtexError, match=message):
        drawn(tmp_path / "a.geojson")
