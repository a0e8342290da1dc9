import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex_nodes.filters.contrast import local_contrast, local_spread
from flowtex_nodes.filters.derivatives import derivatives, edge_moments, edge_structure


def plane(data):
    return xr.DataArray(np.float32(data), dims=("y", "x"))


def obvious(data, sigma):
    """The slopes across and down, and the Hessian's eigenvalues from LAPACK."""
    first, second = [-0.5, 0, 0.5], [1, -2, 1]
    down, across = (ndimage.correlate1d(data, first, axis) for axis in (0, 1))
    yy, xx = (ndimage.correlate1d(data, second, axis) for axis in (0, 1))
    xy = ndimage.correlate1d(down, first, 1)
    lower, upper = np.linalg.eigvalsh(np.moveaxis([[xx, xy], [xy, yy]], (0, 1), (2, 3))).T
    return across * sigma, down * sigma, upper.T * sigma**2, lower.T * sigma**2


@pytest.mark.parametrize("shape", [(1, 1), (7, 90), (34, 21)])
def test_derivatives_match_numpy(shape):
    data = np.random.default_rng(0).normal(size=shape)
    across, down, upper, lower = obvious(data, 1.5)
    expected = [np.hypot(across, down), upper, lower]
    np.testing.assert_allclose(derivatives(plane(data), sigma=1.5), expected, atol=1e-5)


@pytest.mark.parametrize("step", [1, 2])
def test_moments_are_block_means(step):
    data = np.random.default_rng(0).normal(size=(20, 46))
    across, down, upper, lower = obvious(data, 2)
    edges = [np.hypot(across, down), upper.clip(0), (-lower).clip(0)]
    expected = np.array([*edges, across**2, down**2, across * down])
    expected = expected.reshape(6, 20 // step, step, 46 // step, step).mean((2, 4))
    np.testing.assert_allclose(edge_moments(plane(data), sigma=2, step=step), expected, atol=1e-4)


@pytest.mark.parametrize("angle", [0, 0.5, 2.0])
def test_stripes_are_coherent_in_any_direction_and_noise_is_not(angle):
    def coherence(data):
        moments = edge_moments(plane(data))[:, 2:-2, 2:-2].mean(("y", "x"), keepdims=True)
        return edge_structure(moments).sel(structure="coherence").item()

    y, x = np.mgrid[:80, :80]
    assert coherence(np.sin(0.6 * (x * np.cos(angle) + y * np.sin(angle)))) > 0.99
    assert coherence(np.random.default_rng(0).normal(size=(80, 80))) < 0.1


def test_local_spread_matches_scipy():
    data = np.random.default_rng(0).normal(size=(40, 50)) * np.linspace(0.1, 3, 50) + 2
    mean, square = (ndimage.gaussian_filter(each, 4, truncate=2) for each in (data, data**2))
    expected = np.sqrt(square - mean**2) + 0.01
    np.testing.assert_allclose(local_spread(plane(data), sigma=4), expected, atol=1e-4)


def test_local_contrast_ignores_exposure():
    data, mean, spread = np.random.default_rng(0).uniform(0.1, 2, (3, 9, 30))
    z = 2 * (data - mean) / spread
    for gain, offset in [(1, 0), (40, -7)]:
        planes = (data * gain + offset, spread * gain, mean * gain + offset)
        found = local_contrast(*map(plane, planes), gain=2)
        np.testing.assert_allclose(found, z / np.sqrt(1 + abs(z)), atol=1e-4)
