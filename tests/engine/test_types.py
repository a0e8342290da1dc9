"""What may cross a graph's boundary, and what a node may declare of itself."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

import flowtex
from flowtex import Asset, Dims, Labels, LabelSamples, Planes, Table, Window, node, reduce, rewrap

calls = []


@node
def types_doubled(ids: Labels) -> Labels:
    assert ids.dtype == np.uint32
    return ids.where(ids < 2**20, ids + 1)


@reduce
def types_counts(ids: LabelSamples) -> Table:
    found, counts = np.unique(ids[ids > 0], return_counts=True)
    return xr.Dataset({"pixels": ("class", counts)}, {"class": found})


@node(sizes=lambda count: {"feature": count})
def types_declared(
    image: Planes, *, count: int = 3, made: int = 3
) -> Annotated[xr.DataArray, Dims("feature", "y", "x")]:
    calls.append(image.shape)
    return rewrap(image, np.repeat(image.data, made, 0), ("feature", "y", "x"))


@node(align=14, halo=3)
def types_patches(image: Planes, *, window: Window) -> Planes:
    """The maximum of each patch of 14 pixels, as a network would cut them."""
    assert not any(side % 14 for side in vars(window.box).values())
    patches = image.coarsen(y=14, x=14).max().data
    return rewrap(image, patches.repeat(14, -2).repeat(14, -1))


def read_gain(path):
    with Path("loads.txt").open("a") as log:
        print(path, file=log)
    return np.float32(path.read_text())


@node
def types_gained(image: Planes, *, gain: Asset) -> Planes:
    return image * gain.load(read_gain)


NAMED = """
    grey: {use: toy_grey, in: image}
    classes: {use: toy_nearest, in: {image: grey, labels: labels}}
    kept: {use: types_doubled, in: classes.labels}
    regions: {use: connected_regions, in: classes.labels}
    counts: {use: types_counts, in: classes.labels}
