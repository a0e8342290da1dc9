import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, special

from flowtex_nodes.retired.likeness import UNLIKE, local_likeness


def likeness(odds, image, **params):
    return local_likeness.function(
        xr.DataArray(np.float32(odds), {"class": np.arange(len(odds)) + 3}, ("class", "y", "x")),
        xr.DataArray(np.float32(image), dims=("y", "x")),
        **params,
    )


@pytest.mark.parametrize("sigma, gain, floor", [(1, 1, 0.01), (2, 0.5, 0.3)])
def test_it_follows_its_formula(sigma, gain, floor):
    random, halo = np.random.default_rng(sigma), 2 * sigma
    odds, image = 3 * random.normal(size=(3, 11, 14)), random.random((11, 14))
    found = likeness(odds, image, sigma=sigma, gain=gain, floor=floor)
    assert found["class"].values.tolist() == [3, 4, 5]
    assert found.shape == (3, 11 - 2 * halo, 14 - 2 * halo)

    side = 2 * halo + 1
    bell = np.exp(-((np.indices((side, side)) - halo) ** 2).sum(axis=0) / (2 * sigma**2))
    for y, x in np.ndindex(found.shape[1:]):
        values = image[y : y + side, x : x + side]
        weights = bell * special.softmax(odds[:, y : y + side, x : x + side], axis=0)
        means = np.array([np.average(values, weights=each) for each in weights])
        variance = np.average((values - means[:, None, None]) ** 2, weights=weights) + floor**2
        logs = -((values[halo, halo] - means) ** 2) / (2 * variance)
        expected = gain * np.maximum(logs - logs.max(), -UNLIKE)
        np.testing.assert_allclose(found[:, y, x], expected, atol=1e-3)


@pytest.mark.parametrize("contrast", [0.8, 0.1, -0.3])
def test_a_swollen_disc_shrinks_towards_its_edge_whatever_its_contrast(contrast):
    radii = np.hypot(*(np.indices((60, 60)) - 29.5))
    image = 0.4 + contrast * ndimage.gaussian_filter(np.float32(radii < 10), 0.7)
    odds = np.stack([np.zeros_like(radii), 0.7 * (12 - radii)])
    inside = np.s_[..., 8:-8, 8:-8]
    sharpened = odds[inside] + likeness(odds, image, sigma=4).values

    def mistakes(scores):
        return np.sum(scores.argmax(axis=0) != (radii < 10)[inside])

    assert mistakes(sharpened) < 0.5 * mistakes(odds[inside])


def test_a_flat_image_says_nothing_however_sure_the_evidence_is():
    odds = 500 * np.random.default_rng(0).normal(size=(3, 30, 30))
    odds[2] = -5000
    np.testing.assert_allclose(likeness(odds, np.full((30, 30), 0.7), sigma=3), 0, atol=1e-3)
