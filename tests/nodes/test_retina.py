import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex import FlowtexError
from flowtex_nodes.chromartex.retina import cones, opponent_cells


def channels(data, names):
    return xr.DataArray(np.float32(data), {"channel": list(names)}, ("channel", "y", "x"))


@pytest.fixture
def rgb():
    return channels(np.random.default_rng(0).random((3, 21, 34)), "RGB")


def test_cones_follow_eqs_1_and_2():
    primaries = cones(channels(np.eye(3)[:, None], "RGB")).isel(y=0)
    expected = {
        "L": [0.293, 0.603, 0.104],
        "M": [0.134, 0.704, 0.162],
        "S": [0.046, 0.099, 0.854],
        "Y": [0.427, 1.307, 0.266],
        "I": [0.299, 0.587, 0.114],
    }
    assert list(primaries["channel"].values) == list(expected)
    np.testing.assert_allclose(primaries, list(expected.values()), atol=1e-6)


def test_grey_gives_the_cones_of_the_same_grey_in_rgb(rgb):
    as_rgb = channels(rgb.data[[0, 0, 0]], "RGB")
    np.testing.assert_allclose(cones(rgb[:1]), cones(as_rgb), atol=2e-3)


def test_cones_refuse_four_bands():
    with pytest.raises(FlowtexError, match="--bands"):
        cones(channels(np.ones((4, 2, 2)), "RGBN"))


@pytest.mark.parametrize(("inner", "outer"), [(0.3, 1.8), (1.6, 1.6), (2.0, 0.5)])
def test_opponent_cells_follow_eqs_3_to_6(rgb, inner, outer):
    a, b, c, d = 0.4, 1.5, 2.0, 0.3
    cells = opponent_cells(
        rgb,
        pairs=(("R", "G"), ("B", "B")),
        centre_sigma=inner,
        surround_sigma=outer,
        decay=a,
        excitation=b,
        inhibition=c,
        baseline=d,
    )
    centre = ndimage.gaussian_filter(rgb.data[[0, 2]], inner, axes=(1, 2))
    surround = ndimage.gaussian_filter(rgb.data[[1, 2]], outer, axes=(1, 2))
    on = np.maximum((a * d + b * centre - c * surround) / (a + centre + surround), 0)
    off = np.maximum((a * d + b * surround - c * centre) / (a + centre + surround), 0)
    assert list(cells.on["channel"].values) == ["R-G", "B"]
    np.testing.assert_allclose(cells.on, on, atol=1e-5)
    np.testing.assert_allclose(cells.off, off, atol=1e-5)


def test_a_small_decay_discounts_the_illuminant(rgb):
    dim, bright = (opponent_cells(rgb * light, decay=1e-4).on for light in (0.2, 1))
    assert bright.max() > 0.2
    np.testing.assert_allclose(dim, bright, atol=2e-3)


def test_a_weak_surround_lets_a_uniform_field_through():
    def response(level, **constants):
        return opponent_cells(channels([[[level]]], "A"), baseline=0, **constants).on.item()

    assert response(0.8) == pytest.approx(0, abs=1e-6)
    assert response(0.8, inhibition=0.25) > response(0.4, inhibition=0.25) > 0.1


def test_negative_signals_stay_finite(rgb):
    assert np.isfinite(opponent_cells(rgb * 0 - 0.5).on).all()


def test_an_unknown_channel_is_named(rgb):
    with pytest.raises(FlowtexError, match="'Q', not a channel"):
        opponent_cells(rgb, pairs=(("R", "Q"),))
