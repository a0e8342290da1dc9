import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
import xarray as xr
import zarr
from PIL import Image

import flowtex
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import StackError
from flowtex.scores import Confusion

TWO_CLASSES = """
    grey: {use: toy_grey, in: image}
    classes: {use: toy_nearest, in: {image: grey, labels: labels}}
"""


@pytest.fixture
def peak(graph):
    return graph("peak: {use: toy_max, in: image}")


@pytest.fixture
def movie():
    """`(t, z, c, y, x)`, as Fiji saves it."""
    data = np.random.default_rng(0).random((2, 3, 2, 40, 50), np.float32)
    told = {"axes": "TZCYX", "spacing": 1.5, "unit": "um", "finterval": 2, "tunit": "min"}
    tifffile.imwrite("movie.tif", data, imagej=True, resolution=(4, 4), metadata=told)
    return data


@pytest.fixture
def truth():
    """Class 2 is bright, and reaches further with each plane."""
    ends = np.arange(16, 56, 8)[:, None, None]
    truth = np.broadcast_to(np.where(np.arange(64) < ends, 2, 1), (5, 48, 64)).astype(np.uint8)
    tifffile.imwrite("stack.tif", truth * 90, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("truth.tif", truth, photometric="minisblack", compression="zlib")
    return truth


@pytest.fixture
def model(graph, truth):
    flowtex.load(graph(TWO_CLASSES)).train([("stack.tif", "truth.tif")]).save("model.ftx")
    return "model.ftx"


def axes_of(path):
    with pytest.raises(StackError) as raised:
        open_image(path)
    return [(axis.name, axis.size, axis.step, axis.unit) for axis in raised.value.stack]


@pytest.mark.parametrize("suffix", ["tif", "ome.tif", "zarr", "ome.zarr"])
def test_every_plane_goes_into_one_stack_with_its_spacing(peak, movie, cli, suffix):
    out = f"out.{suffix}"
    assert cli("run", peak, "movie.tif", "-o", out, "--tile", 32, "--workers", 2)[0] == 0
    pipeline = flowtex.load(peak)
    alone = [pipeline.run(plane, axes="cyx").out.values for plane in movie.reshape(6, 2, 40, 50)]
    if suffix == "zarr":
        found = xr.open_zarr(out).out
        assert found.dims == ("t", "z", "channel", "y", "x")
    elif suffix == "ome.zarr":
        found = zarr.open(out)["0"][:].swapaxes(1, 2)
    else:
        found = tifffile.imread(out)
    np.testing.assert_array_equal(found, np.reshape(alone, movie.shape))
    time = (120, "second") if "tif" in suffix else (2, "minute")
    assert axes_of(out) == [("t", 2, *time), ("z", 3, 1.5, "micrometer")]
    again = pipeline.run(out, plane="t=1,z=2")
    assert float(again.x[1] - again.x[0]) == pytest.approx(0.25)


def test_plane_leaves_the_other_axes_open(peak, movie):
    pipeline = flowtex.load(peak)
    whole, part = (pipeline.run("movie.tif", plane=plane).out for plane in (None, "z=1"))
    assert part.dims == ("t", "channel", "y", "x")
    np.testing.assert_array_equal(part, whole[:, 1])


def test_depth_ahead_of_time_is_put_in_order_for_a_tiff(peak, movie):
    pipeline, data = flowtex.load(peak), movie[:, :, 0].swapaxes(0, 1)
    pipeline.write(data, "out.tif", axes="ztyx")
    lazy = pipeline.run(data, axes="ztyx").out
    np.testing.assert_array_equal(tifffile.imread("out.tif"), lazy[:, :, 0].values.swapaxes(0, 1))


def test_dates_stay_dates(peak, movie):
    dates = pd.to_datetime(["2020-01-01", "2020-01-11", "2020-03-01"])
    series = xr.DataArray(movie[0, :, 0], {"time": dates}, ("time", "y", "x"))
    pipeline = flowtex.load(peak)
    assert (pipeline.run(series).time == series.time).all()
    pipeline.write(series, "first.zarr")
    pipeline.write("first.zarr", "second.zarr")
    assert (xr.open_zarr("second.zarr").time == series.time).all()


def test_a_reduce_is_fitted_to_all_the_planes(graph, movie):
    pipeline = flowtex.load(graph("centred: {use: toy_centre, in: image}"))
    data = movie[0, :, 0] + np.float32([0, 10, 20])[:, None, None]
    for changed in (data, data * np.float32([1, 1, 2])[:, None, None]):
        found = pipeline.run(changed, axes="zyx").out[:, 0]
        np.testing.assert_allclose(found, changed - changed.mean(), atol=1e-4)


@pytest.mark.parametrize("side", [40, 1100])
def test_a_learner_samples_all_the_planes_however_it_is_run(graph, side):
    pipeline = flowtex.load(graph("less: {use: toy_less_sample, in: image}"))
    data = np.random.default_rng(0).random((5, side, side), np.float32)
    data += np.arange(5, dtype=np.float32)[:, None, None]
    np.save("stack.npy", data)
    results = []
    for options in {"workers": 1, "cache": False}, {"workers": 2, "tile": 256}, {}:
        tally = pipeline.write("stack.npy", "out.tif", axes="zyx", **options)
        results.append(tifffile.imread("out.tif"))
        np.testing.assert_array_equal(results[-1], results[0])
    assert (tally.fitted, tally.fits_reused) == (0, 1)
    np.testing.assert_allclose(data - results[0], (data - results[0]).mean(), atol=1e-5)
    assert abs(results[0].mean()) < 0.3


def test_a_segment_keeps_its_id_from_plane_to_plane(mosaic):
    image, labels = mosaic
    planes = np.stack([image[:, :120], image[:, 53:]])  # Mostly brick, then mostly grass.
    found = flowtex.load("segment", {"classes": 2}).run(planes, axes="zyxc").labels.values
    truth = np.stack([labels[:, :120], labels[:, 53:]])
    assert Confusion.of(found, truth).matched().accuracy > 0.9


def test_an_animation_is_a_stack(peak, truth):
    first, *others = (Image.fromarray(plane * 90).convert("P") for plane in truth)
    first.save("movie.gif", save_all=True, append_images=others)
    pipeline = flowtex.load(peak)
    found = pipeline.run("movie.gif").out.isel(channel=0)
    np.testing.assert_array_equal(found, pipeline.run("stack.tif").out[:, 0])


def test_each_plane_has_its_own_objects_even_beside_an_empty_one(graph):
    path = graph("""
        bright: {use: threshold, in: image, with: {level: 0.5}}
        regions: {use: connected_regions, in: bright}
    """)
    data = np.zeros((3, 20, 30), np.float32)
    data[0, 5:9, 3:25:4], data[1], data[2, :, 10:20] = 1, np.nan, 1
    pipeline = flowtex.load(path)
    found = pipeline.run(data, axes="zyx").out.values
    assert not found[1].any()
    for plane in 0, 2:
        np.testing.assert_array_equal(found[plane], pipeline.run(data[plane]).out)


def test_strokes_on_any_planes_train_and_a_stack_is_scored(graph, truth, cli):
    strokes = np.zeros_like(truth)
    strokes[[0, 2, 3], 10:14] = truth[[0, 2, 3], 10:14]
    tifffile.imwrite("strokes.tif", strokes, photometric="minisblack")
    given = "--image", "stack.tif", "--labels", "strokes.tif"
    code, said = cli("train", graph(TWO_CLASSES), *given, "-o", "m.ftx", "--report", "t.html")
    assert code == 0 and "whole images" in said
    for out in "out.tif", "out.ome.tif", "out.zarr", "out.ome.zarr":
        assert cli("run", "m.ftx", "stack.tif", "-o", out)[0] == 0
        scores = json.loads(cli("evaluate", out, "truth.tif", "--json")[1])
        assert (scores["accuracy"], scores["pixels"]) == (1, truth.size)
        scores = json.loads(cli("evaluate", out, "truth.tif", "--json", "--plane", "z=3")[1])
        assert (scores["accuracy"], scores["pixels"]) == (1, truth[3].size)
    assert cli("run", "m.ftx", "stack.tif", "-o", "out.tif", "--report", "run.html")[0] == 0


def test_training_shares_a_fit_among_planes_as_a_run_does(graph, truth):
    """Centred plane by plane, either class would be all zeros."""
    path = graph("""
        centred: {use: toy_centre, in: image}
        grey: {use: toy_grey, in: centred}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
    """)
    truth = np.broadcast_to(np.uint8([1, 2, 2, 1, 1])[:, None, None], truth.shape)
    strokes = truth * np.uint8([1, 1, 0, 0, 0])[:, None, None]
    pipeline = flowtex.load(path).train([(truth * 90, strokes)], axes="zyx", unlabelled=0)
    np.testing.assert_array_equal(pipeline.run(truth * 90, axes="zyx").out, truth)


def test_shapes_label_the_planes_that_they_name(graph, truth, cli):
    def box(name, left, z):
        ring = [[left, 5], [left + 6, 5], [left + 6, 15], [left, 15], [left, 5]]
        plane = {"plane": {"z": z, "t": 0}} if z else {}
        roi = roifile.ImagejRoi.frompoints(ring[:4], name=name, position=z)
        geometry = {"type": "Polygon", "coordinates": [ring], **plane}
        return roi, {"geometry": geometry, "properties": {"classification": {"name": name}}}

    rois, features = zip(box("dark", 20, 0), box("light", 20, 3), strict=True)
    roifile.roiwrite("RoiSet.zip", rois)
    Path("qupath.geojson").write_text(json.dumps(features))
    for labels in "RoiSet.zip", "qupath.geojson":
        given = "--image", "stack.tif", "--labels", labels
        code, said = cli("train", graph(TWO_CLASSES), *given, "-o", "m.ftx")
        assert code == 0 and "skipped" not in said
        assert cli("run", "m.ftx", "stack.tif", "-o", "out.tif")[0] == 0
        np.testing.assert_array_equal(tifffile.imread("out.tif"), truth)
        scores = json.loads(cli("evaluate", "out.tif", labels, "--json")[1])
        assert (scores["accuracy"], scores["pixels"]) == (1, 120)
    Path("qupath.geojson").write_text(json.dumps([box("dark", 20, 0)[1], box("light", 1, 9)[1]]))
    code, said = cli("evaluate", "out.tif", "qupath.geojson")
    assert code == 2 and "z=9, t=0, which is no plane" in said


def test_labels_that_do_not_fit_the_stack_are_refused(graph, truth, cli):
    tifffile.imwrite("one.tif", truth[0])
    tifffile.imwrite("fewer.tif", truth[:2], photometric="minisblack")
    roifile.ImagejRoi.frompoints([[1, 1], [9, 1], [9, 9]], name="a").tofile("any.roi")
    for labels, cause in (
        ("one.tif", "--plane z=0"),
        ("fewer.tif", "page (2), but its image is a stack along z (5)"),
        ("any.roi", "not every shape says which plane"),
    ):
        given = "--image", "stack.tif", "--labels", labels
        code, said = cli("train", graph(TWO_CLASSES), *given, "-o", "m.ftx")
        assert code == 2 and cause in said


def test_a_flat_mask_serves_every_plane(model, truth, cli):
    tifffile.imwrite("mask.tif", mask := (np.indices(truth[0].shape)[0] < 20).astype(np.uint8))
    assert cli("run", model, "stack.tif", "--mask", "mask.tif", "-o", "out.tif")[0] == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), truth * mask)


