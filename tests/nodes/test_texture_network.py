"""`texture_network`, against a slow and obvious version, and on scikit-image's photographs."""

import numpy as np
import pytest
import xarray as xr
from skimage import data

from flowtex_nodes.textures.network import WEIGHTS, texture_network


def seen(bands):
    return texture_network(xr.DataArray(np.float32(bands), dims=("channel", "y", "x")))


def slow_network(red, green, blue):
    weights = np.load(WEIGHTS)

    def linear(name, planes):
        kernels = weights[name].astype(float)
        margin = kernels.shape[-1] // 2
        padded = np.pad(planes, [(0, 0), (margin, margin), (margin, margin)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernels.shape[2:], (1, 2))
        sums = np.einsum("upij,pyxij->uyx", kernels, windows, optimize=True)
        return sums + weights[f"{name} biases"][:, None, None]

    def layer(name, planes):
        return linear(name, planes).clip(0)

    def quarters(planes):
        return np.array([planes[..., y::2, x::2] for y, x in np.ndindex(2, 2)])

    def halved(planes):
        return quarters(planes).mean(axis=0)

    def doubled(planes):
        return planes.repeat(2, axis=1).repeat(2, axis=2)

    colour = np.array([green - red, blue - (red + green) / 2])
    planes = np.array([*quarters((red + green + blue) / 3 - 0.5), *halved(colour)])
    fine = layer("down4", halved(np.sqrt(layer("first", planes) + 0.25) - 0.5))
    middle = layer("again8", layer("down8", halved(fine)))
    middle += doubled(layer("up16", layer("again16", layer("down16", halved(middle)))))
    odds = linear("borders", layer("up4", fine + doubled(layer("up8", middle))))
    return doubled(linear("traits", middle)), 1 / (1 + np.exp(-odds))


def test_it_matches_the_plain_layers():
    bands = data.astronaut()[100:180, 150:262].transpose(2, 0, 1) / 255
    mirrored = np.pad(bands, [(0, 0), (96, 96), (96, 96)], "symmetric")
    for found, expected in zip(seen(bands), slow_network(*mirrored), strict=True):
        np.testing.assert_allclose(found, expected[:, 24:-24, 24:-24], atol=2e-4)


@pytest.mark.parametrize(("given", "shown"), [([0], [0, 0, 0]), ([0, 0, 1, 1, 2, 2], [0, 1, 2])])
def test_any_number_of_bands_is_shown_as_three(given, shown):
    bands = np.random.default_rng(0).random((3, 32, 48))
    np.testing.assert_allclose(seen(bands[given]).traits, seen(bands[shown]).traits, atol=1e-4)


def test_it_finds_the_border_of_two_textures_and_none_between_the_bricks():
    image = np.hstack([data.brick()[:192, :128], data.gravel()[:192, :128]]) / 255
    traits, borders = seen(image[None])
    crossings = borders.sel(direction="right").mean("y").data
    assert crossings.argmax() == 128 // 4 - 1
    assert crossings[29:34].sum() > 0.8
    assert np.delete(crossings, range(29, 34)).max() < 0.05

    corners = traits.coarsen(y=24, x=32).mean().data
    within, between = (np.square(np.diff(corners, axis=axis)).sum(axis=0) for axis in (1, 2))
    assert 3 * within.max() < between.min()
