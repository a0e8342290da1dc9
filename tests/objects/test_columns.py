"""The groups of columns, cells, stains and rules, against scikit-image and SciPy."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage, spatial
from skimage import color, draw, measure, morphology

import flowtex
from flowtex_nodes.objects import whole

SHAPE = {"solidity": "solidity", "feret_max": "feret_diameter_max", "orientation": "orientation"}
STATISTICS = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "std": np.nanstd,
    "min": np.nanmin,
    "max": np.nanmax,
    "sum": np.nansum,
}


def measured(labels, params, **options):
    """The table, and the image of its rows' numbers."""
    pipeline = flowtex.load("measure", params)
    numbers = pipeline.run(labels, "numbers", **options)["numbers"].values
    return pipeline.table(labels, "objects", **options), numbers


def assert_statistics(found, numbers, band, name, prefix=""):
    for statistic, function in STATISTICS.items():
        parts = (band[numbers == n].astype(float) for n in found["id"])
        expected = [function(each) if np.isfinite(each).any() else np.nan for each in parts]
        column = f"{prefix}{statistic}_{name}"
        np.testing.assert_allclose(found[column], expected, 1e-9, 1e-9, err_msg=column)


@pytest.mark.parametrize(("side", "spacing"), [(1024, (1, 1)), (16, (1, 1)), (23, (0.5, 0.2))])
def test_every_column_agrees_with_scikit_image(blobs, blocks, monkeypatch, side, spacing):
    blocks(side)
    monkeypatch.setattr(whole, "_FEWEST_RECORDS", 50)
    size = {"resolution": (1 / spacing[1], 1 / spacing[0]), "metadata": {"unit": "um"}}
    tifffile.imwrite("a.tif", blobs(side), imagej=True, **size)
    image = np.random.default_rng(0).integers(-9, 9, (70, 90)).astype(np.float32) / 4
    image[20:40, 30:50] = np.nan
    found, numbers = measured("a.tif", {"columns": "all"}, inputs={"image": image})
    assert_statistics(found, numbers, image, "grey")
    expected = measure.regionprops_table(numbers, None, SHAPE.values(), spacing=spacing)
    for ours, theirs in SHAPE.items():
        apart = found[ours] - expected[theirs]
        if ours == "orientation":  # That of a round object is arbitrary, and pi is a full turn.
            apart = np.sin(apart[found["eccentricity"] > 1e-3])
        np.testing.assert_allclose(apart, 0, atol=1e-7, err_msg=ours)
    distances = spatial.distance_matrix(*[found[["y", "x"]]] * 2) + np.diag([np.inf] * len(found))
    np.testing.assert_allclose(found["nearest_distance"], distances.min(1))
    np.testing.assert_allclose(distances[found.index, found["nearest_id"] - 1], distances.min(1))


def test_the_parts_of_a_numbered_object_share_one_hull_and_one_median(blocks):
    blocks(16)
    labels = np.zeros((50, 50), np.uint16)
    labels[2:6, 2:6] = labels[40:44, 35:39] = 7
    labels[20:23, 5:15] = 9
    image = np.random.default_rng(0).integers(0, 999, labels.shape, np.uint16)
    found, numbers = measured(labels, {"columns": "all", "numbered": True}, inputs={"image": image})
    assert_statistics(found, numbers, image, "grey")
    assert found["solidity"].tolist() == [each.solidity for each in measure.regionprops(labels)]
    assert found["feret_min"][1] == 3


def test_the_least_diameter_is_the_width_at_any_angle():
    labels = np.zeros((120, 360), np.uint8)
    for number, angle in enumerate((0.3, 0.8, 2)):
        labels[draw.ellipse(60, 60 + 120 * number, 20, 50, rotation=angle)] = 1
    found = flowtex.load("measure", {"columns": "shape"}).table(labels)
    # The hull goes around whole pixels, which adds about half of one on each side.
    np.testing.assert_allclose(found[["feret_min", "feret_max"]], [[41, 101]] * 3, atol=1)


