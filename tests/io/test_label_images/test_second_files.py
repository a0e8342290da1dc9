"""A second file follows its image in what it does not state, and has options of its own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import roifile
import shapely
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal
from PIL import Image

import flowtex
from flowtex.io.sources import open_image
from flowtex.io.sources.joined import stem_of


def levels(shape, *counts):
    """Return planes that hold 10, 20, 30 and so on."""
    values = 10 * np.arange(1, np.prod(counts) + 1).reshape(*counts, 1, 1)
    return np.broadcast_to(values, (*counts, *shape)).astype("u2")


def test_no_data_in_the_image_changes_a_mean_and_never_a_count(scene, measure):
    ratio = np.full(scene.cells.shape, 2, "f4")
    ratio[:, 5] = ratio[:11, 11:22] = np.nan
    tifffile.imwrite("cells.tif", scene.cells)
    tifffile.imwrite("ratio.tif", ratio)
    found = measure("cells.tif --input image=ratio.tif")
    assert found["pixels"].tolist() == [25] * 6
    assert_array_equal(found["mean_grey"], [2, np.nan, 2, 2, 2, 2])


def test_means_are_in_the_files_own_range(scene, run):
    tifffile.imwrite("eight.tif", scene.cover * 80)
    tifffile.imwrite("twelve.tif", scene.cover * np.uint16(80 * 16))
    tifffile.imwrite("strokes.tif", scene.strokes)
    run("train quick.yaml --image eight.tif --labels strokes.tif --no-holdout -o m.ftx")
    Path("both.yaml").write_text(
        "flowtex: 1\noutputs: {objects: rows}\nnodes:\n  classes: {use: m.ftx, in: image}\n"
        "  rows: {use: measure, in: {map: classes, image: image}}\n"
    )
    run("run both.yaml twelve.tif --range 0,4080 -o a.csv")
    assert pd.read_csv("a.csv")["mean_grey"].tolist() == [1280, 2560, 3840]


@pytest.mark.parametrize("option", ["", "--axes cyx", "--input image.axes=cyx"])
def test_pages_of_the_image_are_its_channels(scene, measure, option):
    tifffile.imwrite("cells.tif", scene.cells)
    tifffile.imwrite("markers.tif", levels(scene.cells.shape, 5), metadata=None)
    found = measure(f"cells.tif --input image=markers.tif {option}")
    assert found.filter(like="mean_").values.tolist() == [[10, 20, 30, 40, 50]] * 6
    for bands in "--bands 4,2", "--input image.bands=4,2":
        found = measure(f"cells.tif --input image=markers.tif {option} {bands}")
        assert found.filter(like="mean_").values.tolist() == [[40, 20]] * 6


def test_one_label_image_serves_every_frame(scene, save, measure):
    tifffile.imwrite("cells.tif", scene.cells)
    save.fiji("movie.tif", levels(scene.cells.shape, 4, 2), "TCYX")
    tifffile.imwrite("pages.tif", levels(scene.cells.shape, 5))
    found = measure("cells.tif --input image=movie.tif").groupby("t")
    assert found["mean_band 2"].agg(list).tolist() == [[n] * 6 for n in (20, 40, 60, 80)]
    assert set(measure("cells.tif --input image=movie.tif --plane t=2")["mean_band 1"]) == {50}
    found = measure("cells.tif --input image=pages.tif --axes tyx")
    assert found.groupby("t")["mean_grey"].mean().tolist() == [10, 20, 30, 40, 50]


@pytest.mark.parametrize("frames", [2, 3, 5])
@pytest.mark.parametrize("image", ["fiji", "pages", "array"])
def test_a_label_stack_and_its_image_go_plane_by_plane(scene, save, image, frames):
    labels = np.stack([scene.cells == n + 1 for n in range(frames)]).astype("u1")
    given = movie = levels(scene.cells.shape, frames)
    as_rgb = {"photometric": "rgb", "planarconfig": "separate"} if frames == 3 else {}
    tifffile.imwrite("labels.tif", labels, **as_rgb)
    if image == "fiji":
        save.fiji(given := "movie.tif", movie, "TYX")
    elif image == "pages":
        tifffile.imwrite(given := "movie.tif", movie, **as_rgb)
    found = flowtex.load("measure").table("labels.tif", inputs={"image": given})
    assert found.columns[0] == ("t" if image == "fiji" else "page")
    assert found["mean_grey"].tolist() == movie[:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--input image=six.tif", "page (6)"),
        ("--input image=flat.tif --plane well=1", "no axis 'well'"),
        ("--input image=flat.tif --axes tzcyx", "does not fit"),
        ("--input image=flat.tif --input image.axis=yx", "Did you mean 'axes'"),
        ("--input image=flat.tif --input imago.axes=yx", "no further input 'imago'"),
        ("--input image=flat.tif --input image.bands=3", "write --input image.bands="),
    ],
)
def test_files_and_options_that_do_not_go_together(scene, refused, arguments, words):
    for name, planes in ("labels", 5), ("six", 6), ("flat", 1):
        tifffile.imwrite(f"{name}.tif", levels(scene.cells.shape, planes).squeeze())
    assert words in refused(f"run measure labels.tif {arguments} -o a.csv")


@pytest.mark.parametrize("labels", ["slices.tif", "pages.tif", "strokes.npy"])
def test_training_labels_take_their_images_axes(scene, save, run, labels):
    strokes = np.stack([scene.strokes * (n == 3) for n in range(5)])
    save.fiji("movie.tif", np.stack([scene.image * (n == 3) for n in range(5)]), "TYX")
    save.fiji("slices.tif", strokes, "ZYX")
    tifffile.imwrite("pages.tif", strokes)
    np.save("strokes.npy", strokes)
    run(f"train quick.yaml --image movie.tif --labels {labels} --no-holdout -o m.ftx")
    assert_array_equal(flowtex.load("m.ftx").run("movie.tif").labels[3], scene.cover)


@pytest.mark.parametrize("option", ["", "--axes tzyx", "--plane z=2", "--plane z=2,t=1"])
def test_unnamed_labels_of_a_hyperstack(scene, save, run, option):
    painted = np.zeros((2, 5, 1, 1), "u1")
    painted[1, 2] = 1
    save.fiji("hyper.tif", scene.image * painted, "TZYX")
    tifffile.imwrite("plain.tif", scene.strokes * painted)
    run(f"train quick.yaml --image hyper.tif --labels plain.tif {option} --no-holdout -o m.ftx")
    assert_array_equal(flowtex.load("m.ftx").run("hyper.tif").labels[1, 2], scene.cover)


def test_the_axes_of_labels_can_be_renamed(scene, save, measure):
    save.fiji("slices.tif", np.stack([scene.cells] * 5), "ZYX")
    assert measure("slices.tif --axes tyx")["t"].nunique() == 5


@pytest.mark.parametrize("use", ["--mask ", "--input zones="])
@pytest.mark.parametrize("region", ["named.roi", "placed.roi", "qupath.geojson", "region.png"])
def test_one_region_serves_every_frame(scene, save, measure, use, region):
    save.fiji("movie.tif", np.stack([scene.cells] * 5), "TYX")
    box = {"roitype": roifile.ROI_TYPE.RECT, "right": 22, "bottom": 11}
    roifile.ImagejRoi(name="0001-0005-0011", **box).tofile("named.roi")
    roifile.ImagejRoi(name="well", position=1, **box).tofile("placed.roi")
    shape = shapely.box(0, 0, 22, 11).__geo_interface__
    feature = {"type": "Feature", "geometry": shape, "properties": {"objectType": "annotation"}}
    Path("qupath.geojson").write_text(json.dumps(feature))
    Image.fromarray(np.pad(np.ones((11, 22), "u1"), (0, 11))).save("region.png")
    assert measure(f"movie.tif {use}{region}").groupby("t")["pixels"].sum().tolist() == [50] * 5


def test_labels_take_the_pixel_size_and_place_of_their_image(scene, save, measure, refused):
    tifffile.imwrite("cells.tif", scene.cells)
    save.fiji("image.tif", scene.cells, "YX", microns=0.5)
    save.on_a_map("map.tif", scene.cells)
    found = measure("cells.tif --input image=image.tif")
    assert set(zip(found["area"], found["unit"], strict=True)) == {(6.25, "micrometer")}
    assert measure("cells.tif --input image=map.tif")["x"][0] == 600_055
    assert set(measure("cells.tif")["area"]) == {25}
    save.fiji("wrong.tif", scene.cells, "YX", microns=1)
    assert "--stated-pixel-size" in refused(
        "run measure wrong.tif --input image=image.tif -o a.csv"
    )
    stated = measure("wrong.tif --input image=image.tif --stated-pixel-size 0.5um")
    assert set(stated["area"]) == {6.25}


def test_labels_are_a_volume_if_their_image_is_and_they_have_its_planes(scene, save, measure):
    save.fiji("image.tif", levels(scene.cells.shape, 5), "ZYX", microns=0.5, spacing=2)
    tifffile.imwrite("deep.tif", np.stack([scene.cells] * 5))
    tifffile.imwrite("flat.tif", scene.cells)
    found = measure("deep.tif --input image=image.tif")
    assert found[["volume", "mean_grey"]].values.tolist() == [[62.5, 30]] * 6
    found = measure("flat.tif --input image=image.tif").groupby("z")
    assert found["mean_grey"].mean().tolist() == [10, 20, 30, 40, 50]


def test_labels_fit_the_level_of_their_image_that_is_read(scene, measure):
    fine = scene.cells.repeat(2, 0).repeat(2, 1)
    with tifffile.TiffWriter("slide.ome.tif") as file:
        file.write(fine, subifds=1, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
        file.write(scene.cells, subfiletype=1)
    for labels in scene.cells, fine:
        tifffile.imwrite("cells.tif", labels)
        found = measure("cells.tif --input image=slide.ome.tif --level 1")
        assert found[["pixels", "area", "mean_grey"]].values.tolist()[5] == [25, 25, 6]


def test_world_files_are_honoured_without_a_crs(refused):
    ramp = np.tile(np.arange(60, dtype="u1"), (20, 1))
    for name, pixels, left in ("a", ramp, 0), ("b", ramp + 25, 25), ("far", ramp // 30 + 1, 9000):
        tifffile.imwrite(f"{name}.tif", pixels)
        Path(f"{name}.tfw").write_text(f"1\n0\n0\n-1\n{300_000.5 + left}\n4000019.5\n")
    both = open_image("a.tif+b.tif")
    pixels, valid = both.read(both.info.box)
    assert_array_equal(valid, ramp >= 25)
    assert_array_equal(pixels[0][valid], pixels[1][valid])
    assert "do not overlap" in refused("train quick.yaml --image a.tif --labels far.tif -o m.ftx")


def test_a_batch_pairs_files_by_a_part_of_their_names(scene, measure, refused):
    for name, level in ("a", 500), ("b", 700):
        tifffile.imwrite(f"{name}_masks.tif", scene.cells)
        tifffile.imwrite(f"{name}.tif", scene.cells * 0 + level)
        tifffile.imwrite(f"{name}_gfp.tif", scene.cells * 0 + level + 1)
    batch = "a_masks.tif b_masks.tif --input image="
    assert "{stem:_masks=}" in refused(f"run measure {batch}{{stem}}.tif -o a.csv")
    assert "has no '_cp'" in refused(f"run measure {batch}{{stem:_cp=}}.tif -o a.csv")
    found = measure(batch + "{stem:_masks=}.tif+{stem:masks=gfp}.tif").groupby("image")
    assert found["mean_gfp"].mean().tolist() == [501, 701]
    assert found["mean_band 1"].mean().tolist() == [500, 700]


def test_a_batch_of_images_whose_bands_are_files(scene, run):
    for well, cover in ("A01", scene.cover), ("A02", scene.cover // 3 + 1):
        tifffile.imwrite(f"{well}_dapi.tif", cover * 0 + 9)
        tifffile.imwrite(f"{well}_gfp.tif", cover * 70)
    tifffile.imwrite("strokes.tif", scene.strokes)
    run("train quick.yaml --image A01_dapi.tif+A01_gfp.tif --labels strokes.tif -o m.ftx")
    run("run m.ftx *_dapi.tif+{stem:dapi=gfp}.tif -o areas.csv -o {stem:_dapi=}.png")
    assert pd.read_csv("areas.csv")["pixels"].tolist() == [480, 320, 800, 800, 800, 0]
    assert_array_equal(Image.open("A01.png"), scene.cover)


def test_labels_with_a_world_file_take_the_crs_of_their_image(scene, save, measure):
    Image.fromarray(scene.cover).save("cover.png")
    Path("cover.pgw").write_text("10\n0\n0\n-10\n600105\n4999995\n")
    save.on_a_map("ramp.tif", np.indices((40, 60))[1].astype("u1"))
    found = measure("cover.png --input image=ramp.tif")
    assert found[["mean_grey", "unit"]].values.tolist()[0] == [15.5, "meter"]


def test_a_turned_photograph_must_say_which_pixels_its_labels_fit(scene, measure, refused):
    exif = Image.Exif()
    exif[274] = 3
    Image.fromarray(scene.cover * 50).save("photo.png", exif=exif)
    Image.fromarray(scene.cover).save("cover.png")
    given = "cover.png --input image=photo.png"
    assert "--orientation stored" in refused(f"run measure {given} -o a.csv")
    assert measure(f"{given} --orientation stored")["mean_grey"].tolist() == [50, 100, 150]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("may_B04 may_B08 aug_B04 aug_B08", "may_B04 may_B08 aug_B04 aug_B08"),
        ("dapi/s1 gfp/s1", "dapi gfp"),
        ("R10m/T33_B02_10m R20m/T33_B11_20m dem", "B02 B11 dem"),
        ("w1_488 w1_561", "488 561"),
        ("img_1 img_2", "file_1 file_2"),
    ],
)
def test_band_files_keep_names_that_tell_them_apart(scene, files, names):
    for file in files.split():
        Path(file).parent.mkdir(exist_ok=True)
        tifffile.imwrite(f"{file}.tif", scene.cover)
    found = open_image("+".join(f"{file}.tif" for file in files.split())).info.channels
    assert [name.replace(" ", "_") for name in found] == names.split()


def test_a_model_finds_its_band_files_in_any_order(scene):
    for date in "may", "aug", "jun", "sep":
        for band, turn in ("B04", 0), ("B08", 1):
            shift = turn + (date in ("aug", "sep"))
            tifffile.imwrite(f"{date}_{band}.tif", (scene.cover + shift) % 3 * 100)
    bands = "may_B04.tif+may_B08.tif+aug_B04.tif+aug_B08.tif"
    model = flowtex.load("quick.yaml").train([(bands, scene.strokes)], holdout=False)
    for image in "aug_B08 may_B08 may_B04 aug_B04", "jun_B04 jun_B08 sep_B04 sep_B08":
        assert_array_equal(model.run(image.replace(" ", ".tif+") + ".tif").labels, scene.cover)
    with pytest.raises(flowtex.FlowtexError, match="Say which bands"):
        model.run("jun_B08.tif+jun_B04.tif+sep_B08.tif+sep_B04.tif")


def test_a_model_remembers_an_inputs_own_options(scene):
    graph = Path("quick.yaml").read_text().replace("{image: image}", "{image: image, dem: dem}")
    Path("two.yaml").write_text(graph + "inputs: [image, dem]\n")
    dem = np.stack([scene.cover * 0 + 1, scene.cover * 50])
    dem[1, :4] = 7
    inputs = {"dem": dem, "dem.bands": 2, "dem.nodata": 7}
    flat = scene.cover * 0
    model = flowtex.load("two.yaml").train([(flat, scene.strokes)], inputs=inputs, holdout=False)
    found = model.run(flat, inputs={"dem": dem}).labels
    assert_array_equal(found, scene.cover * (dem[1] != 7))


def test_variables_of_one_file_are_named_bands(scene):
    bands = {"red": (("y", "x"), scene.cover), "ndvi": (("y", "x"), scene.cover)}
    xr.Dataset(bands).to_netcdf("june.nc", engine="h5netcdf")
    assert open_image("june.nc/red+june.nc/ndvi").info.channels == ("red", "ndvi")
    assert stem_of("june.nc/ndvi") == "june"


def test_shapes_into_a_port_of_labels(scene, save, run, refused):
    save.on_a_map("cover.tif", scene.cover)
    plots = [shapely.box(600_000 + x, 4_999_900, 600_100 + x, 5_000_000) for x in (0, 200)]
    fields = [np.array([7, 0]), np.array(["rye", "oats"], object)]
    kind = {"geometry_type": "Polygon", "crs": "EPSG:32632"}
    pyogrio.raw.write("parcels.gpkg", shapely.to_wkb(plots), fields, ["code", "crop"], **kind)
    Path("plots.yaml").write_text(
        "flowtex: 1\ninputs: [image, parcels]\noutputs: {objects: rows}\n"
        "nodes: {rows: {use: measure, in: {map: parcels, image: image}}}\n"
    )
    command = "run plots.yaml cover.tif --input parcels=parcels.gpkg -o a.csv"
    for field, classes in (None, [1, 2]), ("crop", ["rye", "oats"]):
        run(command + (f" --input parcels.class-field={field}" if field else ""))
        found = pd.read_csv("a.csv")
        assert found[["class", "mean_grey"]].values.T.tolist() == [classes, [1, 3]]
    assert "Did you mean 'crop'" in refused(f"{command} --input parcels.class_field=crops")


def test_every_file_that_is_read_is_kept_from_being_overwritten(scene, refused):
    for name in "cells", "zones", "mask":
        Image.fromarray(scene.cover).save(f"{name}.png")
    tifffile.imwrite("red.tif", scene.cover)
    tifffile.imwrite("nir.tif", scene.cover)
    given = "cells.png --input zones=zones.png --mask mask.png --input image=red.tif+nir.tif"
    for name in "zones.png", "mask.png", "nir.tif":
        said = refused(f"run measure {given} --output numbers -o {name} --overwrite")
        assert "would write over the input" in said
