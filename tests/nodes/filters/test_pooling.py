import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex_nodes.filters.pooling import log_energy


@pytest.mark.parametrize("sigma", [0, 2])
def test_matches_scipy_and_leaves_its_input_alone(sigma):
    data = np.random.default_rng(0).random((19, 23), np.float32)
    energy = xr.DataArray(data.copy(), dims=("y", "x"))
    expected = np.log(0.01 + ndimage.gaussian_filter(data, sigma, truncate=2.5))
    np.testing.assert_allclose(log_energy(energy, sigma=sigma, floor=0.01), expected, atol=1e-5)
    np.testing.assert_array_equal(energy, data)


def test_stays_finite_at_zero_and_below():
    energy = xr.DataArray(np.float32([[0, -5]]), dims=("y", "x"))
    np.testing.assert_allclose(log_energy(energy, sigma=0, floor=2), np.log([[2, 7]]), rtol=1e-6)
