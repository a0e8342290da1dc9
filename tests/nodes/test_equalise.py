import numpy as np
import pytest
import xarray as xr

from flowtex_nodes.colour.equalise import equalise


def plane(data):
    return xr.DataArray(np.float32(data), dims=("y", "x"))


def eq_8(data):
    return np.sort(data, axis=None).searchsorted(data, side="right") / data.size


@pytest.mark.parametrize(("bits", "gain"), [(8, 1), (8, 1 / 255), (12, 16), (12, 1 / 4095)])
def test_up_to_12_bits_are_equalised_exactly(bits, gain):
    levels = np.random.default_rng(bits).integers(0, 2**bits, (90, 70))
    np.testing.assert_allclose(equalise(plane(levels * gain)), eq_8(levels), atol=1e-7)


@pytest.mark.parametrize("gain", [1e-20, 1, 1e20])
def test_signed_floats_of_any_range(gain):
    data = np.random.default_rng(0).normal(size=(100, 100)) * gain
    np.testing.assert_allclose(equalise(plane(data)), eq_8(data), atol=1e-3)


def test_histograms_of_blocks_add_up_to_the_whole():
    image = plane(np.arange(600).reshape(20, 30) % 97 + 100 * (np.arange(20)[:, None] > 7))
    histogram = equalise.fit.combined((equalise.fit(part) for part in (image[:5], image[5:])), {})
    np.testing.assert_array_equal(equalise(image[3:9, ::2], histogram), equalise(image)[3:9, ::2])


def test_levels_that_the_histogram_lacks_fall_between_its_own():
    histogram = equalise.fit(plane([[1, 2, 2, 4]]))
    unseen = plane([[-np.inf, 0.5, 1.5, 3, 9, np.inf]])
    assert equalise(unseen, histogram).data.tolist() == [[0, 0, 0.25, 0.75, 1, 1]]


def test_a_constant_image_is_all_ones():
    assert (equalise(plane(np.zeros((3, 3)))) == 1).all()
