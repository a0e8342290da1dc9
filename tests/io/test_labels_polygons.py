import json
import pickle
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio.warp
import shapely
from numpy.testing import assert_array_equal
from rasterio.crs import CRS

from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Placement, ReadOptions
from flowtex.io.labels import open_labels, open_region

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


@pytest.mark.parametrize(
    "parts",
    [{"names": ["Tumor", "Positive"]}, {"name": "Positive", "parentClass": {"name": "Tumor"}}],
)
def test_a_bare_list_and_derived_classes(tmp_path, parts):
    derived = feature(SQUARE, classification=parts)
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


def test_fields_and_names_match_in_any_case_and_unicode_form(save):
    path = save(
        feature(SQUARE, Class="FORE\u0302T  dense"),
        feature(shapely.box(0, 0, 5, 5), **{"class": "for\u00eat dense"}),
        feature(shapely.box(40, 0, 45, 5), CLASS="sea"),
    )
    ids, legend = drawn(path)
    assert np.bincount(ids.ravel())[1:].tolist() == [425, 25]
    assert legend == {1: Class("FOR\u00caT  dense"), 2: Class("sea")}


def qupath(shape, name, **plane):
    made = feature(shape, objectType="annotation", classification={"name": name})
    return made | {"geometry": made["geometry"] | ({"plane": plane} if plane else {})}


def test_every_shape_that_labels_nothing_is_counted(save, caplog):
    path = save(
        qupath(SQUARE, "Tumor"),
        qupath(shapely.box(0, 0, 60, 40), "Region*"),
        qupath(shapely.box(70, 0, 80, 9), "Tumor"),
        qupath(shapely.box(1.1, 1.1, 1.4, 1.4), "Tumor"),
        *[feature(SQUARE, objectType="annotation")] * 2,
        feature(None, classification={"name": "Tumor"}),
    )
    ids, legend = drawn(path)
    assert_array_equal(ids, IN_SQUARE)
    assert legend == {1: Class("Tumor")}
    assert caplog.messages == [
        f"{path}: 6 of 7 shapes are skipped: 1 of the class Region*, 1 outside the image, "
        "1 smaller than a pixel, 2 with no class in 'classification', 1 with no geometry."
    ]


def test_an_ignored_class_is_learned_and_scored_only_by_who_learned_it(save):
    path = save(qupath(shapely.box(0, 0, 60, 40), "Tumor"), qupath(SQUARE, "Ignore*"))
    ids, legend = drawn(path, names=["Tumor"])
    assert_array_equal(ids, 1 + IN_SQUARE)
    assert_array_equal(drawn(path, legend=legend, scoring=True)[0], ids)
    assert_array_equal(drawn(path, legend={1: legend[1]}, scoring=True)[0], 1 - IN_SQUARE)


def at(**plane):
    return replace(PICTURE, placement=Placement(plane=tuple(plane.items())))


def test_only_the_shapes_of_the_images_plane_are_labels(save, caplog):
    corner = shapely.box(0, 0, 5, 5)
    path = save(qupath(SQUARE, "deep", c=-1, z=3, t=0), qupath(corner, "top"))
    for image in at(z=3), at(z=3, t=0), at(page=3):
        assert_array_equal(drawn(path, image)[0], IN_SQUARE)
    assert "1 on other planes" in caplog.text
    assert drawn(path, at(z=0))[1] == {1: Class("top")}
    with pytest.raises(FlowtexError, match=r"drawn on z=0, t=0; z=3, t=0.*read at z=1"):
        drawn(path, at(z=1))
    assert_array_equal(drawn(save(feature(SQUARE, code=1)), at(z=1))[0], IN_SQUARE)


def test_shapes_within_a_qupath_object_count_and_a_cells_nucleus_does_not(save):
    nucleus = shapely.geometry.mapping(shapely.box(0, 0, 3, 3))
    cell = qupath(SQUARE, "Tumor") | {"nucleusGeometry": nucleus}
    assert_array_equal(drawn(save(feature(SQUARE.buffer(3), childObjects=[cell])))[0], IN_SQUARE)


def test_a_shape_of_class_zero_is_a_class_unless_the_option_says_no(save):
    path = save(feature(shapely.box(0, 0, 60, 40), code=1), feature(SQUARE, code=0))
    ids, legend = drawn(path, names="sea,land")
    assert legend == {255: Class("sea", zero=True), 1: Class("land")}
    assert_array_equal(ids, np.where(IN_SQUARE, 255, 1))
    assert_array_equal(drawn(path, unlabelled=0)[0], 1 - IN_SQUARE)


@pytest.mark.parametrize("names,ground", [(None, "0"), (["roof"], "0"), ("other,roof", "other")])
def test_with_nothing_unlabelled_the_ground_around_shapes_is_class_zero(save, names, ground):
    ids, legend = drawn(save(feature(SQUARE, kind="roof")), unlabelled="none", names=names)
    assert_array_equal(ids, np.where(IN_SQUARE, 1, 255))
    assert legend == {255: Class(ground, zero=True), 1: Class("roof")}


@pytest.mark.parametrize("suffix", [".geojson", ".shp", ".gpkg"])
@pytest.mark.parametrize("shape", [SQUARE, shapely.LineString([(9, 9.2), (40, 30)])])
def test_every_format_of_shapes_gives_the_same_labels(tmp_path, save, suffix, shape):
    holed = shapely.box(0, 0, 50, 35).difference(shapely.box(40, 10, 45, 20))
    other = holed | shapely.box(55, 0, 58, 9) if shape is SQUARE else holed.boundary
    expected, legend = drawn(save(feature(shape, cover="forêt"), feature(other, cover="town")))
    placed = [shapely.force_3d(on_the_map(each, "EPSG:3857")) for each in (shape, other)]
    pyogrio.raw.write(
        tmp_path / f"a{suffix}",
        shapely.to_wkb([*placed, None]),
        [np.array(["forêt", "town", None], object)],
        ["cover"],
        geometry_type="Unknown",
        crs="EPSG:3857",
    )
    ids, found = drawn(tmp_path / f"a{suffix}", MAP)
    assert_array_equal(ids, expected)
    assert found == legend


def test_the_region_of_a_mask_is_any_shape_or_any_value(save):
    path = save(feature(SQUARE), qupath(shapely.box(12, 9, 20, 20), "Region*"))
    for mask in path, IN_SQUARE * 0.5, np.where(IN_SQUARE, 7, np.nan):
        region = open_region(mask, PICTURE, ReadOptions())
        assert_array_equal(region.read(PICTURE.box).pixels, [IN_SQUARE])


@pytest.mark.parametrize("orientation", [3, 6])
def test_labels_of_a_turned_picture_must_say_which_pixels_they_fit(save, orientation):
    image = replace(PICTURE, orientation=orientation)
    stored = IN_SQUARE.T if orientation == 6 else IN_SQUARE
    for labels in stored, save(feature(SQUARE, code=1)):
        with pytest.raises(FlowtexError, match=f"Exif orientation {orientation}.*--orientation"):
            open_labels([(labels, image)])
    # Turned on its side, a mask's size says which it fits.
    upright = ReadOptions(orientation="upright" if orientation == 3 else None)
    (source,), _ = open_labels([(IN_SQUARE, image)], reading=upright, unlabelled=0)
    assert_array_equal(source.read(image.box).pixels[0], IN_SQUARE)
