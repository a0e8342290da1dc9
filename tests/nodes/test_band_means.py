import numpy as np
import xarray as xr

from flowtex_nodes.colour.band_means import band_means


def test_neighbouring_bands_are_averaged_and_few_pass_unchanged():
    pixels = np.random.default_rng(0).random((7, 4, 5), np.float32)
    image = xr.DataArray(pixels, dims=("channel", "y", "x"))
    found = band_means(image, most=3)
    expected = [pixels[:3].mean(0), pixels[3:5].mean(0), pixels[5:].mean(0)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert found["channel"].values.tolist() == ["bands 1 to 3", "bands 4 to 5", "bands 6 to 7"]
    assert band_means(image, most=7).equals(image)
