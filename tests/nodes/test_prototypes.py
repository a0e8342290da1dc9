import numpy as np
import xarray as xr
from scipy.special import softmax

from flowtex_nodes.retired.prototypes import local_prototypes


def compared(odds, features, sigma):
    return local_prototypes.function(
        xr.DataArray(np.float32(odds), {"class": range(len(odds))}, ("class", "y", "x")),
        xr.DataArray(np.float32(features), dims=("feature", "y", "x")),
        sigma=sigma,
    ).data


def test_it_follows_its_formula():
    random = np.random.default_rng(0)
    odds, features = 2 * random.normal(size=(3, 11, 13)), random.normal(2, size=(6, 11, 13))
    found = compared(odds, features, 2)
    nearness = np.exp(-((np.indices((9, 9)) - 4) ** 2).sum(axis=0) / 8)
    for y, x in np.ndindex(3, 5):
        square = np.s_[:, y : y + 9, x : x + 9]
        around = features[square] - np.average(features[square], (1, 2), nearness)[:, None, None]
        means = [np.average(around, (1, 2), nearness * p) for p in softmax(odds[square], 0)]
        own = around[:, 4, 4]
        cosines = means @ own / np.linalg.norm(means, axis=1) / np.linalg.norm(own)
        usual = features[:, y + 4, x + 4] - own
        cosines *= max(1 - 0.04 * (usual @ usual) / (own @ own), 0)
        total = 10 * cosines + 3 * np.log(np.average(softmax(odds[square], 0), (1, 2), nearness))
        expected = np.maximum(total - total.max(), -5)
        np.testing.assert_allclose(found[:, y, x], expected, atol=0.01)


def test_it_mends_poor_evidence_also_where_a_stain_shifts_the_features():
    random = np.random.default_rng(0)
    stripes = np.broadcast_to(np.arange(60) // 5 % 2, (60, 60))
    features = random.normal(size=(16, 1, 1)) * stripes + random.normal(0, 0.3, (16, 60, 60))
    odds = np.array([1 - stripes, stripes]) + random.normal(size=(2, 60, 60))
    assert (odds.argmax(axis=0) == stripes).mean() < 0.8
    for shift in (0, 1):
        found = compared(odds, features + shift, 8).argmax(axis=0)
        np.testing.assert_array_equal(found, stripes[16:-16, 16:-16])


def test_where_all_cells_are_alike_only_the_classes_shares_count():
    odds = np.random.default_rng(0).normal(size=(2, 40, 40))
    slight = np.random.default_rng(1).normal(1.7, 0.2, (384, 40, 40))
    empty = compared(odds, 0 * slight, 8)
    for alike in (np.full(slight.shape, 1.7), slight):
        np.testing.assert_allclose(compared(odds, alike, 8), empty, atol=0.01)
