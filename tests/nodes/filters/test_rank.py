import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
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
def test_median_is_the_middle_of_each_window(shape):
    data = np.random.default_rng(0).random((9, 11), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(data, 2, "symmetric"), (5, 5))
    inside = reference.disk(2) > 0 if shape == "disc" else np.ones((5, 5), bool)
    found = median(xr.DataArray(data, dims=("y", "x")), radius=2, shape=shape)
    assert_array_equal(found, np.median(windows[..., inside], -1))
