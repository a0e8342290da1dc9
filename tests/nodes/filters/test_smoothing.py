import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from flowtex_nodes.filters.pyramid import pyramid
from flowtex_nodes.filters.smoothing import gaussian


def plane(data):
    return xr.DataArray(np.float32(data), dims=("y", "x"))


@pytest.mark.parametrize("sigma", [0.1, 0.3, 1, 2.7, 30])
@pytest.mark.parametrize("shape", [(1, 1), (37, 90)])
def test_gaussian_matches_scipy(sigma, shape):
    data = np.random.default_rng(0).random((2, *shape), np.float32)
    image = xr.DataArray(data, {"channel": ["a", "b"]}, ("channel", "y", "x"))
    expected = image.copy(data=ndimage.gaussian_filter(data, sigma, axes=(1, 2)))
    xr.testing.assert_allclose(gaussian(image, sigma=sigma), expected, atol=1e-6)


@pytest.mark.parametrize("coarsen", [False, True])
def test_sigma_zero_changes_nothing(coarsen):
    image = plane(np.random.default_rng(0).random((5, 6)))
    assert_array_equal(gaussian(image, sigma=0, coarsen=coarsen), image)


@pytest.mark.parametrize(
    ("params", "step"),
    [
        ({"sigma": 1.9}, 1),
        ({"sigma": 2}, 2),
        ({"sigma": 7.9}, 4),
        ({"sigma": 8, "spacing": 0.5}, 4),
        ({"sigma": 20, "max_step": 8}, 8),
    ],
)
def test_a_coarse_blur_is_the_blur_at_the_cells_centres(params, step):
    # Whole half periods are their own mirror image, so the blur has a closed form everywhere.
    frequency = 3 * np.pi / 64
    blurred = gaussian(
        plane([np.cos(frequency * (np.arange(64) + 0.5))] * 9), coarsen=True, **params
    )
    centres = (np.arange(64 // step) + 0.5) * step
    expected = np.cos(frequency * centres) * np.exp(-0.5 * (frequency * params["sigma"]) ** 2)
    assert blurred.shape == (-(-9 // step), 64 // step)
    assert_allclose(blurred[0], expected, atol=2e-4)


@pytest.mark.parametrize("spacing", [0.5, 1, 2])
def test_a_coarse_edge_is_within_the_stated_error(spacing):
    for edge in range(60, 76):
        image = plane([np.arange(128) >= edge])
        coarse = gaussian(image, sigma=8, coarsen=True, spacing=spacing).data[0]
        centres = (np.arange(len(coarse)) + 0.5) * 8 * spacing - 0.5
        error = np.interp(np.arange(128), centres, coarse) - gaussian(image, sigma=8).data[0]
        assert abs(error).max() <= 0.031 * spacing**2


def test_pyramid_keeps_its_wavelength_and_drops_what_would_alias():
    def amplitude(wavelength):
        image = plane([np.cos(2 * np.pi / wavelength * (np.arange(240) + 0.5))] * 8)
        level = pyramid(image, wavelengths=(16,), cells=4)
        assert level.shape == (1, 2, 60)
        return level.data[0, 0]

    assert_allclose(amplitude(16), np.cos(np.pi / 2 * (np.arange(60) + 0.5)), atol=0.015)
    # On this grid a wavelength of 16 / 3 would pass for 16.
    assert abs(amplitude(16 / 3)).max() < 0.015


def test_pyramid_leaves_a_fine_scale_alone():
    image = plane(np.random.default_rng(0).random((5, 6)))
    assert_array_equal(pyramid(image, wavelengths=(7.9,), cells=4).sel(scale=7.9), image)
