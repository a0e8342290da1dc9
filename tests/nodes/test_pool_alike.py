import numpy as np
import pytest
import xarray as xr

from flowtex_nodes.pretrained.alike import pool_alike


def pooled(features, odds, **params):
    return pool_alike.function(
        xr.DataArray(np.float32(odds), {"class": [3, 7]}, ("class", "y", "x")),
        xr.DataArray(np.float32(features), dims=("feature", "y", "x")),
        **params,
    )


@pytest.mark.parametrize("reach, strictness", [(1, 0), (2, 5), (3, 1)])
def test_it_follows_its_formula(reach, strictness):
    random = np.random.default_rng(reach)
    features, odds = random.normal(size=(5, 9, 12)), random.normal(size=(2, 9, 12))
    found = pooled(features, odds, reach=reach, strictness=strictness)
    assert found["class"].values.tolist() == [3, 7]
    assert found.shape == (2, 9 - 2 * reach, 12 - 2 * reach)

    side = 2 * reach + 1
    nearness = np.exp(-2 * ((np.indices((side, side)) - reach) ** 2).sum(axis=0) / reach**2)
    for y, x in np.ndindex(found.shape[1:]):
        square = np.s_[:, y : y + side, x : x + side]
        distances = ((features[square] - features[:, y + reach, x + reach, None, None]) ** 2).sum(0)
        typical = np.average(distances, weights=nearness)
        weights = nearness * np.exp(-strictness * distances / typical)
        expected = np.average(odds[square], (1, 2), weights)
        np.testing.assert_allclose(found[:, y, x], expected, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_noise_goes_and_a_thin_stripe_stays_in_features_of_any_unit(unit):
    random = np.random.default_rng(0)
    stripe = np.broadcast_to(np.arange(41) == 20, (41, 41))
    features = unit * (stripe + random.normal(0, 0.05, (16, 41, 41)))
    odds = np.where([stripe, ~stripe], -2, 0) + random.normal(0, 0.8, (2, 41, 41))
    inner = np.s_[6:-6, 17:24]
    assert (odds.argmax(axis=0) != stripe)[inner].sum() > 3
    np.testing.assert_array_equal(
        pooled(features, odds).data.argmax(axis=0)[:, 11:18], stripe[inner]
    )


def test_where_all_features_are_the_same_it_is_a_plain_blur():
    odds, flat = np.random.default_rng(0).normal(size=(2, 15, 15)), np.ones((4, 15, 15))
    np.testing.assert_allclose(pooled(flat, odds), pooled(flat, odds, strictness=0))
