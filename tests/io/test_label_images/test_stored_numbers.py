"""A label image is read as the numbers that it stores, and 0 is a class where someone says so."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import flowtex
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image


@pytest.mark.parametrize("planes", [3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i4"])
def test_a_few_planes_are_not_one_picture_in_colour(scene, measure, planes, dtype):
    stack = np.stack([np.roll(scene.cells, step, 1) for step in range(planes)]).astype(dtype)
    tifffile.imwrite("a.tif", stack, photometric="rgb", planarconfig="separate")
    assert measure("a.tif")["class"].tolist() == [1, 2, 3, 4, 5, 6] * planes
    assert measure("a.tif --axes tyx")["t"].tolist() == sorted([*range(planes)] * 6)
    assert len(measure("a.tif --plane page=1")) == 6


def test_planes_that_tifffile_marks_as_fijis_channels(scene, measure):
    tifffile.imwrite("a.tif", np.stack([scene.cells, scene.cells // 2]), imagej=True)
    assert measure("a.tif").groupby("page")["class"].max().tolist() == [6, 3]
    assert measure("a.tif --bands 2")["class"].max() == 3


@pytest.mark.parametrize("dtype", ["u1", "u4"])
def test_training_on_three_planes(scene, run, refused, dtype):
    as_rgb = {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite("movie.tif", np.stack([scene.image] * 3), **as_rgb)
    strokes = np.stack([scene.strokes, scene.strokes * 0, scene.strokes[::-1]])
    tifffile.imwrite("strokes.tif", strokes.astype(dtype), **as_rgb)
    train = "train quick.yaml --image movie.tif --labels strokes.tif --no-holdout -o m.ftx"
    assert "--axes zyx" in refused(train)
    run(f"{train} --axes zyx")
    assert list(flowtex.load("m.ftx").model.legend) == [1, 2, 3]


def test_colours_in_planes_are_still_colours_for_a_plain_image(scene, run):
    inks = np.uint8([[0, 0, 0], [0, 0, 255], [0, 200, 0], [255, 0, 0]])
    planes = inks[scene.strokes].transpose(2, 0, 1)
    tifffile.imwrite("strokes.tif", planes, photometric="rgb", planarconfig="separate")
    tifffile.imwrite("image.tif", scene.image)
    run("train quick.yaml --image image.tif --labels strokes.tif --no-holdout -o m.ftx")
    assert flowtex.load("m.ftx").model.legend[2].colour == (0, 200, 0)


def test_grey_ids_that_were_saved_as_sixteen_bit_colour(scene, measure):
    tifffile.imwrite("a.tif", np.dstack([scene.cells] * 3))
    assert measure("a.tif")["class"].tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("name", ["cover.tif", "cover.png"])
def test_a_speckled_map_is_no_photograph(scene, save, run, measure, name):
    cover = scene.cover.copy()
    cover[2::5, 2::4] = np.random.default_rng(0).integers(4, 10, (8, 10))
    save.on_a_map("cover.tif", cover, nodata=0)
    Image.fromarray(cover).save("cover.png")
    assert measure(f"{name} --min-area 5")["pixels"].tolist() == [480, 320, 800]
    assert json.loads(run(f"evaluate {name} {name} --json"))["accuracy"] == 1


def test_a_speckled_map_can_be_trained_on(scene, save, run):
    cover = scene.cover.copy()
    cover[2::5, 2::4] = np.random.default_rng(0).integers(4, 10, (8, 10))
    save.on_a_map("cover.tif", cover)
    save.on_a_map("image.tif", scene.image)
    run("train quick.yaml --image image.tif --labels cover.tif --no-holdout -o m.ftx")


@pytest.mark.parametrize("option", ["", "--set classes=0,1,2,7"])
@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 255), ("i2", -9999), ("f4", np.nan)])
def test_zero_is_a_class_of_a_file_that_declares_other_no_data(
    scene, save, measure, dtype, nodata, option
):
    save.on_a_map("cover.tif", (scene.cover - 1).astype(dtype), nodata)
    save.on_a_map("zones.tif", scene.cover * 0 + 1)
    found = measure(f"cover.tif --input zones=zones.tif {option}").set_index("class")
    assert found["share"][[0, 1, 2]].tolist() == pytest.approx([0.3, 0.2, 0.5])
    assert measure("cover.tif --set classes=0")["pixels"].tolist() == [480]


def test_zero_is_a_class_of_a_masked_array_or_if_it_is_asked_for(scene):
    cover, zones = scene.cover - 1, {"zones": scene.cover * 0 + 1}
    masked = np.ma.masked_array(cover, np.indices(cover.shape)[0] < 20)
    assert flowtex.load("measure").table(masked, inputs=zones)["pixels"].sum() == 800
    assert flowtex.load("measure").table(cover, inputs=zones)["pixels"].tolist() == [320, 800]
    assert flowtex.load("measure", {"classes": 0}).table(cover)["pixels"].tolist() == [480]


def test_the_ground_of_many_numbered_objects_is_no_class_whatever_is_no_data():
    cells = np.kron(np.arange(1, 41).reshape(5, 8), np.pad(np.ones((3, 3)), 1))
    cells[0] = np.nan
    assert flowtex.load("measure").table(cells)["class"].tolist() == list(range(1, 41))


@pytest.mark.parametrize("mode", ["L", "RGB", "1"])
def test_black_objects_on_white(scene, measure, refused, mode):
    Image.fromarray(np.uint8(scene.cells == 0) * 255).convert(mode).save("a.png")
    white = 1 if mode == "1" else 255
    assert f"give --nodata {white}." in refused("run measure a.png -o a.csv")
    assert measure("a.png --set classes=0")["pixels"].tolist() == [25] * 6
    assert measure("a.png --nodata 0")["pixels"].tolist() == [22 * 33 - 150]
    assert measure(f"a.png --nodata {white}")["pixels"].tolist() == [25] * 6


@pytest.fixture
def tissue(scene, run):
    """A result whose classes are 0 tumour and 1 stroma, with glass left out."""
    tifffile.imwrite("image.tif", scene.image)
    tifffile.imwrite("truth.tif", scene.cover - 1)
    names = "--classes tumour,stroma,glass"
    run(f"train quick.yaml --image image.tif --labels truth.tif {names} --no-holdout -o m.ftx")
    run("run m.ftx image.tif --leave-out glass -o tissue.tif")


def test_our_own_class_zero_is_measured_and_is_inside_a_mask(tissue, run, measure):
    def areas(mask):
        run(f"run m.ftx image.tif --mask tissue.tif {mask} -o areas.csv")
        found = pd.read_csv("areas.csv")
        return dict(found[found["pixels"] > 0][["class", "pixels"]].values)

    assert areas("") == {"tumour": 480, "stroma": 320}
    assert areas("--mask-values Tumour") == areas("--mask-values 0") == {"tumour": 480}
    assert measure("tissue.tif")["class"].tolist() == ["tumour", "stroma"]


@pytest.mark.parametrize("names", ["", "--classes background,cell"])
def test_the_background_of_a_binary_model_is_no_object(scene, run, measure, names):
    tifffile.imwrite("image.tif", np.uint16(scene.cells > 0) * 900)
    tifffile.imwrite("truth.tif", np.uint8(scene.cells > 0) * 255)
    run(f"train quick.yaml --image image.tif --labels truth.tif {names} --no-holdout -o m.ftx")
    run("run m.ftx image.tif -o cells.tif")
    assert measure("cells.tif")["pixels"].tolist() == [25] * 6
    assert measure("truth.tif --mask cells.tif --set classes=0,255")["pixels"].sum() == 150


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_arithmetic_on_our_own_class_map_is_on_its_ids(scene, tissue, run, suffix):
    run(f"run m.ftx image.tif -o classes{suffix}")
    Path("same.yaml").write_text(
        "flowtex: 1\nnodes: {all: {use: stack, in: {image: image}}}\noutputs: {all: all}\n"
    )
    assert_array_equal(flowtex.load("same.yaml").run(f"classes{suffix}")["all"], [scene.cover - 1])


def test_a_map_with_a_palette_is_its_classes_unless_colours_are_asked_for(scene, save):
    save.on_a_map("cover.tif", scene.cover)
    inks = np.uint8([[0, 0, 0], [0, 0, 255], [0, 200, 0], [255, 0, 0]])
    with rasterio.open("cover.tif", "r+") as file:
        file.write_colormap(1, dict(enumerate(map(tuple, inks))))
    numbers, colours = (open_image("cover.tif", ReadOptions(bands)) for bands in ((), ("green",)))
    assert_array_equal(numbers.read(numbers.info.box).pixels, [scene.cover])
    assert_array_equal(colours.read(colours.info.box).pixels, [inks[scene.cover, 1]])
    model = flowtex.load("quick.yaml").train([(inks[scene.cover], scene.strokes)], holdout=False)
    assert_array_equal(model.run("cover.tif").labels, scene.cover)


def test_one_band_of_several_is_measured(scene, measure, refused):
    header = 40, 40, 3, "EPSG:32632", rasterio.Affine(10, 0, 0, 0, -10, 400), "uint8"
    with rasterio.open("years.tif", "w", "GTiff", *header) as file:
        file.write(np.stack([scene.cover, scene.cover * 0 + 4, scene.cover.T]))
    assert "--bands" in refused("run measure years.tif -o a.csv")
    assert measure("years.tif --bands 2")[["class", "pixels"]].values.tolist() == [[4, 1600]]


def test_one_of_several_images_in_a_file(scene, measure, run):
    with tifffile.TiffWriter("wells.tif") as file:
        file.write(scene.cover)
        file.write(scene.cover[:30].repeat(2, 1))
    assert measure("wells.tif --plane series=1")["pixels"].sum() == 2400
    assert "of 2,400" in run("evaluate wells.tif wells.tif --plane series=1")


def test_evaluate_scores_another_programs_zero_however_much_it_covers(scene, run):
    truth = np.pad(scene.cover, 60)
    tifffile.imwrite("truth.tif", truth)
    tifffile.imwrite("result.tif", np.where(truth == 2, 0, truth))
    scores = json.loads(run("evaluate result.tif truth.tif --json"))
    assert [each["id"] for each in scores["classes"]] == [0, 1, 2, 3]
    assert scores["accuracy"] == pytest.approx(1 - 320 / truth.size)


def test_a_mask_names_its_values(scene, save, run, refused, measure):
    scl = np.uint8([0, 4, 9, 6])[scene.cover]
    save.on_a_map("T32_SCL_20m.tif", scl)
    save.on_a_map("kinds.tif", scl)
    save.on_a_map("field.tif", scl * 0 + 1)
    assert "--mask-values 4,5,6" in refused("run measure field.tif --mask T32_SCL_20m.tif -o a.csv")
    clear = measure("field.tif --mask T32_SCL_20m.tif --mask-values 4,5,6")
    assert clear["pixels"].sum() == 480 + 800
    assert "values 4, 6, 9" in run("run measure field.tif --mask kinds.tif -o a.csv")
    assert "no class 'cloud'" in refused(
        "run measure field.tif --mask kinds.tif --mask-values cloud -o a.csv"
    )
    assert "--mask." in refused("run measure field.tif --mask-values 4 -o a.csv")


def test_zero_is_outside_a_binary_region_whatever_no_data_it_declares(scene, save, measure):
    save.on_a_map("region.tif", np.uint8(scene.cover == 2), nodata=255)
    save.on_a_map("cover.tif", scene.cover)
    assert measure("cover.tif --mask region.tif")["class"].tolist() == [2]
    assert measure("cover.tif --input zones=region.tif")["pixels"].sum() == 320
