import numpy as np
import pytest
import xarray as xr

from flowtex_nodes.colour.opponents import band_opponents


def bands(count):
    data = np.random.default_rng(count).random((count, 5, 7), np.float32)
    return xr.DataArray(data, {"channel": [f"b{n}" for n in range(count)]}, ("channel", "y", "x"))


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_brightness_then_each_band_against_those_before(count):
    image = bands(count)
    expected = [
        image.data.mean(0),
        *(image.data[n] - image.data[:n].mean(0) for n in range(1, count)),
    ]
    found = band_opponents(image)
    np.testing.assert_allclose(found.channels, expected, atol=1e-6)
    np.testing.assert_array_equal(found.brightness, found.channels.sel(channel="brightness"))


def test_grey_stored_as_rgb_has_no_colour():
    grey = bands(3).copy(data=bands(1).data.repeat(3, axis=0))
    assert not band_opponents(grey).channels[1:].any()
