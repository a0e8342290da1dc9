"""`--output counts`, and images of objects that flowtex wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import xarray as xr

import flowtex


def counts(labels, params=None, **options):
    return flowtex.load("measure", params).table(labels, "counts", **options)


def save_zones(path, **shapes):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in shapes.items()
    ]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return {"zones": path}


@pytest.fixture
def dots():
    """Squares of 2 pixels at every 10, of class 1 in the upper 2 rows and class 2 in the third."""
    labels = np.zeros((40, 60), np.uint8)
    for row, column in np.ndindex(3, 6):
        labels[10 * row + 4 : 10 * row + 6, 10 * column + 4 : 10 * column + 6] = 1 + row // 2
    return labels


def test_an_image_has_a_row_for_each_class(dots, blocks):
    blocks(15)
    mask = np.ones(dots.shape, np.uint8)
    mask[:, 30:] = 0
    found = counts(dots, stated_pixel_size="0.5um", mask=mask)
    assert found.to_dict("list") == {
        "class": [1, 2],
        "count": [6, 3],
        "share": [2 / 3, 1 / 3],
        "density": [6 / 300, 3 / 300],
        "measured_area": [300, 300],
        "unit": ["square micrometer"] * 2,
    }


def test_zones_may_nest_overlap_or_be_empty(dots, blocks):
    blocks(15)
    boxes = {"all": (0, 0, 60, 40), "top": (0, 0, 60, 10), "left": (0, 0, 20, 40)}
    boxes["bare"] = 30, 30, 60, 40
    inputs = save_zones("z.geojson", **{name: shapely.box(*each) for name, each in boxes.items()})
    found = counts(dots, inputs=inputs)
    assert found["zone"].tolist() == np.repeat(list(boxes), 2).tolist()
    assert found["count"].tolist() == [12, 6, 6, 0, 4, 2, 0, 0]
    assert found["measured_area"].tolist()[::2] == [2400, 600, 800, 300]
    np.testing.assert_allclose(found["share"][::2], [2 / 3, 1, 2 / 3, np.nan])


def test_an_inner_zone_takes_no_object_from_the_outer_one():
    labels = np.zeros((20, 30), np.uint8)
    labels[8:12, 10:20] = 1
    zones = {"outer": (0, 0, 16, 20), "inner": (2, 2, 13, 18), "next": (16, 0, 30, 20)}
    inputs = save_zones("z.geojson", **{name: shapely.box(*each) for name, each in zones.items()})
    assert counts(labels, inputs=inputs)["count"].tolist() == [1, 0, 0]


def test_every_frame_has_every_class_and_its_time(dots, cli):
    movie = np.stack([dots * (dots == 2), 0 * dots, dots])
    tifffile.imwrite("a.tif", movie, imagej=True, metadata={"axes": "TYX", "finterval": 2.5})
    code, said = cli("run", "measure", "a.tif", "--output", "counts", "-o", "a.csv")
    assert code == 0, said
    found = pd.read_csv("a.csv")
    assert found["time"].tolist() == [0, 0, 2.5, 2.5, 5, 5]
    assert set(found["time_unit"]) == {"second"}
    assert found["class"].tolist() == [1, 2] * 3
    assert found["count"].tolist() == [0, 6, 0, 0, 12, 6]
    np.testing.assert_allclose(found["share"], [0, 1, np.nan, np.nan, 2 / 3, 1 / 3])
    pd.testing.assert_frame_equal(counts("a.tif"), found, check_dtype=False)


def test_a_batch_of_numbered_objects_has_one_row_an_image(dots, cli):
    numbers = flowtex.load("measure").run(dots)["numbers"].values
    for name, most in {"many": 18, "few": 3, "none": 0}.items():
        tifffile.imwrite(f"{name}.tif", numbers * (numbers <= most))
    images = "many.tif", "few.tif", "none.tif"
    code, said = cli("run", "measure", *images, "--output", "counts", "-o", "a.csv")
    assert code == 0, said
    found = pd.read_csv("a.csv")[["image", "class", "count"]].values.tolist()
    assert found == [["many.tif", "all", 18], ["few.tif", "all", 3], ["none.tif", "all", 0]]


def test_zones_that_are_alike_each_get_every_class_of_the_batch(dots, cli):
    square = {"type": "Feature", "properties": {"name": "NA"}}
    shapes = [
        square | {"geometry": shapely.box(x, 0, x + 20, 40).__geo_interface__} for x in (0, 20)
    ]
    Path("z.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": shapes}))
    dots[:, 20:30] = 0
    tifffile.imwrite("a.tif", dots * (dots == 2))
    tifffile.imwrite("b.tif", dots)
    command = "run measure a.tif b.tif --input zones=z.geojson --output counts -o a.csv"
    code, said = cli(*command.split())
    assert code == 0, said
    found = pd.read_csv("a.csv", keep_default_na=False)
    assert found["zone"].tolist() == ["NA"] * 8 and found["class"].tolist() == [1, 2] * 4
    assert found["count"].tolist() == [0, 2, 0, 1, 4, 2, 2, 1]


def test_a_chosen_class_has_an_area_of_0_in_a_frame_that_lacks_it(dots):
    options = {"axes": "tyx", "inputs": {"zones": np.ones_like(dots)}}
    found = flowtex.load("measure", {"classes": 2}).table(np.stack([0 * dots, dots]), **options)
    assert found[["t", "class", "pixels"]].values.tolist() == [[0, 2, 0], [1, 2, 24]]


def test_a_volume_counts_each_object_once(dots, blocks):
    blocks(16)
    found = counts(np.stack([dots] * 3), axes="zyx", stated_pixel_size="2um,1um,1um")
    assert found[["count", "measured_volume"]].values.tolist() == [[12, 14400], [6, 14400]]


@pytest.fixture
def touching():
    """Three numbered objects in a row. The first two are large, and the last is in two parts."""
    labels = np.zeros((8, 20), np.uint16)
    labels[1:7, 1:6], labels[1:7, 6:11], labels[3:5, 11:13], labels[3:5, 16] = 1, 2, 3, 3
    tifffile.imwrite("a.tif", labels)
    return labels


@pytest.mark.parametrize("name", ["b.tif", "b.zarr", "b.ome.tif", "b.ome.zarr"])
def test_objects_that_flowtex_wrote_need_no_guess(touching, cli, name):
    flowtex.load("measure", {"numbered": True}).write("a.tif", name, "numbers")
    code, said = cli("run", "measure", name, "--output", "counts", "-o", "b.csv")
    assert code == 0 and "warning" not in said, said
    assert pd.read_csv("b.csv")[["class", "count"]].values.tolist() == [["all", 3]]


def test_classified_objects_stay_apart_and_are_classes_to_other_readers(touching, cli):
    pipeline = flowtex.load("measure", {"numbered": True, "rule": "area > 10"})
    pipeline.write("a.tif", ["b.tif", "b.geojson", "b.csv"], "classified")
    np.testing.assert_array_equal(
        tifffile.imread("b.tif"), np.take([0, 1002, 2002, 3001], touching)
    )
    found = flowtex.load("measure").table("b.tif")
    assert found["class"].tolist() == ["positive", "positive", "negative"]
    assert found["pixels"].tolist() == [30, 30, 6]
    assert counts("b.tif", {"classes": "positive"})["count"].tolist() == [2]
    assert counts("a.tif", mask="b.tif", mask_values="negative")["measured_area"].tolist() == [6]
    assert pd.read_csv("b.csv")["pixels"].tolist() == [30, 30, 6]
    shapes = json.loads(Path("b.geojson").read_text())["features"]
    assert sorted(each["properties"]["class_id"] for each in shapes) == [1, 1, 2, 2]
    zones = {"zones": np.ones(touching.shape, np.uint8)}
    with pytest.warns(flowtex.FlowtexWarning, match="has areas. To count objects, give --output"):
        assert flowtex.load("measure").table("b.tif", inputs=zones)["pixels"].tolist() == [6, 60]
    tifffile.imwrite("truth.tif", np.take(np.uint8([0, 2, 2, 1]), touching))
    code, said = cli("evaluate", "b.tif", "truth.tif")
    assert code == 0 and "100.0" in said, said


def test_classified_objects_pass_from_run_to_table_in_python(touching, dots):
    pipeline = flowtex.load("measure", {"numbered": True, "rule": "area > 10"})
    made = pipeline.run("a.tif", ["classified", "numbers"]).compute()
    assert counts(made["numbers"])[["class", "count"]].values.tolist() == [["all", 3]]
    assert counts(made["classified"])["count"].tolist() == [1, 2]
    classes = made["classified"].copy(data=made["classified"].data % 1000)
    assert counts(classes)["count"].tolist() == [2, 1]
    numbers = flowtex.load("measure").run(dots)["numbers"].compute()
    assert counts(numbers.copy(data=numbers.data.clip(max=1)))["count"].tolist() == [18]


def test_frames_with_dates_have_them(dots):
    days = pd.to_datetime(["2024-05-01", "2024-06-01"])
    movie = xr.DataArray(np.stack([dots, dots]), {"time": days}, ("time", "y", "x"))
    found = counts(movie)
    assert found["time_value"].tolist() == [0, 0, 31, 31]
    assert found["time_unit"][0].startswith("days since 2024-05-01")
