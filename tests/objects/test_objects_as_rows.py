"""An output of numbered objects is written as their table, wherever the format holds rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import flowtex

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored/0.3.0"
BRIGHT = """flowtex: 1
nodes:
  grey: {use: luminance, in: image}
  parted: {use: otsu, in: grey}
  bright: {use: select_classes, in: parted, with: {keep: 2}}
  found: {use: connected_regions, in: bright}
outputs: {objects: found}"""


def spots():
    image = np.zeros((40, 60), np.uint8)
    image[5:10, 5:10], image[20:24, 30:40], image[30:33, 5:8] = 200, 210, 220
    return image


def test_every_format_has_the_same_objects(cli):
    tifffile.imwrite("a.tif", spots())
    tifffile.imwrite("b.tif", spots()[:28])
    Path("bright.yaml").write_text(BRIGHT)
    outs = "-o all.csv -o {stem}.png -o {stem}.geojson --report all.html"
    code, said = cli("run", "bright.yaml", "a.tif", "b.tif", *outs.split())
    assert code == 0, said
    rows = pd.read_csv("all.csv")
    assert rows["pixels"].tolist() == [25, 40, 9, 25, 40]
    assert rows["mean_grey"].tolist() == [200, 210, 220, 200, 210]
    assert np.bincount(np.ravel(Image.open("a.png")))[1:].tolist() == [25, 40, 9]
    assert flowtex.load("measure").table("a.png", "counts")["count"].tolist() == [3]
    assert "<b>5 objects</b>" in Path("all.html").read_text("utf-8")
    shapes = [each["properties"] for each in json.loads(Path("a.geojson").read_text())["features"]]
    assert sorted(each["measurements"]["area"] for each in shapes) == [9, 25, 40]
    # QuPath would otherwise get a class for each object.
    assert all(e["objectType"] == "detection" and "classification" not in e for e in shapes)


@pytest.mark.parametrize(("by_plane", "pixels"), [(False, [50, 80, 18]), (True, [25, 40, 9] * 2)])
def test_objects_are_joined_through_depth_only_if_they_were_found_so(by_plane, pixels):
    options = {"axes": "zyx", "stated_pixel_size": "2um,1um,1um", "by_plane": by_plane}
    table = flowtex.load(BRIGHT).table(np.stack([spots()] * 2), **options)
    assert table["pixels"].tolist() == pixels


def test_a_model_of_pictures_keeps_the_planes_of_a_volume_apart():
    model, image = flowtex.load(STORED / "detect/detect.ftx"), STORED / "detect/image.png"
    volume = np.stack([Image.open(image)] * 2)
    table = model.table(volume, axes="zyx", stated_pixel_size="2um,1um,1um", by_plane=True)
    assert table["pixels"].tolist() == model.table(image)["pixels"].tolist() * 2


def test_min_area_drops_detected_objects_that_touch_and_changes_no_others():
    y, x = np.indices((64, 64))
    centres = [(20, 20, 7), (20, 33, 7), (31, 26, 7), (45, 45, 7), (45, 56, 5.5)]
    away = np.min([np.hypot(y - a, x - b) / radius for a, b, radius in centres], 0)
    image = np.uint8(30 + (away < 1) * (180 - 70 * away**2).clip(0))
    model = flowtex.load(STORED / "detect/detect.ftx")
    sizes = model.table(image)["pixels"]
    assert len(sizes) == 5
    kept = model.table(image, min_area=int(sizes.min()) + 1)["pixels"]
    assert kept.tolist() == sizes[sizes > sizes.min()].tolist()


def test_classified_objects_keep_their_class_and_confidence():
    model, slide = flowtex.load(STORED / "objects/kinds.ftx"), STORED / "objects/slide.tif"
    inputs = {"objects": STORED / "objects/kinds.tif"}
    model.write(slide, "kinds.csv", inputs=inputs)
    found, expected = pd.read_csv("kinds.csv"), model.table(slide, "objects", inputs=inputs)
    assert list(found) == list(expected) and "confidence" in found
    assert found["class"].tolist() == expected["class"].tolist()


def test_numbered_objects_keep_their_numbers_where_some_are_masked():
    flowtex.load(BRIGHT).write(spots(), "numbers.tif")
    found = flowtex.load("measure").table("numbers.tif", mask=np.uint8(spots() != 210))
    assert found["id"].tolist() == found["class"].tolist() == [1, 3]
    found = flowtex.load("measure", {"rule": "area < 30"}).table("numbers.tif")
    assert found["class"].tolist() == ["positive", "negative", "positive"]


def test_a_few_objects_with_large_numbers_can_be_sorted_into_classes():
    @flowtex.node
    def far_apart(objects: flowtex.Objects) -> flowtex.Objects:
        return objects * 10**9

    graph = BRIGHT.replace("outputs: {objects: found}", "  far: {use: far_apart, in: found}\n")
    flowtex.load(graph + "outputs: {objects: far}").write(spots(), "numbers.tif")
    measure = flowtex.load("measure", {"rule": "area < 30"})
    assert measure.table("numbers.tif")["label"].tolist() == [10**9, 2 * 10**9, 3 * 10**9]
    measure.write("numbers.tif", "sorted.tif", "classified")
    assert np.unique(tifffile.imread("sorted.tif")).tolist() == [0, 1002, 2001, 3002]


def test_a_png_of_too_many_objects_is_refused():
    image = np.zeros((514, 514), np.uint8)
    image[::2, ::2] = 200
    with pytest.raises(flowtex.FlowtexError, match=r"reach 66,049\. Write \.tif"):
        flowtex.load(BRIGHT).write(image, "many.png")
    assert not Path("many.png").exists()