def test_formats_of_one_plane_are_refused(model, cli):
    for out in "out.png", "out.geojson":
        code, said = cli("run", model, "stack.tif", "-o", out)
        assert code == 2 and "--plane z=0" in said


def test_a_stack_runs_in_processes(model, truth, cli):
    Path("mask.json").write_text('{"type": "Polygon", "coordinates": [[[0,0], [999,0], [0,999]]]}')
    arguments = "-o", "out.tif", "--mask", "mask.json", "--scheduler", "processes", "--workers", 1
    assert cli("run", model, "stack.tif", *arguments)[0] == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), truth)


def test_a_rewritten_store_is_run_again(peak, movie):
    pipeline = flowtex.load(peak)
    store = zarr.create_array("in.zarr", data=movie[0, :, 0], chunks=(1, 40, 50))
    pipeline.write("in.zarr", "out.tif", axes="zyx")
    store[2] = 7
    pipeline.write("in.zarr", "out.tif", axes="zyx")
    assert (tifffile.imread("out.tif")[2] == 7).all()


def test_a_batch_gives_one_table_with_a_column_for_the_image_and_each_axis(model, truth, cli):
    tifffile.imwrite("=é.tif", truth[1] * 90)
    outs = "-o", "all.csv", "-o", "{stem}-labels.tif"
    assert cli("run", model, "=é.tif", "stack.tif", *outs)[0] == 0
    table = pd.read_csv("all.csv")
    assert list(table.columns[:3]) == ["image", "z", "id"]
    bright = table[table.id == 2]
    assert bright.image.tolist() == ["'=é.tif", *["stack.tif"] * 5]
    assert bright.z.fillna(-1).tolist() == [-1, 0, 1, 2, 3, 4]
    assert bright.pixels.tolist() == (truth == 2).sum((1, 2))[[1, 0, 1, 2, 3, 4]].tolist()
    assert Path("all.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    np.testing.assert_array_equal(tifffile.imread("stack-labels.tif"), truth)
    assert cli("run", model, "=é.tif", "stack.tif", *outs)[0] == 0


def test_a_batch_with_a_failure_leaves_no_table_unless_told_to_go_on(model, cli):
    Path("broken.tif").write_text("no image")
    Path("mine.csv").write_text("mine")
    assert cli("run", model, "stack.tif", "broken.tif", "-o", "all.csv")[0] == 2
    assert cli("run", model, "absent.tif", "broken.tif", "-o", "all.csv", "--keep-going")[0] == 2
    assert not Path("all.csv").exists()
    assert cli("run", model, "stack.tif", "broken.tif", "-o", "mine.csv", "--keep-going")[0] == 2
    assert Path("mine.csv").read_text() == "mine"
    code, said = cli("run", model, "broken.tif", "stack.tif", "-o", "all.csv", "--keep-going")
    assert code == 2 and "failed: broken.tif" in said
    assert set(pd.read_csv("all.csv").image) == {"stack.tif"}


def test_outputs_go_to_their_own_files_in_turn(model, truth, cli):
    outs = "--output", "grey", "-o", "grey.zarr", "--output", "out", "-o", "areas.csv"
    assert cli("run", model, "stack.tif", *outs)[0] == 0
    np.testing.assert_array_equal(xr.open_zarr("grey.zarr").grey, truth * 90)
    assert pd.read_csv("areas.csv").pixels.sum() == truth.size
    code, said = cli("run", model, "stack.tif", *outs, "-o", "third.tif")
    assert code == 2 and "2 outputs cannot go to 3 files" in said


def test_objects_and_zones_are_measured_plane_by_plane(truth, cli):
    truth = truth * np.uint8([1, 1, 0, 1, 1])[:, None, None]
    tifffile.imwrite("truth.tif", truth, photometric="minisblack")
    table = flowtex.load("measure").table("truth.tif", inputs={"image": "stack.tif"})
    assert table.z.tolist() == [0, 0, 1, 1, 3, 3, 4, 4]
    expected = [np.count_nonzero(truth[plane] == n) for plane in (0, 1, 3, 4) for n in (2, 1)]
    assert table.pixels.tolist() == expected
    assert table.filter(like="grey").squeeze().tolist() == [180, 90] * 4
    ring = [[0, 0], [30, 0], [30, 10], [0, 10]]
    zone = {"geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": {"name": "top"}}
    Path("zones.geojson").write_text(json.dumps([zone]))
    zones = "--input", "zones=zones.geojson"
    assert cli("run", "measure", "truth.tif", *zones, "-o", "zones.csv")[0] == 0
    table = pd.read_csv("zones.csv")
    bright = table[(table["class"] == 2) & (table.pixels > 0)]
    assert dict(zip(bright.page, bright.pixels, strict=True)) == {0: 160, 1: 240, 3: 300, 4: 300}


def test_further_inputs_vary_by_stem_or_by_column(graph, truth, cli):
    path = graph(
        """
        grey: {use: toy_grey, in: stain}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
        """,
        "inputs: [image, stain]",
    )
    for name, plane in ("a", truth[0]), ("b", truth[4]):
        tifffile.imwrite(f"{name}.tif", np.ones_like(plane))
        tifffile.imwrite(f"{name}-stain.tif", plane * 90)
        tifffile.imwrite(f"{name}-labels.tif", plane)
    tifffile.imwrite("top.tif", (np.indices(truth[0].shape)[0] < 20).astype(np.uint8))
    Path("plain.csv").write_text("image,labels\na.tif,a-labels.tif\nb.tif,b-labels.tif\n")
    Path("wide.csv").write_text(
        "image,labels,Stain,mask\na.tif,a-labels.tif,a-stain.tif,top.tif\n"
        "b.tif,b-labels.tif,b-stain.tif,\n"
    )
    by_stem = "--input", "stain={stem}-stain.tif"
    for given in ("plain.csv", *by_stem), ("wide.csv", "--report", "page.html"):
        assert cli("train", path, "-o", "m.ftx", "--pairs", *given)[0] == 0
        assert cli("run", "m.ftx", "a.tif", "b.tif", *by_stem, "-o", "{stem}-out.tif")[0] == 0
        np.testing.assert_array_equal(tifffile.imread("b-out.tif"), truth[4])
    assert sum(flowtex.load(path).train("wide.csv").training.pixels.values()) == (20 + 48) * 64
    assert "Give it once" in cli("train", path, "-o", "m.ftx", "--pairs", "wide.csv", *by_stem)[1]
    said = cli("run", "m.ftx", "a.tif", *by_stem, "-o", "{stem}-stain.tif", "--overwrite")[1]
    assert "would write over the input" in said
