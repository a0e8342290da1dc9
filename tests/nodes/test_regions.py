"""Regions, votes and merging. Tiny blocks stand in for the engine's, so most regions cross some."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex import Box, Window
from flowtex_nodes.label_maps.regions import connected_regions, region_area
from flowtex_nodes.label_maps.segments import merge_blobs, vote


def plane(data):
    return xr.DataArray(np.asarray(data), dims=("y", "x"))


def by_blocks(node, labels, valid, side, neighbours, step=1):
    whole = Box.of(labels.shape)

    def on(function, box, *more):
        ports = plane(labels[box.slices]), plane(valid[box.slices])
        return function(*ports, *more, neighbours=neighbours, window=Window(box, step, whole))

    partials = (on(node.fit.function, b) for b in whole.tiles(side) if valid[b.slices].any())
    borders = node.fit.combined(partials, {"neighbours": neighbours})
    result = np.zeros(whole.shape)
    for box in whole.tiles(side):
        result[box.slices] = on(node.function, box, borders)
    return result.astype(int)


def plain_regions(labels, neighbours):
    structure = ndimage.generate_binary_structure(2, neighbours // 4)
    regions = np.zeros(labels.shape, int)
    for label in np.setdiff1d(labels, [0]):
        own = ndimage.label(labels == label, structure)[0]
        regions += np.where(own > 0, own + regions.max(), 0)
    return regions


@pytest.mark.parametrize("neighbours", [4, 8])
@pytest.mark.parametrize("seed", range(10))
def test_regions_are_whole_across_blocks(seed, neighbours):
    random = np.random.default_rng(seed)
    shape, side = random.integers(1, 30, 2), int(random.integers(3, 9))
    labels = random.choice(np.uint16([0, 1, 900]), shape, p=[0.1, 0.55, 0.35])
    valid = random.random(shape) > 0.05
    for box in Box.of(shape).tiles(side):
        valid[box.slices] &= random.random() > 0.15
    valid[side : side * (1 + seed % 2)] = False
    valid[0, 0] = True
    expected = plain_regions(labels * valid, neighbours)

    regions = by_blocks(connected_regions, labels, valid, side, neighbours)
    assert np.setdiff1d(regions, [0]).tolist() == list(range(1, expected.max() + 1))
    assert len(set(zip(regions.flat, expected.flat, strict=True))) == len(np.unique(expected))
    np.testing.assert_array_equal(regions == 0, expected == 0)

    area = np.bincount(expected.ravel())[expected] * (expected > 0)
    np.testing.assert_array_equal(
        by_blocks(region_area, labels, valid, side, neighbours, step=2), 4 * area
    )


def test_a_diagonal_through_the_corners_of_blocks():
    for diagonal in (np.eye(8, dtype=np.uint8), np.eye(8, dtype=np.uint8)[::-1]):
        valid = np.ones((8, 8), bool)
        assert by_blocks(connected_regions, diagonal, valid, 4, 8).max() == 1
        assert by_blocks(connected_regions, diagonal, valid, 4, 4).max() == 8


def test_no_labels_make_no_regions():
    assert not connected_regions(plane(np.zeros((3, 3), np.uint8))).any()


def test_only_the_pieces_beside_another_block_are_remembered():
    chequers = plane(np.indices((100, 100), np.uint8).sum(0) % 2 + 1)
    assert connected_regions(chequers).max() == 100**2
    window = Window(Box(0, 0, 100, 100), 1, Box(0, 0, 200, 200))
    assert (
        connected_regions.fit.function(chequers, chequers > 0, window=window).sizes["shared"] == 199
    )


def scores_of(*planes):
    return xr.DataArray(np.float32(planes), {"class": [4, 9]}, ("class", "y", "x"))


def test_a_segment_takes_the_largest_sum_and_not_the_most_pixels():
    first = np.array([[0.6, 0.6, 0.9, 0.0, 1.0]])
    verdict = vote(plane(np.uint32([[7, 7, 2**31, 7, 0]])), scores=scores_of(first, 1 - first))
    assert verdict.labels.data.tolist() == [[9, 9, 4, 9, 0]]
    np.testing.assert_allclose(verdict.confidence, [[0.6, 0.6, 0.9, 0.6, 0]], rtol=1e-6)


def test_a_segment_votes_once_over_all_blocks():
    random = np.random.default_rng(0)
    segments = plane(random.integers(1, 60, (12, 12), np.uint16))
    scores = scores_of(*random.random((2, 12, 12)))
    partials = (vote.fit(segments[rows], scores[:, rows]) for rows in np.s_[:1, 1:7, 7:])
    tally = vote.fit.combined(partials, {})
    sums = np.array([np.bincount(segments.data.ravel(), s.ravel()) for s in scores.data])
    expected = np.array([4, 9])[sums.argmax(0)][segments.data]
    np.testing.assert_array_equal(vote(segments[5:6, :4], tally).labels, expected[5:6, :4])
    np.testing.assert_array_equal(vote(segments, tally).labels, expected)


def merged(labels, size, valid=None):
    labels = plane(np.uint16(labels))
    area = region_area(labels) if valid is None else region_area(labels, plane(valid))
    return merge_blobs(labels, area, size=size).data


def test_blobs_under_the_size_merge_and_others_stay():
    labels = np.ones((30, 30))
    labels[2:7, 2:7] = 2
    expected = labels.copy()
    labels[12:16, 12:18], labels[13, 13], labels[-4:, -4:] = 2, 3, 3
    np.testing.assert_array_equal(merged(labels, 5), expected)
    np.testing.assert_array_equal(merged(labels, 0), labels)


def test_a_sliver_is_shared_between_its_neighbours():
    labels = np.tile(np.repeat([1, 2, 3], [10, 4, 10]), (8, 1))
    np.testing.assert_array_equal(merged(labels, 6), np.tile(np.repeat([1, 3], 12), (8, 1)))


def test_nothing_grows_into_or_across_a_gap():
    labels = np.tile(np.repeat([1, 0, 2], [20, 1, 2]), (6, 1))
    np.testing.assert_array_equal(merged(labels, 5), labels)
    valid = labels > 0
    np.testing.assert_array_equal(merged(labels.clip(1), 5, valid)[valid], labels[valid])


@pytest.mark.parametrize("seed", range(4))
def test_merging_looks_no_further_than_its_halo(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(5, 60, 60)), (0, 2, 2))
    labels = plane(np.uint16(noise.argmax(0) + 1))
    area = region_area(labels)
    whole = merge_blobs(labels, area, size=9)
    part = merge_blobs(labels[11:50, 7:44], area[11:50, 7:44], size=9)
    assert (whole != labels).any()
    np.testing.assert_array_equal(part[9:-9, 9:-9], whole[20:41, 16:35])
