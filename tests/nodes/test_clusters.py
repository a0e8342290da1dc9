import numpy as np
import pytest
import xarray as xr

from flowtex.scores import Confusion
from flowtex_nodes.learners.clusters import cluster, merge_sequence


def labels_of(points, slope=None, **params):
    features = xr.DataArray(np.float32(points.T[:, None]), dims=("feature", "y", "x"))
    if slope is not None:
        params["slope"] = xr.DataArray(np.float32(slope[None]), dims=("y", "x"))
    return cluster(features, **params).idxmax("class").data[0].astype(int)


def agreement(found, truth):
    return Confusion.of(found, truth).matched().accuracy


@pytest.mark.parametrize("count", [2, 3, 6, 9])
def test_finds_how_many_blobs_there_are_and_numbers_them_by_size(count):
    random = np.random.default_rng(count)
    truth = np.repeat(np.arange(count), np.linspace(500, 200, count, dtype=int))
    points = 4 * np.eye(12)[truth] + random.normal(scale=0.4, size=(len(truth), 12))
    np.testing.assert_array_equal(labels_of(points), truth + 1)


def test_keeps_a_wide_class_whole_and_two_close_ones_apart():
    truth = np.repeat([1, 2, 3], 600)
    means, spreads = (
        np.array([[0, 0], [6, 0], [6, 1.2]]),
        np.array([[1, 1], [0.1, 0.1], [0.1, 0.1]]),
    )
    points = np.random.default_rng(0).normal(means[truth - 1], spreads[truth - 1])
    points = np.pad(points, [(0, 0), (0, 1)])
    points[:, 2] = np.random.default_rng(1).normal(size=1800) * spreads[truth - 1, 0]
    assert agreement(labels_of(points, classes=3), truth) > 0.95


def test_samples_on_a_steep_slope_make_no_class():
    truth = np.repeat([1, 2, 3], [500, 400, 300])
    points = 3 * np.eye(3)[truth - 1] + np.random.default_rng(0).normal(0, 0.2, (1200, 3))
    assert labels_of(points).max() == 3
    assert labels_of(points, slope=np.where(truth == 3, 5, 1)).max() == 2


def test_a_large_blank_background_does_not_make_the_textures_borders():
    truth = np.repeat([1, 2, 3], [1500, 300, 200])
    noise = np.random.default_rng(0).normal(0, 0.2, (2000, 3))
    points = 3 * np.eye(3)[truth - 1] + noise * (truth > 1)[:, None]
    np.testing.assert_array_equal(labels_of(points, slope=truth > 1), truth)


def test_merge_costs_match_the_formula_worked_from_the_points():
    random = np.random.default_rng(0)
    pieces = random.integers(6, size=300)
    points = random.normal(size=(300, 3)) + 3 * random.normal(size=(6, 3))[pieces]
    groupings, costs = merge_sequence(points, pieces)

    def within(rows, groups):
        return np.cov((rows - [rows[groups == g].mean(0) for g in groups]).T, bias=True)

    prior = 0.3 * within(points, pieces) + 0.01 * np.eye(3)
    assert [len(set(each)) for each in groupings] == [1, 2, 3, 4, 5, 6]
    for after, before, cost in zip(groupings, groupings[1:], costs, strict=False):
        pair = after == after[after != before][0]
        a, b = (points[before == g] for g in np.unique(before[pair]))
        gap = a.mean(0) - b.mean(0)
        distance = gap @ np.linalg.inv(within(points[pair], before[pair]) + prior) @ gap
        assert cost == pytest.approx(distance * len(a) * len(b) / pair.sum() / 300)


@pytest.mark.parametrize("classes", [None, 5])
@pytest.mark.parametrize("size", [1, 50])
def test_constant_features_are_one_class(classes, size):
    assert (labels_of(np.ones((size, 4)), np.zeros(size), classes=classes) == 1).all()


def test_the_count_stays_within_most():
    truth = np.arange(1200) % 6
    points = 4 * np.eye(6)[truth] + np.random.default_rng(0).normal(0, 0.3, (1200, 6))
    assert labels_of(points, most=4).max() <= 4
