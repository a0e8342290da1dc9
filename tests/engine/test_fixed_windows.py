"""Nodes with `window` and `overlap`: their windows, the blend, and stitched objects."""

import itertools
import re
from typing import Annotated, NamedTuple

import numpy as np
import pytest
import tifffile
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex import Channels, Dims, Labels, Objects, Plane, Window, node, rewrap
from flowtex.testing import check_node

Deep = Annotated[xr.DataArray, Dims("channel", "z?", "y", "x")]
DeepObjects = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True)]
VOXELS = {"axes": "zyx", "stated_pixel_size": "1um,1um,1um"}
seen = []


def same_window(side):
    return side


def same_overlap(overlap):
    return overlap


@node(window=same_window, overlap=same_overlap)
def windowed_centre(image: Deep, *, side: int | tuple[int, ...], overlap: int) -> Deep:
    return image - image.data.mean()


@node(window=same_window, overlap=same_overlap)
def windowed_components(
    image: Deep, *, side: int, overlap: int, corners: bool = False
) -> DeepObjects:
    mask = image.data[0] > 0
    ids = ndimage.label(mask, np.ones((3,) * mask.ndim) if corners else None)[0]
    return rewrap(image, ids, image.dims[1:])


class Both(NamedTuple):
    numbers: Plane
    labels: Labels


@node(window=32, overlap=8, sizes={})
def windowed_places(image: Channels, *, window: Window) -> Both:
    seen.append(window.box)
    left = np.full(image.shape[1:], window.box.left)
    return Both(*(xr.DataArray(each, dims=("y", "x")) for each in (left, left + 1)))


def result(graph, entry, image, **options):
    pipeline = flowtex.load(graph(f"out: {{use: {entry}, in: image}}"))
    return pipeline.run(image, cache=False, **options)["out"].values


def slow_blend(image, sides, overlap):
    pitch = [side - overlap for side in sides]
    pitch[-2:] = [min(pitch[-2:])] * 2
    total, weights = np.zeros(image.shape), np.zeros(image.shape)
    padded = np.pad(image, [(0, side) for side in sides], "symmetric")
    rows = zip(image.shape, sides, pitch, strict=True)
    starts = [[*range(0, n - side, step), max(n - side, 0)] for n, side, step in rows]
    for corner in itertools.product(*starts):
        window = tuple(slice(at, at + side) for at, side in zip(corner, sides, strict=True))
        weight = np.ones(())
        for length in image[window].shape:
            centres = np.arange(length) + 0.5
            fade = np.minimum(np.minimum(centres, length - centres), max(overlap, 0.5))
            weight = np.multiply.outer(weight, fade)
        total[window] += weight * (image[window] - padded[window].mean())
        weights[window] += weight
    return total / weights


def assert_same_objects(found, expected):
    np.testing.assert_array_equal(found > 0, expected > 0)
    pairs = np.unique([found[found > 0], expected[found > 0]], axis=1)
    assert pairs.shape[1] == found.max() == expected.max()


