import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from flowtex import FlowtexError
from flowtex_nodes.colour.levels import normalise
from flowtex_nodes.colour.spaces import colour_opponents, hsi, luminance


def image(values):
    return xr.DataArray(np.float32(values), dims=("channel", "y", "x"))


def pixels(*colours):
    return image(np.transpose(colours)[:, None])


@pytest.fixture(scope="module")
def cat():
    return np.moveaxis(data.chelsea()[::4, ::4], -1, 0).astype(float)


def test_copies_in_other_types_come_out_alike(cat):
    expected = normalise(image(cat))
    assert (expected <= 1).mean() == pytest.approx(0.995, abs=0.002)
    assert_array_equal(normalise(image(cat * 16)), expected)
    assert_array_equal(normalise(image(cat * 257)), expected)
    for scale in (1 / 255, 1e-12, 1e12):
        assert_allclose(normalise(image(cat * scale)), expected, atol=1e-6)


def test_one_factor_serves_all_channels(cat):
    scaled = normalise(image(cat)).data
    assert_allclose(scaled, cat * scaled.max() / cat.max(), atol=1e-6)


def test_a_mostly_black_image_is_scaled_by_what_is_lit():
    values = np.zeros((1, 100, 100))
    values[0, 0, :20] = np.arange(1, 21)
    assert_allclose(normalise(image(values)), values / 20)


def test_a_hot_pixel_does_not_dim_the_rest(cat):
    hot = cat.copy()
    hot[0, 0, 0] = 65535
    assert_allclose(normalise(image(hot))[1:], normalise(image(cat))[1:], rtol=0.01)


@pytest.mark.parametrize("shift", [-100, -1000])
def test_signed_data_keeps_its_contrast(cat, shift):
    scaled = normalise(image(cat + shift)).data
    assert scaled.min() == 0
    assert np.percentile(scaled, 99.5) == pytest.approx(1, abs=0.01)
    assert np.corrcoef(scaled.ravel(), cat.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (7, 1), (-7, 0), (-1e20, 0)])
def test_a_constant_image_stays_finite(value, expected):
    assert_array_equal(normalise(image(np.full((1, 2, 2), value))), expected)


def test_luminance_weighs_the_channels_of_every_plane():
    primaries = pixels((1, 0, 0), (0, 1, 0), (0, 0, 1))
    assert_allclose(luminance(primaries), [[0.299, 0.587, 0.114]], rtol=1e-6)
    found = luminance(xr.concat([primaries, 2 * primaries], "copy"), weights=(1, 2, 3))
    assert found.dims == ("copy", "y", "x")
    assert_array_equal(found, [[[1, 2, 3]], [[2, 4, 6]]])


def test_opponents_follow_equation_9():
    found = colour_opponents(pixels((0.9, 0.5, 0.1), (0.3, 0.3, 0.3)))
    assert list(found.channel) == ["RG", "BY", "WB"]
    assert_allclose(found[:, 0, 0], [0.4, -0.6, 0.5], atol=1e-6)
    assert_array_equal(found[:2, 0, 1], 0)


def test_hsi_matches_the_textbook_form():
    r, g, b = rgb = np.random.default_rng(0).random((3, 9, 9))
    angle = np.arccos((2 * r - g - b) / 2 / np.sqrt((r - g) ** 2 + (r - b) * (g - b))) / (2 * np.pi)
    expected = np.where(b > g, 1 - angle, angle), 1 - rgb.min(0) / rgb.mean(0), rgb.mean(0)
    assert_allclose(hsi(image(rgb)), expected, atol=1e-5)
    assert_allclose(hsi(pixels((0, 0, 0), (0.4, 0.4, 0.4)))[:2], 0, atol=1e-6)


@pytest.mark.parametrize("convert", [luminance, colour_opponents, hsi])
def test_grey_passes_and_other_bands_name_the_option(convert, cat):
    assert_array_equal(convert(image(cat[:1])).squeeze(), cat[0])
    with pytest.raises(FlowtexError, match=r"5 bands.*--bands"):
        convert(image(np.ones((5, 2, 2))))
