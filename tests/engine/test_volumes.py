"""Every promise, on a volume."""

import math
import tracemalloc
from collections import Counter

import dask.array
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from scipy import ndimage

import flowtex
from flowtex import FlowtexError
from flowtex.run.budget import PROCESS_BYTES
from flowtex.store.tiles import TileStore

BLUR = "blur: {use: toy_blur_3d, in: image, with: {sigma: 2}}"
CLASSES = """
    blur: {use: toy_blur_3d, in: image, with: {sigma: 1}}
    grey: {use: toy_grey, in: blur}
    classes: {use: toy_nearest, in: {image: grey, labels: labels}}
"""


def save(name, data, spacing=2.0, axes="ZYX", **options):
    told = {"axes": axes, "spacing": spacing, "unit": "um"}
    tifffile.imwrite(name, data, imagej=True, resolution=(1, 1), metadata=told, **options)
    return name


@pytest.fixture
def voxels():
    data = np.random.default_rng(0).random((21, 45, 38), np.float32)
    save("volume.tif", data)
    return data


def written(path, image="volume.tif", params=None, **options):
    flowtex.load(path, params).write(image, "out.tif", **options)
    return tifffile.imread("out.tif")


@pytest.mark.parametrize("tile", [None, 7, 16])
@pytest.mark.parametrize("spacing", [0.5, 1, 4])
def test_lengths_follow_the_voxel_and_tiles_leave_no_seams(graph, voxels, tile, spacing):
    found = written(graph(BLUR), save("volume.tif", voxels, spacing), tile=tile)
    np.testing.assert_array_equal(found, ndimage.gaussian_filter(voxels, (2 / spacing, 2, 2)))


def test_nodes_of_planes_and_of_volumes_follow_one_another(graph, voxels):
    path = graph("""
        peak: {use: toy_max, in: image, with: {radius: 2}}
        blur: {use: toy_blur_3d, in: peak, with: {sigma: 2}}
        centred: {use: toy_centre, in: blur}
        again: {use: toy_max, in: centred, with: {radius: 1}}
    """)
    blur = ndimage.gaussian_filter(ndimage.maximum_filter(voxels, (1, 5, 5)), (1, 2, 2))
    expected = ndimage.maximum_filter(blur - blur.mean(), (1, 3, 3))
    found = written(path, tile=8, workers=2)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(written(path, workers=1, cache=False, memory="500MB"), found)
    lazy = flowtex.load(path).run("volume.tif", tile=16).out
    assert lazy.dims == ("z", "channel", "y", "x") and lazy.z[1] == 2
    np.testing.assert_array_equal(lazy[:, 0], found)
    np.testing.assert_array_equal(written(path, roi=(3, 5, 20, 9)), found[:, 5:14, 3:23])


@pytest.mark.parametrize("tile", [None, 8])
def test_coarser_grids_are_block_means_down_and_linear_up(graph, voxels, tile):
    voxels = voxels[:20, :44, :36]
    save("volume.tif", voxels)
    path = graph("coarse: {use: toy_on_grid_3d, in: image}\nfine: {use: toy_sum, in: {a: coarse}}")
    means = voxels.reshape(10, 2, 11, 4, 9, 4).mean((1, 3, 5))
    found = flowtex.load(path).run("volume.tif", ["coarse", "out"], tile=tile)
    np.testing.assert_allclose(found.coarse[:, 0], means, atol=1e-6)
    assert found.coarse.z[1] == 4
    expected = ndimage.zoom(means, (2, 4, 4), order=1, mode="reflect", grid_mode=True)
    np.testing.assert_allclose(found.out[:, 0], expected, atol=1e-6)
    np.testing.assert_array_equal(written(path, output="coarse", tile=tile), found.coarse[:, 0])


@pytest.mark.parametrize("axes", ["tzyx", "ztyx"])
def test_frames_are_apart(graph, voxels, axes):
    movie = np.stack([voxels, voxels[::-1] * 2], axes.index("t"))
    options = {"axes": axes, "stated_pixel_size": "2um,1um,1um", "tile": 16}
    found = flowtex.load(graph(BLUR)).run(movie, **options).out.isel(channel=0)
    sigmas = [{"t": 0, "z": 1}.get(axis, 2) for axis in axes]
    np.testing.assert_array_equal(found, ndimage.gaussian_filter(movie, sigmas))
    np.testing.assert_array_equal(written(graph(BLUR), movie, **options), found.transpose("t", ...))


