import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex import FlowtexError
from flowtex_nodes.filters.spots import spot_energy


@pytest.mark.parametrize(("centre", "step"), [(0, 1), (0, 4), (1, 2)])
def test_matches_scipy(centre, step):
    data = np.random.default_rng(0).random((2, 24, 36), np.float32)
    image = xr.DataArray(data, dims=("channel", "y", "x"))
    found = spot_energy(image, surrounds=(1.5, 3), centre=centre, step=step)

    def blurred(sigma):
        return ndimage.gaussian_filter(data, sigma, truncate=3, axes=(1, 2))

    def cells(planes):
        return planes.reshape(2, 24 // step, step, 36 // step, step).mean((2, 4))

    for surround in (1.5, 3):
        d = blurred(centre) - blurred(surround)
        expected = [cells(abs(d)), cells(d.clip(0) ** 2) ** 0.5, cells(d.clip(max=0) ** 2) ** 0.5]
        np.testing.assert_allclose(found.sel(scale=surround), np.stack(expected, 1), atol=1e-5)


def test_tells_bright_dots_from_dark_ones():
    dots = xr.DataArray(np.zeros((32, 32), np.float32), dims=("y", "x"))
    dots[4::8, 4::8] = 1
    on_black, on_white = (spot_energy(each, step=8).mean(["y", "x"]) for each in (dots, 1 - dots))
    assert (on_black.sel(polarity="bright") > 3 * on_black.sel(polarity="dark")).all()
    np.testing.assert_allclose(on_white, on_black[:, [0, 2, 1]], atol=1e-5)


def test_refuses_a_centre_as_wide_as_the_surround():
    with pytest.raises(FlowtexError, match="smaller than the surround"):
        spot_energy(xr.DataArray(np.zeros((8, 8), np.float32), dims=("y", "x")), centre=2)