@pytest.mark.parametrize("side", [128, 10])
def test_the_columns_of_a_volume(blobs, blocks, side):
    blocks(side)
    labels = (blobs(1, (12, 24, 24)) == 1).astype(np.uint8)
    image = np.random.default_rng(0).integers(0, 200, labels.shape, np.uint8)
    options = {"axes": "zyx", "stated_pixel_size": "2um,1um,1um", "inputs": {"image": image}}
    found, numbers = measured(labels, {"columns": "all"}, **options)
    assert_statistics(found, numbers, image, "grey")
    solid = [e for e in measure.regionprops(numbers, spacing=(2, 1, 1)) if e.num_pixels > 50]
    rows = found.set_index("id").loc[[each.label for each in solid]]
    assert len(rows) > 2
    np.testing.assert_allclose(rows["solidity"], [each.solidity for each in solid])
    np.testing.assert_allclose(rows["feret_max"], [each.feret_diameter_max for each in solid])


@pytest.mark.parametrize(("shape", "aspect"), [((60, 70), 1), ((9, 30, 30), 2)])
def test_cells_are_the_pixels_nearest_to_each_nucleus(blocks, shape, aspect):
    blocks(20)
    random, nuclei = np.random.default_rng(0), np.zeros(shape, np.uint16)
    nuclei.flat[random.choice(nuclei.size, 25, replace=False)] = range(1, 26)
    nuclei = ndimage.grey_dilation(nuclei, 2)
    image = random.integers(0, 200, shape, np.uint8)
    options = {"inputs": {"image": image}, "tile": 17}
    if len(shape) == 3:
        options |= {"axes": "zyx", "stated_pixel_size": "2um,1um,1um"}
    pipeline = flowtex.load("measure", {"grow": 5, "columns": "intensity", "numbered": True})
    made = pipeline.run(nuclei, ["numbers", "cells", "rings"], **options).compute()
    numbers, sampling = made["numbers"].values, (aspect, 1, 1)[-len(shape) :]
    ids = range(1, numbers.max() + 1)
    away = np.array([ndimage.distance_transform_edt(numbers != n, sampling) for n in ids])
    cells = (away.argmin(0) + 1) * (away.min(0) <= 5)
    np.testing.assert_array_equal(made["cells"], cells)
    np.testing.assert_array_equal(made["rings"], cells * (numbers == 0))
    found = pipeline.table(nuclei, **options)
    assert (found["cell_pixels"] == found["pixels"] + found["ring_pixels"]).all()
    assert_statistics(found, cells, image, "grey", "cell_")
    assert_statistics(found, cells * (numbers == 0), image, "grey", "ring_")


@pytest.mark.parametrize(
    "rule",
    ["area > 5um2", "area>5 µm²", "5e6nm^2 < area and feret_max < 0.01mm", "diameter>2.55um"],
)
def test_a_rule_s_sizes_may_have_any_unit(rule):
    labels = np.zeros((20, 20), np.uint8)
    labels[1:5, 1:6], labels[10:13, 10:17] = 1, 1  # These have 5 and 5.25 square micrometres.
    pipeline = flowtex.load("measure", {"rule": rule})
    for size in ("0.5um", "500nm"):
        found = pipeline.table(labels, stated_pixel_size=size)
        assert found["class"].tolist() == ["negative", "positive"]


def test_the_depth_of_a_neck_may_have_a_unit():
    y, x = np.ogrid[:40, :60]
    pair = np.uint8((np.hypot(y - 20, x - 20) < 12) | (np.hypot(y - 20, x - 39) < 12))
    pipeline = flowtex.load("measure", {"split": True, "depth": "2um"})
    assert [len(pipeline.table(pair, stated_pixel_size=s)) for s in ("1um", "0.25um")] == [2, 1]


def test_a_length_to_grow_by_is_converted_for_each_image():
    nuclei, pipeline = np.zeros((40, 40), np.uint8), flowtex.load("measure", {"grow": "1 µm"})
    nuclei[20, 20] = 1
    for size, pixels in (("0.2um", 5), ("100nm", 10)):
        found = pipeline.table(nuclei, stated_pixel_size=size, tile=17)
        assert found["cell_pixels"].tolist() == [morphology.disk(pixels).sum()]