def test_a_stack_of_unknown_spacing_is_run_by_plane_and_says_so(graph, voxels, cli):
    tifffile.imwrite("pages.tif", voxels)
    flat, command = (
        ndimage.gaussian_filter(voxels, (0, 2, 2)),
        ("run", graph(BLUR), "-o", "out.tif"),
    )
    code, said = cli(*command, "pages.tif")
    assert code == 0 and "each plane is run on its own" in said
    np.testing.assert_array_equal(tifffile.imread("out.tif"), flat)
    assert "volume.tif, 2um apart, as a volume" in cli(*command, "volume.tif")[1]
    assert "on its own" not in cli(*command, "volume.tif", "--by-plane")[1]
    np.testing.assert_array_equal(tifffile.imread("out.tif"), flat)
    assert cli(*command, "pages.tif", "--stated-pixel-size", "47nm,4.7nm,4.7nm")[0] == 0
    expected = ndimage.gaussian_filter(voxels, (0.2, 2, 2))
    np.testing.assert_array_equal(tifffile.imread("out.tif"), expected)
    with tifffile.TiffFile("out.tif") as file:
        assert file.imagej_metadata["spacing"] in (47, pytest.approx(0.047))
    for wrong in "47nm,4nm,5nm", "47,4,4", "4nm,4nm":
        code, said = cli(*command, "pages.tif", "--stated-pixel-size", wrong)
        assert code == 2 and "--stated-pixel-size cannot be" in said


def test_a_reduce_that_names_z_gets_cubes_in_order(graph, voxels, monkeypatch):
    monkeypatch.setattr("flowtex.plan.steps.CUBE", 16)
    table = flowtex.load(graph("cubes: {use: toy_cubes, in: image}")).table("volume.tif")
    corners = [(z, y, x) for z in (0, 16) for y in (0, 16, 32) for x in (0, 16, 32)]
    assert list(zip(table.front, table.top, table.left, strict=True)) == corners
    assert table.total.sum() == pytest.approx(voxels.sum()) and set(table.spacing) == {2}


@pytest.fixture
def truth():
    field = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(40, 50, 60)), (3, 6, 6))
    truth = (field > 0).astype(np.uint8) + 1
    noise = np.random.default_rng(2).normal(0, 0.8, truth.shape)
    save("volume.tif", (truth + noise).astype(np.float32))
    strokes = np.zeros_like(truth)
    strokes[[4, 5, 20, 35], 5::10] = truth[[4, 5, 20, 35], 5::10]
    save("strokes.tif", strokes)
    return truth


def test_strokes_on_a_few_planes_train_a_model_that_sees_depth(graph, truth, cli):
    given = graph(CLASSES), "--image", "volume.tif", "--labels", "strokes.tif"
    code, said = cli("train", *given, "-o", "deep.ftx", "--report", "train.html")
    assert code == 0 and "whole slabs" in said
    assert cli("train", *given, "-o", "flat.ftx", "--by-plane")[0] == 0
    deep, flat = (written(model) for model in ("deep.ftx", "flat.ftx"))
    assert (deep == truth).mean() > (flat == truth).mean() + 0.01
    np.testing.assert_array_equal(written("deep.ftx", tile=9, cache=False), deep)
    np.testing.assert_array_equal(written("flat.ftx", plane="z=7"), flat[7])
    outputs = "-o", "out.ome.zarr", "-o", "areas.csv", "--report", "run.html"
    assert cli("run", "deep.ftx", "volume.tif", *outputs)[0] == 0
    for command in ("plan", "--steps"), ("verify",):
        assert cli(*command, "deep.ftx", "volume.tif")[0] == 0
    with pytest.raises(FlowtexError, match=r"on volumes, .* one picture. Run it without --plane z"):
        written("deep.ftx", plane="z=7")
    with pytest.raises(FlowtexError, match="Run it without --by-plane"):
        written("deep.ftx", by_plane=True)


