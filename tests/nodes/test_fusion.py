import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex import FlowtexError
from flowtex_nodes.chromartex.fusion import fuse, lower_resolution


@pytest.fixture
def planes():
    data = np.random.default_rng(0).standard_normal((3, 2, 19, 23), np.float32)
    return xr.DataArray(data, {"phase": ["even", "odd"]}, ("channel", "phase", "y", "x"))


def test_fuse_is_a_weighted_sum_and_by_default_a_mean(planes):
    xr.testing.assert_allclose(fuse(planes, dim="phase"), planes.mean("phase"))
    rectified = fuse(planes, weights=(2, 0, 0.5), rectify=True)
    xr.testing.assert_allclose(rectified, 2 * abs(planes[0]) + 0.5 * abs(planes[2]))


def test_fuse_wants_a_weight_for_each_plane(planes):
    with pytest.raises(FlowtexError, match="2 weights for 3 planes along 'channel'"):
        fuse(planes, weights=(1, 1))


@pytest.mark.parametrize(("resolution", "variance"), [(1, 0), (8, 21), (16, 85), (32, 341)])
def test_resolutions_blur_by_the_papers_sigmas(planes, resolution, variance):
    expected = ndimage.gaussian_filter(planes.data, variance**0.5, axes=(2, 3))
    np.testing.assert_allclose(lower_resolution(planes, resolution=resolution), expected, atol=1e-5)
