import numpy as np
import pytest
import xarray as xr

from flowtex import FlowtexError
from flowtex_nodes.filters.gabor import gabor
from flowtex_nodes.som.gratings import grating_subunits, simple_cells

WAVELENGTH = 12.0


def across(degrees):
    """Each pixel's distance from the centre along a direction, in wavelengths."""
    y, x = np.mgrid[-48:48, -48:48] + 0.5
    return (x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) / WAVELENGTH


def bars(count, degrees=0):
    u = across(degrees) + count / 2
    return 0.5 + 0.4 * ((abs(u % 1 - 0.5) < 0.25) & (u > 0) & (u < count))


def bank(image, phases=("even", "envelope")):
    image = xr.DataArray(np.float32(image), dims=("y", "x"))
    return gabor(image, wavelengths=(WAVELENGTH,), aspect=0.5, phases=phases).isel(
        scale=0, drop=True
    )


def subunits(image):
    """Away from the edge, where the mirror makes further bars."""
    return grating_subunits(simple_cells(bank(image)), wavelength=WAVELENGTH)[:, 36:60, 36:60]


@pytest.mark.parametrize("degrees", [0, 45, 90, 112.5])
@pytest.mark.parametrize("dark", [False, True])
def test_three_bars_fire_the_subunits_of_their_orientation_alone(degrees, dark):
    image = 1 - bars(3, degrees) if dark else bars(3, degrees)
    fired = subunits(image).any(("y", "x"))
    assert fired["orientation"][fired].data.tolist() == [degrees]


@pytest.mark.parametrize("degrees", [0, 45])
def test_one_bar_two_bars_an_edge_and_a_plain_surface_do_not(degrees):
    edge = 0.5 + 0.4 * (across(degrees) > 0)
    for image in (bars(1, degrees), bars(2, degrees), edge, bars(0), 0 * edge):
        assert not subunits(image).any()


def test_simple_cells_follow_eq_3():
    responses = bank(np.random.default_rng(0).random((20, 30)))
    contrast = responses.sel(phase="even").data / responses.sel(phase="envelope").data
    cells = simple_cells(responses, semi_saturation=0.01).data
    for sign in (1, -1):
        rectified = (sign * contrast).clip(0)
        np.testing.assert_allclose(
            (sign * cells).clip(0), rectified / (rectified + 0.01), atol=1e-6
        )


def test_simple_cells_say_which_phases_they_need():
    with pytest.raises(FlowtexError, match="even and envelope"):
        simple_cells(bank(np.ones((4, 4)), ("even", "odd")))


def plain_subunit(cells, y, x, wavelength, theta, ratio):
    """Eqs 4 to 6 at one pixel."""
    strongest = []
    for n in range(-3, 3):
        along = [(n + (k + 0.5) / 3) * wavelength / 2 for k in range(3)]
        seen = [cells[y + round(u * np.sin(theta)), x + round(u * np.cos(theta))] for u in along]
        strongest.append(max(0, *(s if n % 2 else -s for s in seen)))
    return max(strongest) > 0.05 and all(m >= ratio * max(strongest) for m in strongest)


@pytest.mark.parametrize("wavelength", [2.83, 5.66, 8.7])
def test_subunits_match_the_literal_equations(wavelength):
    data = np.random.default_rng(0).uniform(-1, 1, (2, 3, 40, 44)).astype(np.float32)
    cells = xr.DataArray(
        data, {"orientation": [0, 67.5, 135]}, ("channel", "orientation", "y", "x")
    )
    fired = grating_subunits(cells, wavelength=wavelength, ratio=0.25).data[1, :, 14:26, 14:30]
    assert fired.any()
    for (k, y, x), got in np.ndenumerate(fired):
        theta = np.radians(cells["orientation"].data[k])
        both = (theta, theta + np.pi)
        assert got == sum(
            plain_subunit(data[1, k], y + 14, x + 14, wavelength, t, 0.25) for t in both
        )
