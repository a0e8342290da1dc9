import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex_nodes.chromartex.inducers import line_ends, texture_borders
from flowtex_nodes.filters.gabor import gabor_energy


def energy(image, orientations=4):
    plane = xr.DataArray(np.float32(image), dims=("y", "x"))
    return gabor_energy(plane, wavelengths=(7,), width=0.2, orientations=orientations, norm="l1")


@pytest.mark.parametrize("orientations", [4, 8])
def test_a_squares_edges_end_at_its_corners_and_a_discs_hardly_at_all(orientations):
    y, x = np.indices((90, 90)) - 44.5
    square, disc = np.maximum(abs(x), abs(y)) < 20, np.hypot(x, y) < 20
    ends = line_ends(energy(square, orientations)[0], sigma=2)
    horizontal = ends.sel(orientation=90).data
    assert horizontal[22:28, 22:28].max() > 0.05
    assert horizontal[:, 33:57].max() == 0
    assert ends.sel(orientation=45).max() < 0.2 * horizontal.max()
    assert line_ends(energy(disc, orientations)[0], sigma=2).max() < 0.05 * horizontal.max()


@pytest.fixture
def clutter():
    data = np.random.default_rng(0).random((3, 4, 30, 41), np.float32) ** 8
    return xr.DataArray(data, {"orientation": [0, 45, 90, 135]}, ("scale", "orientation", "y", "x"))


def test_a_quarter_turn_only_shifts_the_orientations(clutter):
    def turned(planes):
        quarter = np.roll(np.rot90(planes.data, axes=(-2, -1)), 2, -3)
        return xr.DataArray(quarter, planes.coords, planes.dims)

    def ends(planes):
        return line_ends(planes[0], sigma=1, distance=3, inhibition=0.2)

    for stage in (ends, lambda planes: texture_borders(planes, sigma=1, length=3, depth=3)):
        assert stage(clutter).max() > 0.001
        np.testing.assert_allclose(stage(turned(clutter)), turned(stage(clutter)), atol=1e-4)


def test_texture_borders_match_their_equation(clutter):
    pooled = ndimage.gaussian_filter(
        clutter.data[:2].reshape(8, 30, 41), 1, axes=(1, 2), truncate=3
    )

    def contrast(along, across):
        lines = ndimage.gaussian_filter1d(pooled, 2, axis=along, truncate=2.5)
        sides = ((np.roll(lines, n, across), np.roll(lines, -n, across)) for n in (1, 3))
        close, deep = ((a - b) / (a + b + 0.002) for a, b in sides)
        return (np.minimum(abs(close), abs(deep)) * (close * deep > 0)).mean(0)

    least = ndimage.minimum_filter(pooled.mean(0), 5)
    expected = least * np.maximum(contrast(1, 2) - contrast(2, 1), 0)
    found = texture_borders(clutter, sigma=1, length=2, depth=3).sel(orientation=0)
    np.testing.assert_allclose(found[3:-3, 3:-3], expected[3:-3, 3:-3], atol=1e-6)


def test_a_change_of_texture_makes_a_border_and_a_lone_line_none():
    def upright(image):
        coarse = energy(image).coarsen(y=4, x=4).mean()
        return texture_borders(coarse, sigma=0.7, length=3, depth=3)[0].mean("y").data

    y, x = np.indices((96, 128))
    border = upright(np.sin(2 * np.pi * np.where(x < 64, x, y) / 7))
    assert border.argmax() in (15, 16)
    assert border[:11].max() < 0.05 * border.max()
    assert upright(x == 64).max() < 0.01 * border.max()
