import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from flowtex import FlowtexError
from flowtex_nodes.learners.scaling import rescale, softmax_scale, standardise
from flowtex_nodes.planes.stacking import stack


@pytest.fixture
def energy():
    values = np.random.default_rng(0).random((2, 3, 20, 30)) * np.arange(1, 7).reshape(2, 3, 1, 1)
    return xr.DataArray(np.float32(values + 5), dims=("channel", "orientation", "y", "x"))


def test_each_plane_is_scaled_by_its_own_moments(energy):
    z = stats.zscore(energy.data.astype(float), axis=(2, 3))
    assert_allclose(standardise(energy), z, atol=1e-5)
    assert_allclose(standardise(energy[0, 0]), z[0, 0], atol=1e-5)
    assert_allclose(softmax_scale(energy), special.expit(z), atol=1e-5)


@pytest.mark.parametrize(("scaler", "factor"), [(standardise, 3), (softmax_scale, 3), (rescale, 1)])
def test_the_weights_of_a_stack(energy, scaler, factor):
    scaled = scaler(stack(a=energy[0, 0], b=energy[0, 0], weights={"b": 3}))
    assert_allclose(scaled[1], factor * scaled[0], atol=2e-5)
    assert list(scaled.weight) == [1, 3]


@pytest.mark.parametrize(("scaler", "flat"), [(standardise, 0), (softmax_scale, 0.5), (rescale, 0)])
@pytest.mark.parametrize("level", [0, 0.5, 1e4])
def test_rounding_noise_is_not_blown_up(scaler, flat, level):
    noise = np.random.default_rng(0).random((9, 9)) * 1e-7 * max(level, 0.5)
    assert_array_equal(scaler(xr.DataArray(np.float32(level + noise), dims=("y", "x"))), flat)


def test_orientations_share_a_range_before_and_after_stacking(energy):
    low, high = (end(("orientation", "y", "x")) for end in (energy.min, energy.max))
    expected = ((energy - low) / (high - low)).data
    assert_allclose(rescale(energy), expected, atol=1e-6)
    assert_allclose(rescale(stack(energy=energy)), expected.reshape(6, 20, 30), atol=1e-6)
    assert_allclose(rescale(energy, shared=()).max(("y", "x")), 1, atol=1e-6)


def test_rescale_clips_beyond_its_percentiles(energy):
    scaled = rescale(energy[0, 0], percentile=90)
    assert [(scaled == end).mean() for end in (0, 1)] == pytest.approx([0.1, 0.1], abs=0.01)


def test_a_misspelt_shared_dim_names_the_nearest(energy):
    with pytest.raises(FlowtexError, match="Did you mean 'channel'"):
        rescale(energy, shared=("chanel",))