def test_a_preview_of_a_volume_is_what_its_model_gives(graph, truth):
    with flowtex.load(graph(CLASSES)).interactive("volume.tif") as live:
        live.prepare(plane={"z": 4})
        crop = live.fit("strokes.tif").predict((5, 6, 30, 20), plane={"z": 11})
        np.testing.assert_array_equal(crop, live.train().run("volume.tif").out[11, 6:26, 5:35])


@pytest.mark.parametrize("by_plane", [False, True])
def test_a_preview_can_be_cut_through_depth(graph, truth, by_plane):
    box = flowtex.Box(6, 5, 8, 35).through(3, 30)
    with flowtex.load(graph(CLASSES)).interactive("volume.tif", by_plane=by_plane) as live:
        crop = live.fit("strokes.tif").predict(box)
        assert crop.equals(live.train().run("volume.tif").out[box.slices].compute())


def test_volumes_and_pictures_are_not_trained_on_together(graph, truth):
    pairs = [("volume.tif", "strokes.tif"), (np.float32(truth[0]), truth[0])]
    with pytest.raises(FlowtexError, match="is no volume"):
        flowtex.load(graph(CLASSES)).train(pairs)


def test_examples_are_made_up_with_their_neighbouring_planes(graph, truth):
    given = []

    @flowtex.augment
    def toy_upside_down(examples):
        given.extend(examples)
        for image, labels in examples:
            yield flowtex.Example(image[:, ::-1], labels[::-1])

    lines = CLASSES.replace("in: image", "in: more").strip()
    path = graph(f"    more: {{use: toy_upside_down, in: image}}\n    {lines}")
    found = flowtex.load(path).train([("volume.tif", "strokes.tif")]).run("volume.tif").out
    assert (found == truth).mean() > 0.9
    volume = tifffile.imread("volume.tif")
    middles = {np.flatnonzero((volume == image[2]).all((1, 2))).item() for image, _ in given}
    assert middles == {4, 5, 20, 35} and {len(image) for image, _ in given} == {5}


def test_no_data_in_a_volume_is_blank_and_is_not_counted(graph, voxels):
    voxels[3], voxels[10:, :9] = np.nan, np.nan
    save("volume.tif", voxels)
    path = graph(
        "same: {use: toy_blur_3d, in: image, with: {sigma: 0}}\nc: {use: toy_centre, in: same}"
    )
    np.testing.assert_allclose(written(path, tile=16), voxels - np.nanmean(voxels), atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 40, 50), (40, 330, 340)])
def test_a_learner_samples_all_through_a_volume(graph, shape):
    data = np.broadcast_to(np.arange(shape[0], dtype=np.float32)[:, None, None], shape)
    np.save("ramp.npy", data)
    path = graph(
        "same: {use: toy_blur_3d, in: image, with: {sigma: 0}}\nl: {use: toy_less_sample, in: same}"
    )
    options = {"axes": "zyx", "stated_pixel_size": "1um,1um,1um", "roi": (0, 0, 8, 8)}
    found = written(path, "ramp.npy", **options)
    assert abs(found.mean()) < shape[0] / 20
    np.testing.assert_array_equal(written(path, "ramp.npy", cache=False, tile=5, **options), found)


def test_a_node_that_describes_one_plane_is_not_run_on_a_volume(graph, voxels):
    @flowtex.reduce(combine=lambda partials: next(partials))
    def toy_rows(image: flowtex.Planes, *, window: flowtex.Window) -> flowtex.Table:
        return xr.Dataset({"top": ("row", [window.box.top])})

    pipeline = flowtex.load(graph(BLUR + "\nrows: {use: toy_rows, in: blur}"))
    with pytest.raises(FlowtexError, match=r"rows .* describes one plane, but 'blur' joins"):
        pipeline.table("volume.tif")
    assert len(pipeline.table("volume.tif", by_plane=True)) == len(voxels)


