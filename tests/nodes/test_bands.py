import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from flowtex import FlowtexError
from flowtex_nodes.bands import band_index, bands


@pytest.fixture
def image():
    values = np.random.default_rng(0).random((4, 5, 6), np.float32) + 0.1
    values[:, 0, 0] = 0
    return xr.DataArray(values, {"channel": ["red", "green", "blue", "nir"]}, ("channel", "y", "x"))


def test_bands_go_by_name_or_by_number_from_one(image):
    xr.testing.assert_identical(bands(image, keep=("nir", 1, "2")), image[[3, 0, 1]])
    xr.testing.assert_identical(bands(image, keep=(4,)), image[3:])


@pytest.mark.parametrize(("band", "way_out"), [("gren", "'green'"), (0, "1 to 4"), (5, "1 to 4")])
def test_an_unknown_band_is_refused(image, band, way_out):
    with pytest.raises(FlowtexError, match=way_out):
        bands(image, keep=(band,))


def test_vegetation_indices(image):
    red, green, blue, nir = image.data
    terms = {"numerator": {"nir": 1, "red": -1}, "denominator": {4: 1, 1: 1}}
    assert_allclose(band_index(image, **terms), (nir - red) / (nir + red).clip(1e-9), atol=1e-6)
    savi = band_index(image, **terms, offset=0.5)
    assert_allclose(savi, (nir - red) / (nir + red + 0.5), atol=1e-6)
    excess_green = band_index(image, numerator={"green": 2, "red": -1, "blue": -1})
    assert_allclose(excess_green, 2 * green - red - blue, atol=1e-6)


def test_an_offset_needs_a_denominator(image):
    with pytest.raises(FlowtexError, match="denominator"):
        band_index(image, offset=1)