@pytest.mark.parametrize("seed", range(6))
def test_the_blend_is_the_weighted_mean_of_the_windows(graph, seed):
    random = np.random.default_rng(seed)
    volume = seed % 3 == 0
    image = random.random(random.integers(5, 40 if volume else 90, 2 + volume), np.float32)
    sides = random.integers(12, 30, image.ndim).tolist()
    overlap = int(random.integers(min(sides) // 2 + 1))
    entry = f"windowed_centre, with: {{side: {sides}, overlap: {overlap}}}"
    options = VOXELS if volume else {}
    found = result(graph, entry, image, **options)
    np.testing.assert_allclose(found.squeeze(), slow_blend(image, sides, overlap), atol=1e-5)
    np.testing.assert_array_equal(result(graph, entry, image, tile=19, **options), found)


@pytest.mark.parametrize("tile", [None, 50])
def test_each_window_is_computed_once_for_all_outputs(graph, tile):
    image = np.zeros((40, 1300), np.float32)
    outputs = "outputs: {numbers: wide, labels: places.labels}"
    nodes = """
        places: {use: windowed_places, in: image}
        wide: {use: gaussian, in: places.numbers, with: {sigma: 5}}
    """
    seen.clear()
    flowtex.load(graph(nodes, outputs)).write(
        image, "{output}.tif", ["numbers", "labels"], tile=tile
    )
    lefts = [*range(0, 1268, 24), 1268]
    assert sorted(seen) == [flowtex.Box(y, x, y + 32, x + 32) for y in (0, 8) for x in lefts]
    assert tifffile.imread("labels.tif")[0, :60].tolist() == [1] * 28 + [25] * 24 + [49] * 8


@pytest.mark.parametrize("options", [{}, {"least_window": 8}, {"crops": True}, {"coarsen": 2}])
def test_a_halo_is_discarded_so_that_a_local_node_gives_the_whole_result(graph, noise, options):
    factor, sizes = options.get("coarsen", 1), set()

    def filtered(data):
        data = ndimage.uniform_filter(data, 9, mode="constant")
        return data[4:-4, 4:-4] if options.get("crops") else data[::factor, ::factor]

    @node(window=48, halo=4, align=4, grid=1, sizes={}, **options)
    def windowed_mean(image: Channels) -> Plane:
        sizes.add(image.shape[1:])
        return xr.DataArray(filtered(image.data[0]), dims=("y", "x"))

    image = noise[:128, :156]
    expected = filtered(np.pad(image, 4 * options.get("crops", 0), "symmetric"))
    np.testing.assert_allclose(result(graph, "windowed_mean", image), expected, atol=1e-6)
    assert sizes == ({(48, 48), (48, 36)} if "least_window" in options else {(48, 48)})


@pytest.mark.parametrize("corners", [False, True])
def test_components_in_windows_are_those_of_the_whole_image(graph, corners):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1100, 1300)), 3)
    image = (field > 0.06).astype(np.uint8)
    entry = f"windowed_components, with: {{side: 256, overlap: 64, corners: {corners}}}"
    found = result(graph, entry, image)
    assert_same_objects(found, ndimage.label(image, np.ones((3, 3)) if corners else None)[0])
    np.testing.assert_array_equal(result(graph, entry, image, tile=300), found)


@pytest.mark.parametrize("seed", range(6))
def test_so_are_tangled_components_far_larger_than_the_overlap(graph, seed):
    random = np.random.default_rng(seed)
    volume, corners = seed % 3 == 0, bool(seed % 2)
    shape = (140, 20, 18) if volume else random.integers(5, 100, 2)
    image = random.random(shape) < [[0.58, 0.4], [0.3, 0.1]][volume][corners]
    overlap = random.integers(2, 8)
    entry = f"windowed_components, with: {{side: 16, overlap: {overlap}, corners: {corners}}}"
    found = result(graph, entry, image.astype(np.uint8), **VOXELS if volume else {})
    structure = np.ones((3,) * image.ndim) if corners else None
    assert_same_objects(found, ndimage.label(image, structure)[0])


def test_touching_objects_stay_apart_though_the_windows_disagree(graph):
    random = np.random.default_rng(0)
    seeds = np.zeros((150, 170), np.int32)
    places = np.mgrid[5:145:12, 5:165:12].reshape(2, -1)
    seeds[*places + random.integers(-2, 3, places.shape)] = np.arange(places.shape[1]) + 1
    nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1]
    cells = seeds[*nearest]

    @node(window=64, overlap=24)
    def windowed_cells(image: Channels, *, window: Window) -> Objects:
        own = np.random.default_rng(window.box.top * 1000 + window.box.left)
        ids = ndimage.shift(image.data[0], own.integers(0, 2, 2), order=0, mode="nearest")
        ids = own.permutation(1000)[ids.astype(int)] + 1
        return xr.DataArray(ids, dims=("y", "x"))

    found = result(graph, "windowed_cells", cells.astype(np.float32))
    best = [np.bincount(found[cells == n]).argmax() for n in range(1, cells.max() + 1)]
    assert len(set(best)) == cells.max()
    assert np.mean(np.isin(found, best)) > 0.998