"""


@pytest.fixture
def named(graph):
    """A model of glass, class 1, and of two patches of tumour."""
    labels = np.ones((40, 60), np.uint8)
    labels[5:15, 5:15] = labels[20:30, 40:50] = 2
    Image.fromarray(labels * 90).save("slide.png")
    outputs = "outputs: {labels: classes.labels, regions: regions, counts: counts}"
    path = graph(NAMED.replace("types_doubled", "resample"), outputs)
    return flowtex.load(path).train([("slide.png", labels)], classes="glass,tumour", holdout=False)


def test_names_go_with_classes_and_not_with_region_numbers(named):
    found = named.run("slide.png", ["labels", "kept", "regions"])
    assert found.labels.attrs["classes"] == found.kept.attrs["classes"] == {1: "glass", 2: "tumour"}
    assert "classes" not in found.regions.attrs
    named.write("slide.png", "regions.csv", "regions")
    assert "tumour" not in Path("regions.csv").read_text()


def test_a_table_is_an_output(named):
    expected = {"class": ["glass", "tumour"], "pixels": [2200, 200]}
    assert named.table("slide.png", "counts").to_dict("list") == expected
    named.write("slide.png", "counts.csv", "counts")
    assert Path("counts.csv").read_text("utf-8-sig").split() == [
        "class,pixels",
        "glass,2200",
        "tumour,200",
    ]
    assert list(named.run("slide.png")) == ["labels", "regions"]
    for attempt, words in [
        (lambda: named.write("slide.png", "counts.tif", "counts"), r"\.csv"),
        (lambda: named.run("slide.png", "counts"), "cannot be lazy"),
        (lambda: named.table("slide.png", "labels"), "not a table"),
        (lambda: named.table("slide.png", "counts", roi=(0, 0, 5, 5)), "cannot crop"),
    ]:
        with pytest.raises(flowtex.FlowtexError, match=words):
            attempt()


def test_an_input_of_labels_keeps_its_integers(graph, cli):
    ids = np.array([[0, 1, 2**24 + 1], [2**31 + 3, 7, 0]], np.uint32)
    tifffile.imwrite("ids.tif", ids)
    path = graph("more: {use: types_doubled, in: image}")
    np.testing.assert_array_equal(flowtex.load(path).run("ids.tif").out, ids + (ids > 2**20))
    assert "ok for a label image" in cli("check", path)[1]
    with pytest.raises(flowtex.FlowtexError):
        flowtex.load(path).run(np.full((4, 4), 0.5))


def test_names_come_in_with_an_input_of_labels(named, graph):
    named.write("slide.png", "labels.png")
    counting = flowtex.load(graph("counts: {use: types_counts, in: image}", name="count.yaml"))
    assert counting.table("labels.png")["class"].tolist() == ["glass", "tumour"]


def test_several_outputs_go_to_a_file_each_or_to_one_store(graph, image, noise, cli):
    path = graph("a: {use: toy_grey, in: image}\nb: {use: toy_max, in: a}")
    both = "run", path, image, "--output", "a", "--output", "b", "-o"
    assert cli(*both, "{stem}-{output}.tif")[0] == cli(*both, "both.zarr")[0] == 0
    np.testing.assert_array_equal(tifffile.imread("image-a.tif"), noise)
    np.testing.assert_array_equal(xr.open_zarr("both.zarr").b, tifffile.imread("image-b.tif"))
    code, said = cli(*both, "both.tif")
    assert (code, "{output}" in said) == (2, True)


def test_planning_never_runs_a_node_that_declares_its_sizes(graph, noise):
    calls.clear()
    path = graph("wide: {use: types_declared, in: image}")
    assert flowtex.load(path).plan(noise).job.specs[
        flowtex.load(path).check().outputs["out"]
    ].sizes == (3,)
    assert not calls
    assert flowtex.load(path).run(noise).out.values.shape == (3, *noise.shape)
    with pytest.raises(flowtex.FlowtexError, match=r"sizes \(4,\).*\(3,\) were planned"):
        flowtex.load(path, {"wide.made": 4}).write(noise, "out.tif")


@pytest.mark.parametrize("tile", [None, 33])
def test_an_aligned_node_sees_whole_patches_on_any_tile(graph, noise, tile):
    padded = np.pad(noise, ((0, 9), (0, 11)), "symmetric").reshape(10, 14, 12, 14)
    expected = padded.max((1, 3)).repeat(14, 0).repeat(14, 1)[:131, :157]
    found = flowtex.load(graph("a: {use: types_patches, in: image}")).run(noise, tile=tile)
    np.testing.assert_array_equal(found.out[0], expected)


def test_an_asset_is_loaded_once_and_keyed_by_its_content(graph, noise):
    path = graph("a: {use: types_gained, in: image, with: {gain: gain.txt}}")
    for gain in (2, 3):
        Path("gain.txt").write_text(str(gain))
        np.testing.assert_array_equal(flowtex.load(path).run(noise, tile=32).out[0], noise * gain)
    assert len(Path("loads.txt").read_text().splitlines()) == 2
    Path("gain.txt").rename("moved.txt")
    tally = flowtex.load(path, {"a.gain": "moved.txt"}).write(noise, "out.tif", tile=32)
    assert (tally.tiles, tally.tiles_reused) == (0, 25)
    with pytest.raises(flowtex.FlowtexError, match=r"graph.yaml:3.*gain.txt.*exists"):
        flowtex.load(path)


def test_a_model_refuses_another_asset_than_it_was_trained_with(graph, noise):
    path = graph("""
        a: {use: types_gained, in: image, with: {gain: gain.txt}}
        grey: {use: toy_grey, in: a}
        classes: {use: toy_nearest, in: {image: grey, labels: labels}}
    """)
    Path("gain.txt").write_text("5")
    flowtex.load(path).train([(noise, (noise > 0.5) + np.uint8(1))], holdout=False).save("m.ftx")
    Path("gain.txt").write_text("7")
    with pytest.raises(flowtex.FlowtexError, match="no longer computes"):
        flowtex.load("m.ftx")


def test_rewrap_gives_what_xarrays_own_constructor_does():
    coords = {"channel": ["a", "b"], "weight": ("channel", [1, 2])}
    like = xr.DataArray(np.zeros((2, 3, 4)), coords | {"x": range(4)}, ("channel", "y", "x"))
    data, dims = np.ones((3, 2, 5, 6)), ("scale", "channel", "y", "x")
    found = rewrap(like, data, dims, {"scale": [1.0, 2.0, 4.0]})
    xr.testing.assert_identical(found, xr.DataArray(data, coords | {"scale": [1.0, 2, 4]}, dims))
    assert found.sel(scale=2, channel="b").weight == 2
    with pytest.raises(ValueError, match="do not fit"):
        rewrap(like, data, dims, {"scale": [1, 2]})


@pytest.mark.parametrize("scheduler, processes", [("threads", 1), ("processes", 3)])
def test_an_asset_counts_in_the_memory_of_each_process(graph, noise, scheduler, processes):
    path = graph("a: {use: types_gained, in: image, with: {gain: gain.txt}}")
    needs = []
    for spaces in (0, 1_000_000):
        Path("gain.txt").write_text("2" + " " * spaces)
        options = {"scheduler": scheduler, "workers": 2, "memory": "4GB"}
        needs.append(flowtex.load(path).plan(noise, **options).memory)
    assert needs[1] - needs[0] == processes * 1_000_000


@pytest.mark.parametrize("align", [14, 16])
def test_a_blockwise_node_gets_aligned_windows(graph, align):
    @flowtex.node(blockwise=True, align=align, halo=3)
    def toy_patches(image: flowtex.Planes, *, window: flowtex.Window) -> flowtex.Planes:
        box = window.box
        assert not any(edge % align for edge in (box.top, box.left, box.bottom, box.right))
        return image

    image = np.random.default_rng(0).random((37, 1101), np.float32)
    found = flowtex.load(graph("same: {use: toy_patches, in: image}")).run(image, tile=500).out
    np.testing.assert_array_equal(found[0], image)