@pytest.fixture
def stained():
    """Four squares with 0.5 of hematoxylin, and with 0, 0.1, 0.3 and 0.7 of DAB."""
    labels = np.kron([[1, 0, 1, 0, 1, 0, 1]], np.ones((4, 4))).astype(np.uint8)
    dab = np.kron([[0, 0, 0.1, 0, 0.3, 0, 0.7]], np.ones((4, 4)))
    vectors = color.rgb_from_hdx[:2] / np.linalg.norm(color.rgb_from_hdx[:2], axis=1)[:, None]
    light = 10 ** -(np.dstack([0.5 * labels, dab]) @ vectors)
    tifffile.imwrite("labels.tif", labels)
    tifffile.imwrite("slide.tif", np.rint(255 * light).astype(np.uint8))
    tifffile.imwrite("deep.tif", np.rint(4095 * light).astype(np.uint16))


@pytest.mark.parametrize(("image", "white"), [("slide.tif", None), ("deep.tif", 4095)])
def test_stains_are_separated(stained, image, white):
    pipeline = flowtex.load("measure", {"stains": "hdab", "white": white})
    found = pipeline.table("labels.tif", inputs={"image": image})
    np.testing.assert_allclose(found["mean_hematoxylin"], 0.5, atol=0.01)
    np.testing.assert_allclose(found["mean_dab"], [0, 0.1, 0.3, 0.7], atol=0.01)


@pytest.mark.parametrize(
    ("rule", "classes"),
    [
        ("mean_DAB > 0.2", "negative negative positive positive"),
        ("0.05 < median_dab < 0.5 and not x > 10", "negative positive negative negative"),
        ({"3+": "mean_dab > 0.6", "1+": "mean_dab > 0.05", 0: "else"}, "0 1+ 1+ 3+"),
        ({"far": "x / feret_min > 4"}, "other other far far"),
    ],
)
def test_a_rule_sorts_objects(stained, rule, classes):
    pipeline = flowtex.load("measure", {"stains": "H-DAB", "rule": rule})
    found = pipeline.table("labels.tif", inputs={"image": "slide.tif"})
    assert found["class"].tolist() == classes.split()
    assert found["label"].tolist() == [1] * 4


def test_a_rule_never_sorts_the_background_of_a_map():
    tissue, rule = np.ones((20, 60), np.uint8), {"rule": "area > 5"}
    tissue[5:8, 5:55:5] = 2
    with pytest.raises(flowtex.FlowtexError, match=r"map of 2 classes.*--set classes="):
        flowtex.load("measure", rule).table(tissue, "counts")
    found = flowtex.load("measure", rule | {"classes": 2}).table(tissue, "counts")
    assert found["count"].tolist() == [10, 0]


def test_the_distances_between_neighbours_in_a_volume_are_in_its_unit():
    points = np.zeros((9, 20, 20), np.uint8)
    points[0, 2, 2], points[8, 2, 5], points[0, 2, 8] = 1, 1, 1
    options = {"axes": "zyx", "stated_pixel_size": "0.25um,0.5um,0.5um"}
    found = flowtex.load("measure", {"columns": "neighbours"}).table(points, **options)
    assert found["nearest_distance"].tolist() == [2.5] * 3


def test_an_object_with_no_value_has_no_class_and_is_not_counted():
    labels, image = np.uint8([[1, 0, 1, 0, 1]]), np.float32([[1, 0, np.nan, 0, 9]])
    pipeline = flowtex.load("measure", {"rule": "mean_grey > 5"})
    with pytest.warns(flowtex.FlowtexWarning, match="no value for the rule"):
        found = [pipeline.table(labels, n, inputs={"image": image}) for n in ("objects", "counts")]
    assert found[0]["class"].tolist() == ["negative", "", "positive"]
    assert found[1]["count"].tolist() == [1, 1]


