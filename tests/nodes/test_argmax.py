import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from flowtex import Box, Window
from flowtex_nodes.label_maps.scores import argmax, favour_classes, softmax


def scores(data, ids):
    return xr.DataArray(np.float32(data), {"class": ids}, ("class", "y", "x"))


def test_labels_are_the_class_ids_and_the_first_of_equals_wins():
    labels, confidence = argmax(scores([[[1, 0, 2]], [[0, -1, 2]], [[3, -2, 0]]], [7, 300, 2]))
    assert labels.dtype == np.uint16
    assert_array_equal(labels, [[2, 7, 7]])
    assert_array_equal(confidence, [[3, 0, 2]])


def test_large_ids_survive():
    assert argmax(scores([[[0]], [[1]]], [1, 70_000])).labels.item() == 70_000


@pytest.mark.parametrize("step", [1, 2, 3, 4, 8])
@pytest.mark.parametrize(("classes", "sigma"), [(1, 0), (3, 2), (20, 0), (20, 1.5)])
def test_coarse_scores_decide_as_if_they_were_all_interpolated(step, classes, sigma):
    noise = np.random.default_rng(step).normal(size=(classes, 14, 19))
    coarse = scores(ndimage.gaussian_filter(noise, sigma, axes=(1, 2)), np.arange(classes) + 1)
    window = Window(Box(-1, -1, 13, 18), step, Box(0, 0, 12, 17))
    labels, confidence = argmax.function(coarse, window=window)
    fine = ndimage.zoom(coarse.data, (1, step, step), order=1, grid_mode=True, mode="nearest")
    fine = fine[:, step:-step, step:-step]
    assert_array_equal(labels, fine.argmax(0) + 1)
    assert_allclose(confidence, fine.max(0), atol=1e-6)


def test_a_favoured_class_has_its_odds_multiplied():
    even = scores(np.zeros((3, 2, 2)), [1, 4, 7])
    shares = softmax(favour_classes(even, factors={4: 3.0, 7: 0.5}))
    assert_allclose(shares.data[:, 0, 0], np.array([1, 3, 0.5]) / 4.5, rtol=1e-4)
