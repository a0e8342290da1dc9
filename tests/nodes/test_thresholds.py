import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from skimage import data, filters

from flowtex import FlowtexError
from flowtex_nodes.label_maps.thresholds import otsu, threshold


def plane(values):
    return xr.DataArray(np.float32(values), dims=("y", "x"))


def test_labels_count_the_levels_below():
    image = plane([[0, 0.5, 0.6, 2]])
    assert_array_equal(threshold(image), [[1, 1, 2, 2]])
    assert_array_equal(threshold(image.expand_dims("channel"), level=(1, 0.1)), [[1, 2, 2, 3]])


@pytest.mark.parametrize("cut", [threshold, otsu])
def test_several_planes_are_refused_with_the_way_out(cut):
    with pytest.raises(FlowtexError, match=r"3 along 'channel'.*luminance"):
        cut(plane([[1]]).expand_dims(channel=3))


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1, 60_000), (257, 0), (1e-9, 0), (0.1, -20)])
def test_otsu_matches_scikit_image_in_any_range(gain, offset):
    coins = data.coins()
    expected = 1 + (coins > filters.threshold_otsu(coins))
    assert_array_equal(otsu(plane(coins * float(gain) + offset)), expected)


def test_otsu_is_the_same_however_the_image_is_cut():
    values = np.random.default_rng(0).normal(size=(4, 9, 50)) * [[[0]], [[1e-3]], [[1]], [[30]]]
    partials = (otsu.fit.function(plane(block).stack(sample=("y", "x"))) for block in values)
    xr.testing.assert_identical(otsu.fit.combined(partials, {}), otsu.fit(plane(np.vstack(values))))


@pytest.mark.parametrize("value", [0, 0.3, -5, 1e30])
def test_a_constant_image_is_one_class(value):
    assert_array_equal(otsu(plane(np.full((3, 3), value))), 1)
