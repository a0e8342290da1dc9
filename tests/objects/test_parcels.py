"""Zones that come back as a GeoPackage, and the `change` graph."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import rasterio.warp
import shapely
from numpy.testing import assert_allclose, assert_array_equal

import flowtex

GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 400)


def save_map(name, ids, names=None, nodata=None, transform=GRID):
    shape = *ids.shape[::-1], 1
    with rasterio.open(
        name, "w", "GTiff", *shape, "EPSG:32633", transform, ids.dtype, nodata
    ) as file:
        file.write(ids, 1)
        if names:
            colours = dict.fromkeys(names, "#336699")
            file.update_tags(flowtex=json.dumps({"classes": names, "colours": colours}))


def read(name):
    about, keys, shapes, columns = pyogrio.raw.read(name, return_fids=True)
    table = pd.DataFrame(dict(zip(about["fields"], columns, strict=True)), keys)
    return about, table, shapely.from_wkb(shapes)


@pytest.fixture
def parcels():
    """A map, and in degrees: a field of two parts, a mixed one, an unmapped one and a far one."""
    ids = np.full((40, 60), 9, np.uint8)
    ids[:, :25], ids[:, 25:40] = 0, 2
    save_map("map.tif", ids, {0: "crops", 2: "open water", 3: "town"}, nodata=9)
    boxes = [shapely.box(500_000 + x, 0, 500_200 + x, 400) for x in (0, 200, 400, 9000)]
    boxes[0] = boxes[0].difference(shapely.box(500_000, 100, 500_200, 200))

    def degrees(xy):
        return np.column_stack(rasterio.warp.transform("EPSG:32633", "EPSG:4326", *xy.T))

    return shapely.transform(boxes, degrees)


@pytest.mark.parametrize("name", ["farm.gpkg", "farm.shp", "farm.geojson"])
def test_parcels_come_back_with_their_fields_and_shares(cli, parcels, name):
    own = {
        "OBJECTID": np.array([70, 90, 400, 401]),
        "name": np.array(["Côte", "Côte", None, "far"], object),
        "code": np.array(["007", "08", "9", "10"], object),
        "owner": np.array([1, 2, 0, 4]),
        "since": np.array(["2001-02-03", "NaT", "9999-12-31", "2020-01-01"], "datetime64[D]"),
    }
    masks = [own[key] == 0 if key == "owner" else None for key in own]
    layer = {"geometry_type": "MultiPolygon", "crs": "EPSG:4326", "promote_to_multi": True}
    layer |= {"layer_options": {"FID": "OBJECTID"}} if name.endswith("gpkg") else {}
    pyogrio.raw.write(name, shapely.to_wkb(parcels), [*own.values()], [*own], masks, **layer)

    code, said = cli("run", "measure", "map.tif", "--input", f"zones={name}", "-o", "out.gpkg")

    assert code == 0, said
    (about, table, shapes), (first, given, drawn) = read("out.gpkg"), read(name)
    assert (
        table.majority[:2].tolist() == ["crops", "open water"] and table.majority[2:].isna().all()
    )
    assert table.mapped_area.tolist() == [60_000, 80_000, 0, 0]
    shares = table[["share_crops", "share_open water", "share_town"]]
    assert_allclose(shares, [[1, 0, 0], [0.25, 0.75, 0], [np.nan] * 3, [np.nan] * 3])
    assert about["geometry_type"] == "MultiPolygon"
    if name.endswith("geojson"):
        assert about["crs"] == "EPSG:32633" and shapes[1].area == pytest.approx(80_000)
        given = given.assign(since=table.since.to_numpy())  # GeoJSON has only text for a date.
    else:
        assert about["crs"] == first["crs"] and shapely.equals(shapes, drawn).all()
    if name.endswith("gpkg"):
        assert pyogrio.read_info("out.gpkg")["fid_column"] == "OBJECTID"
        assert table.index.tolist() == [70, 90, 400, 401]
    pd.testing.assert_frame_equal(
        table[given.columns].set_axis(given.index), given, check_dtype=not name.endswith("json")
    )

    assert cli("run", "measure", "map.tif", "--input", "zones=out.gpkg", "-o", "again.gpkg")[0] == 0
    again = read("again.gpkg")[1]
    assert again.majority_2.equals(again.majority)


def test_change_names_each_pair_whatever_the_ids(cli, blobs):
    before, after = blobs(1), blobs(2) + 1
    names = {0: "forest", 1: "grass", 2: "town"}, {1: "grass", 2: "forest", 3: "water"}
    before[:5], after[:, :5] = 255, 0
    save_map("2000.tif", before, names[0], nodata=255)
    save_map("2020.tif", after, names[1], nodata=0)

    command = "run", "change", "2000.tif", "--input", "after=2020.tif", "--tile", 64
    code, said = cli(*command, "-o", "change.tif", "-o", "transitions.csv")

    assert code == 0, said
    table = pd.read_csv("transitions.csv").set_index("class")
    with rasterio.open("change.tif") as file:
        change = file.read(1)
    assert len(table) == 9 and not change[:5].any() and not change[:, :5].any()
    for a, first in names[0].items():
        for b, second in names[1].items():
            row, pair = table.loc[f"{first} to {second}"], (before == a) & (after == b)
            assert_array_equal(change == row.id, pair)
            assert row.area == 100 * pair.sum()
    assert "forest to grass" in cli("sample", "change.tif", "-o", "points.gpkg")[1]


def test_change_between_plain_maps_on_different_grids_keeps_class_0():
    save_map("a.tif", np.uint16([[0, 0, 311, 311]]).repeat(2, 0))
    save_map("b.tif", np.uint8([[0, 1]]), transform=GRID @ GRID.scale(2))
    flowtex.load("change").write("a.tif", "a.csv", inputs={"after": "b.tif"})
    pixels = pd.read_csv("a.csv").set_index("class").pixels.to_dict()
    assert pixels == {"0 to 0": 4, "0 to 1": 0, "311 to 0": 0, "311 to 1": 4}


def test_change_refuses_numbered_objects(cli):
    save_map("a.tif", np.arange(400, dtype=np.uint16).reshape(20, 20))
    code, said = cli("run", "change", "a.tif", "--input", "after=a.tif", "-o", "b.tif")
    assert code == 2 and "maps of classes" in said and not Path("b.tif").exists()
