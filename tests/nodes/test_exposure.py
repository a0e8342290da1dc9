"""Matching an image's exposure to that of training, and compressing outliers."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex_nodes.colour.exposure import compress_outliers, match_exposure, training_exposure
from flowtex_nodes.filters.edges import gradient_magnitude


def tissue(seed, share=0.4):
    """Rough, dark patches on a smooth and pale ground."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=(120, 120)), 5)
    inside = field < np.quantile(field, share)
    grain = random.normal(0, 0.01 + 0.05 * inside) + random.normal(0, 0.01, (3, 120, 120))
    return np.where(inside, np.c_[[0.4, 0.2, 0.5]][..., None], 0.8) + grain


def ports(pixels):
    image = xr.DataArray(np.float32(pixels), dims=("channel", "y", "x"))
    slope = gradient_magnitude(image)
    return image, slope, slope.copy(data=ndimage.gaussian_filter(slope.data, 3))


def matched(pixels):
    image, slope, grain = ports(pixels)
    known = training_exposure(*ports(tissue(0)))
    return match_exposure(image, match_exposure.fit(image, slope, grain, known)).data


@pytest.mark.parametrize(("gain", "offset"), [(1, -0.25), (1, [0.2, -0.1, 0]), (0.4, 0), (2, 0.3)])
def test_another_exposure_or_stain_is_undone(gain, offset):
    image = tissue(1)
    changed = gain * image + np.reshape(offset, (-1, 1, 1))
    np.testing.assert_allclose(matched(changed), image, atol=0.03)


def test_another_exposure_is_mostly_undone_where_the_shares_differ_too():
    image = tissue(1, share=0.3)
    assert abs(matched(0.6 * image) - image).mean() < abs(0.6 * image - image).mean() / 3


@pytest.mark.parametrize("share", [0, 0.05, 0.4, 0.95])
def test_an_image_with_other_shares_of_the_classes_stays_as_it_is(share):
    image = np.float32(tissue(1, share))
    np.testing.assert_array_equal(matched(image), image)


def test_an_image_that_is_mostly_glass_stays_as_it_is():
    image = np.float32(np.pad(tissue(1), [(0, 0), (0, 0), (0, 480)], constant_values=1.2))
    np.testing.assert_array_equal(matched(image), image)


def test_compressing_keeps_the_range_and_the_order_of_what_lies_beyond_it():
    values = np.float32([[-1e6, -3, 0, 0.25, 1, 1.5, 11, 1e6]])
    (found,) = compress_outliers(xr.DataArray(values, dims=("y", "x"))).data
    np.testing.assert_array_equal(found[2:5], [0, 0.25, 1])
    assert (np.diff(found) > 0).all()
    assert -4 < found[0] < found[-1] < 5
