"""The filters for volumes, against SciPy, with voxels that are cubes and that are deeper."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from flowtex_nodes.filters.derivatives import derivatives, derivatives_3d
from flowtex_nodes.filters.rank import median, median_3d, morphology, morphology_3d
from flowtex_nodes.filters.smoothing import gaussian, gaussian_3d

SCIPY = {
    "erode": ndimage.grey_erosion,
    "dilate": ndimage.grey_dilation,
    "open": ndimage.grey_opening,
    "close": ndimage.grey_closing,
}
RADII = [(1, 1, 1), (0.4, 2, 2), (1.5, 3, 3), (2, 2, 2)]


def noise(*shape, dtype="f4"):
    data = (np.random.default_rng(0).random(shape) * 200).astype(dtype)
    return xr.DataArray(data, dims=("channel", "z", "y", "x")[-len(shape) :])


def footprint(radii, shape):
    offsets = np.indices([2 * int(radius) + 1 for radius in radii]).T - np.int64(radii)
    return (np.linalg.norm(offsets / radii, axis=-1).T <= 1 + 1e-9) | (shape == "cube")


@pytest.mark.parametrize("sigma", [(2, 2, 2), (0.6, 3, 3), (0.1, 1, 1), (5, 1, 1)])
def test_gaussian(sigma):
    image = noise(2, 13, 21, 37)
    expected = ndimage.gaussian_filter(image.data, (0, *sigma))
    assert_allclose(gaussian_3d(image, sigma=sigma), expected, atol=1e-3)


def test_a_coarsened_gaussian_is_sampled_at_the_centres_of_its_cells():
    ramp = xr.DataArray(np.float32(np.tensordot([100, 1, 3], np.indices((40, 64, 64)), 1)))
    ramp = ramp.rename(dict(zip(ramp.dims, "zyx", strict=True)))
    found = gaussian_3d(ramp, sigma=(2, 4, 4), coarsen=True)
    expected = ramp.coarsen(z=2, y=4, x=4).mean()
    assert found.shape == (20, 16, 16)
    assert_allclose(found[4:-4, 4:-4, 4:-4], expected[4:-4, 4:-4, 4:-4], rtol=1e-5)


@pytest.mark.parametrize("sigma", [(1, 1, 1), (0.5, 3, 3)])
@pytest.mark.parametrize("kind", ["noise", "sheet", "tube", "blob", "flat"])
def test_derivatives(kind, sigma):
    image = noise(9, 14, 37)
    if kind != "noise":  # Eigenvalues that coincide are the hard case.
        weights = np.arange(3) < ["flat", "sheet", "tube", "blob"].index(kind)
        image.data = np.float32(np.tensordot(weights, (np.indices(image.shape) - 4) ** 2, 1))

    def along(data, axis, taps):
        return ndimage.correlate1d(np.float64(data), taps, axis)

    slopes = [along(image, axis, [-0.5, 0, 0.5]) for axis in range(3)]
    hessian = [
        [
            along(image, a, [1, -2, 1]) if a == b else along(slopes[a], b, [-0.5, 0, 0.5])
            for a in range(3)
        ]
        for b in range(3)
    ]
    hessian = np.moveaxis(hessian, (0, 1), (-2, -1)) * np.outer(sigma, sigma)
    slope = np.linalg.norm(np.stack(slopes, -1) * sigma, axis=-1)
    expected = [slope, *np.moveaxis(np.linalg.eigvalsh(hessian), -1, 0)[::-1]]
    assert_allclose(derivatives_3d(image, sigma=sigma), expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("op", SCIPY)
@pytest.mark.parametrize("shape", ["ball", "cube"])
@pytest.mark.parametrize("radii", RADII)
def test_morphology(op, shape, radii):
    image = noise(2, 9, 14, 17, dtype="u2")
    expected = SCIPY[op](image.data, footprint=footprint(radii, shape)[None])
    assert_array_equal(morphology_3d(image, op=op, radius=radii, shape=shape), expected)


@pytest.mark.parametrize("shape", ["ball", "cube"])
@pytest.mark.parametrize("radii", [*RADII, (4, 4, 4)])
def test_median(shape, radii):
    image = noise(2, 9, 14, 17)
    expected = ndimage.median_filter(image.data, footprint=footprint(radii, shape)[None])
    assert_array_equal(median_3d(image, radius=radii, shape=shape), expected)


def test_on_a_picture_they_are_the_filters_for_pictures():
    image = noise(30, 41)
    assert_array_equal(gaussian_3d(image, sigma=2), gaussian(image, sigma=2))
    assert_array_equal(median_3d(image, radius=2), median(image, radius=2))
    assert_array_equal(morphology_3d(image, radius=2), morphology(image, radius=2))
    slope, upper, lower = derivatives(image, sigma=2).data
    expected = [slope, *np.sort([upper, lower, 0 * upper], axis=0)[::-1]]
    assert_allclose(derivatives_3d(image, sigma=2), expected, rtol=1e-5, atol=1e-3)