@pytest.mark.parametrize("by_plane", [False, True])
@pytest.mark.parametrize("chunks", [(8, 16, 16), (21, 45, 38), (1, 20, 9)])
def test_a_chunk_is_decoded_once_whatever_planes_it_holds(
    graph, voxels, monkeypatch, by_plane, chunks
):
    voxels, reads = np.uint8(voxels * 255), Counter()
    zarr.create_array("volume.zarr", data=voxels, chunks=chunks, dimension_names=("z", "y", "x"))
    get = zarr.storage.LocalStore.get

    def counted(store, key, *arguments, **keywords):
        reads[key] += key.startswith("c/")
        return get(store, key, *arguments, **keywords)

    monkeypatch.setattr("flowtex.store.inputs.SLAB_SIDE", 16)
    monkeypatch.setattr(zarr.storage.LocalStore, "get", counted)
    options = {"stated_pixel_size": "2um,1um,1um", "by_plane": by_plane, "tile": 12, "workers": 2}
    found = written(graph(BLUR), "volume.zarr", **options)
    expected = ndimage.gaussian_filter(np.float32(voxels), (0 if by_plane else 1, 2, 2))
    np.testing.assert_array_equal(found, expected)
    # Threads may each decode a chunk of one plane, if they want it at the same moment.
    assert max(reads.values()) <= (1 if chunks[0] > 1 else 2)


def test_two_chunked_arrays_of_one_shape_are_not_mistaken_for_each_other(graph, voxels):
    one, other = (dask.array.from_array(each, (8, 16, 16)) for each in (voxels, 2 * voxels))
    path = graph("both: {use: toy_sum, in: {a: image, b: more}}", "inputs: [image, more]")
    found = written(path, one, inputs={"more": other, "more.axes": "zyx"}, axes="zyx")
    np.testing.assert_array_equal(found, voxels + 2 * voxels)


def test_a_branch_can_be_left_out_on_pictures(graph, truth):
    @flowtex.node(unused=lambda in_volume: () if in_volume else ["deep"])
    def toy_either(flat: flowtex.Planes, deep: flowtex.Planes | None = None) -> flowtex.Planes:
        return flat if deep is None else deep

    path = graph(BLUR + "\neither: {use: toy_either, in: {flat: image, deep: blur}}")
    voxels = tifffile.imread("volume.tif")
    np.testing.assert_array_equal(written(path), ndimage.gaussian_filter(voxels, (1, 2, 2)))
    np.testing.assert_array_equal(written(path, by_plane=True), voxels)


def test_a_stopped_run_resumes_and_other_processes_give_the_same_bits(graph, voxels, monkeypatch):
    path, put, count = graph(BLUR + "\nc: {use: toy_centre, in: blur}"), TileStore.put, Counter()
    zarr.create_array("volume.zarr", data=voxels, chunks=(8, 16, 16), dimension_names=list("zyx"))
    options = {"stated_pixel_size": "2um,1um,1um", "tile": 16, "workers": 1}

    def put_some(store, box, data):
        count["tiles"] += store.side == 16 and store.has_z
        if count["tiles"] == 6:
            put(store, next(box.tiles(16)), data[..., :1, :, :])
            raise KeyboardInterrupt
        put(store, box, data)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(TileStore, "put", put_some)
        written(path, "volume.zarr", **options)
    tally = flowtex.load(path).write("volume.zarr", "resumed.tif", **options)
    assert (tally.tiles_reused, tally.fits_reused) >= (5, 1) and tally.tiles > 5
    elsewhere = written(path, "volume.zarr", **options, scheduler="processes", cache=False)
    np.testing.assert_array_equal(tifffile.imread("resumed.tif"), elsewhere)


def test_a_volume_larger_than_its_memory_stays_within_it(graph):
    pipeline = flowtex.load(graph("blur: {use: gaussian_3d, in: image, with: {sigma: 2}}"))
    options = {"stated_pixel_size": "1um,1um,1um", "tile": 96, "workers": 1, "memory": "460MB"}
    for shape in (8, 9, 9), (200, 384, 384):  # The first loads the libraries.
        name, names = f"{shape[0]}.zarr", ("z", "y", "x")
        zarr.create_array(name, shape=shape, chunks=(32, 96, 96), dtype="u1", dimension_names=names)
        tracemalloc.start()
        pipeline.write(name, "out.zarr", **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 460e6 - PROCESS_BYTES < 4 * math.prod(shape)