def test_a_rule_that_the_default_output_ignores_is_told(stained, cli):
    arguments = "run measure labels.tif --input zones=labels.tif --set rule=area>3 -o a.csv"
    assert cli(*arguments.split())[1].count("--output objects or counts") == 1
    assert "no effect" not in cli(*arguments.split(), "--output", "counts")[1]


def test_python_also_tells_of_a_rule_that_the_default_output_ignores(stained, recwarn):
    pipeline, inputs = flowtex.load("measure", {"rule": "area > 3"}), {"zones": "labels.tif"}
    pipeline.table("labels.tif", "areas", inputs=inputs)
    assert not [each for each in recwarn if "no effect" in str(each.message)]
    with pytest.warns(flowtex.FlowtexWarning, match="rule has no effect on the output 'areas'"):
        pipeline.table("labels.tif", inputs=inputs)
    with pytest.warns(flowtex.FlowtexWarning, match="rule has no effect"):
        flowtex.load("measure", {"rule": "area > 3"}).write("labels.tif", "a.csv", inputs=inputs)


def test_a_batch_that_is_measured_on_one_image_is_told(stained, cli):
    tifffile.imwrite("other.tif", tifffile.imread("labels.tif"))
    batch = ["run", "measure", "labels.tif", "other.tif", "-o", "a.csv", "--input"]
    assert "paired with the same file, slide.tif" in cli(*batch, "image=slide.tif")[1]
    assert "paired" not in cli(*batch, "image={stem}.tif")[1]
    assert "paired" not in cli(*batch, "zones=labels.tif")[1]


def test_a_photograph_in_place_of_the_labels_is_told(cli):
    tifffile.imwrite("a.tif", np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8))
    code, said = cli("run", "measure", "a.tif", "-o", "a.csv")
    assert code == 2 and "is a photograph, give the labels in its place" in said


def test_no_objects_give_every_column(cli):
    tifffile.imwrite("a.tif", np.zeros((9, 9), np.uint8))
    settings = "--set columns=all --set grow=2 --set rule=area>3 --input image=a.tif"
    code, said = cli("run", "measure", "a.tif", *settings.split(), "-o", "a.csv")
    assert code == 0, said
    assert {"ring_median_grey", "feret_min", "nearest_id"} < set(pd.read_csv("a.csv"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--set columns=shapes", "'shape'"),
        ("--set columns=intensity", "--input image=FILE"),
        ("--set stains=H-E", "--input image=FILE"),
        ("--set stains=PAS --input image=slide.tif", "H-E, H-DAB"),
        ("--set stains=H-E --input image=labels.tif", "red, green and blue"),
        ("--set stains=H-E --input image=deep.tif", "--set white="),
        ("--set grow=5um", "does not say how large its pixels are"),
        ("--set grow=far", "far is no length"),
        ("--set grow=300", "256"),
        ("--set grow=5mm --stated-pixel-size 1um", "5mm is 5000 pixels"),
        ("--set grow=5nm --stated-pixel-size 1um", "less than a pixel"),
        ("--set rule=area>5um2", "does not say how large its pixels are"),
        ("--set rule=area>5um", "compares 5um with no length"),
        ("--set rule=pixels>5um2", "compares 5um2 with no area"),
        ("--set rule=area>5furlongs", "not a condition"),
        ("--set rule=area", "not a condition"),
        ("--set rule=area=3", "not a condition"),
        ("--set rule=aera>3", "Did you mean 'area'"),
        ("--set rule=mean_red>3", "--input image=FILE"),
        ("--set rule=mean_dab>3 --input image=slide.tif", "--set stains="),
        ("--set rule=ring_mean_red>3 --input image=slide.tif", "--set grow="),
        ("--set rule=open(area)>3", "not a condition"),
    ],
)
def test_mistakes(stained, cli, arguments, words):
    code, said = cli("run", "measure", "labels.tif", *arguments.split(), "-o", "a.csv")
    assert code == 2 and words in said, said
    assert "measuring" not in said or "--set white=" in words