def test_an_object_that_one_window_misses_is_still_whole(graph):
    @node(window=32, overlap=16)
    def windowed_first(image: Channels, *, window: Window) -> Objects:
        return (image[0] > 0) * int(window.box.left == 0)

    image = np.zeros((32, 48), np.uint8)
    image[5:10, 20:28] = 1
    np.testing.assert_array_equal(result(graph, "windowed_first", image), image)


def test_objects_are_found_between_blocks_of_no_data(graph):
    image = np.full((40, 2300), np.nan, np.float32)
    image[:, 1030:1060] = image[:, 2290:] = 0
    image[5:9, 1032:1050] = image[20:24, 2293:2297] = 1
    found = result(graph, "windowed_components, with: {side: 64, overlap: 16}", image)
    assert found[6, 1040] != found[21, 2295]
    np.testing.assert_array_equal(found > 0, image == 1)


def test_a_node_for_pictures_gets_each_plane_of_a_volume(graph):
    nodes = """
        deep: {use: windowed_centre, in: image, with: {side: [2, 32, 32], overlap: 0}}
        places: {use: windowed_places, in: deep}
    """
    pipeline = flowtex.load(graph(nodes))
    found = pipeline.run(np.zeros((3, 32, 56), np.float32), **VOXELS)["out"].values
    np.testing.assert_allclose(found[:, 0, 24:32], [np.arange(1.5, 24, 3)] * 3, rtol=1e-6)


def test_the_seam_checks_pass_a_node_with_windows(graph, image):
    check_node(windowed_centre, side=16, overlap=4)
    entry = "out: {use: windowed_components, in: image, with: {side: 32, overlap: 8}}"
    flowtex.load(graph(entry)).verify(image)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("windowed_centre, with: {side: 16, overlap: 9}", "too small for an overlap of 9"),
        ("windowed_centre, with: {side: 0, overlap: 0}", "too small"),
        ("windowed_centre, with: {side: 100000, overlap: 0}", "at most"),
        ("windowed_components, with: {side: 16, overlap: 0}", "needs an `overlap`"),
    ],
)
def test_impossible_windows_are_refused_with_their_line(graph, entry, message):
    with pytest.raises(flowtex.FlowtexError, match=f"graph.yaml:3.*{message}"):
        flowtex.load(graph(f"out: {{use: {entry}, in: image}}")).check()


@pytest.mark.parametrize("mark", [True, np.uint8(255), 1])
def test_a_mask_is_not_taken_for_one_object(graph, image, mark):
    @node(window=32, overlap=8, sizes={})
    def windowed_mask(image: Channels) -> Objects:
        return (image[0] > np.percentile(image[0], 80)) * mark

    with pytest.raises(flowtex.FlowtexError, match="needs a number"):
        result(graph, "windowed_mask", image)


def test_rewrap_says_what_does_not_fit():
    like = xr.DataArray(np.ones((1, 4, 5)), dims=("channel", "y", "x"))
    with pytest.raises(ValueError, match=r"to an array of shape \(4, 5\)"):
        rewrap(like, like.data[0])
    with pytest.raises(ValueError, match="to a tuple"):
        rewrap(like, ndimage.label(like.data[0]), ("y", "x"))


def test_the_plan_shows_the_windows(graph):
    entry = "out: {use: windowed_centre, in: image, with: {side: 128, overlap: 32}}"
    text = str(flowtex.load(graph(entry)).plan(np.zeros((300, 410), np.float32)))
    assert re.search(r"12 windows of 128 x 128, overlapping by 32 +0 +60%", text), text
    assert not re.search(r"-\d+%", text)
