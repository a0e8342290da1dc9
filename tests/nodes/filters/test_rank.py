import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import ndimage
from skimage import morphology as reference

from flowtex_nodes.filters.rank import median, morphology

TWINS = {
    "erode": reference.erosion,
    "dilate": reference.dilation,
    "open": reference.opening,
    "close": reference.closing,
}


@pytest.mark.parametrize("op", TWINS)
@pytest.mark.parametrize("shape", ["disc", "square"])
@pytest.mark.parametrize(("radius", "dtype"), [(0, "f4"), (1, "u2"), (2, "f4"), (5, "u2")])
def test_morphology_matches_scikit_image(op, shape, radius, dtype):
    data = (np.random.default_rng(radius).random((2, 23, 31)) * 1000).astype(dtype)
    footprint = reference.disk(radius) if shape == "disc" else np.ones((2 * radius + 1,) * 2)
    image = xr.DataArray(data, dims=("channel", "y", "x"))
    found = morphology(image, op=op, radius=radius, shape=shape)
    assert found.dtype == dtype
    assert_array_equal(found, [TWINS[op](plane, footprint) for plane in data])


@pytest.mark.parametrize("shape", ["disc", "square"])
@pytest.mark.parametrize(("radius", "dtype"), [(0, "f4"), (1, "u2"), (2, "f4"), (6, "u1")])
def test_median_matches_scipy(shape, radius, dtype):
    data = (np.random.default_rng(radius).random((2, 70, 300)) * 20).astype(dtype)
    footprint = reference.disk(radius) if shape == "disc" else np.ones((2 * radius + 1,) * 2)
    found = median(xr.DataArray(data, dims=("channel", "y", "x")), radius=radius, shape=shape)
    assert found.dtype == dtype
    assert_array_equal(found, ndimage.median_filter(data, footprint=footprint, axes=(1, 2)))
