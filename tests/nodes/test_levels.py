import numpy as np
import pytest
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from flowtex_nodes.colour.levels import stretch_bands
from flowtex_nodes.filters.outliers import mend_hot_pixels


def planes(data):
    return xr.DataArray(np.float32(data), dims=("channel", "y", "x"))


def test_a_bands_unit_and_offset_do_not_matter():
    data = np.random.default_rng(0).random((3, 40, 50))
    other = data * np.reshape([1e-4, 850, 1], (3, 1, 1)) + np.reshape([0, 3000, -273], (3, 1, 1))
    np.testing.assert_allclose(stretch_bands(planes(other)), stretch_bands(planes(data)), atol=1e-4)


def test_a_band_that_varies_little_can_be_kept_small_in_any_unit():
    plateau = np.linspace(750, 850, 400).reshape(1, 20, 20)
    for unit in (1, 1e-3):
        found = stretch_bands(planes(plateau * unit), percentile=100, least_span=0.5)
        np.testing.assert_allclose(found, (plateau - 750) / 425, atol=1e-5)


def test_empty_and_nearly_empty_bands_keep_a_scale():
    data = np.zeros((3, 50, 50))
    data[1], data[2, 0, :3] = 7, 900
    found = stretch_bands(planes(data))
    assert not found[:2].any()
    assert found[2].max() == 1


@pytest.mark.parametrize("seed", range(3))
def test_mending_agrees_with_sorting_the_neighbours(seed):
    data = np.float32(np.random.default_rng(seed).standard_cauchy((2, 31, 45)))
    windows = sliding_window_view(np.pad(data, [(0, 0), (1, 1), (1, 1)], "edge"), (3, 3), (1, 2))
    around = np.sort(np.delete(windows.reshape(*data.shape, 9), 4, -1))
    low, high = around[..., 1], around[..., -2]
    slack = np.maximum(0.25, 3 * (high - low))
    lone = (data > high + slack) | (data < low - slack)
    assert lone.any()
    expected = np.where(lone, (low + high) / 2, data)
    np.testing.assert_array_equal(mend_hot_pixels(planes(data)), expected)


def test_thin_lines_and_small_spots_stay_and_hot_pixels_go():
    y, x = np.mgrid[:40, :40]
    clean = 5 * np.exp(-((y - 30) ** 2 + (x - 8) ** 2) / (2 * 0.8**2)) + (y == x)
    hot = clean.copy()
    hot[5, 20] = hot[9, 30] = hot[9, 31] = 20
    found = mend_hot_pixels(planes([hot]))[0]
    np.testing.assert_allclose(found[1:-1, 1:-1], clean[1:-1, 1:-1], atol=1e-6)
