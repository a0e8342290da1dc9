import numpy as np
import pytest
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import spsolve

from flowtex_nodes.chromartex.surfaces import fill_in


def plane(data):
    return xr.DataArray(np.float32(data), dims=("channel", "y", "x")[-np.ndim(data) :])


def solved(signal, walls, delta, epsilon):
    """(1 + sum P) F - sum P F' = X, with no neighbours beyond the edge: F and 1 + sum P."""
    index, walls = np.arange(signal.size).reshape(signal.shape), walls.ravel()
    one = np.r_[index[:, :-1].ravel(), index[:-1].ravel()]
    other = np.r_[index[:, 1:].ravel(), index[1:].ravel()]
    permeability = delta / (1 + epsilon * (walls[one] + walls[other]))
    links = sparse.coo_array((permeability, (one, other)), shape=(signal.size,) * 2)
    links = links + links.T
    system = sparse.diags_array(1 + links.sum(1)) - links
    return spsolve(system.tocsc(), signal.ravel()), system.diagonal()


@pytest.mark.parametrize("shape", [(37, 52), (1, 9), (2, 1)])
@pytest.mark.parametrize(("spread", "tolerance"), [(0.4, 1e-3), (5, 1e-4), (8, 1e-2)])
def test_filling_in_matches_a_sparse_direct_solve(shape, spread, tolerance):
    random = np.random.default_rng(0)
    signal = random.random((2, *shape)) + np.linspace(0, 1, shape[1])
    boundaries = random.random(shape) ** 6
    filled = fill_in(plane(signal), plane(boundaries), spread=spread, tolerance=tolerance)
    for given, result in zip(signal, filled.data, strict=True):
        exact, weights = solved(given, np.maximum(boundaries - 0.2, 0), spread**2, 100)
        errors = np.array([given.ravel(), result.ravel()]) - exact
        before, after = np.average(errors**2, axis=1, weights=weights) ** 0.5
        assert after <= tolerance * before + 1e-5
        assert abs(errors[1]).max() < 2 * tolerance * np.ptp(given) + 1e-5


def test_filling_in_stops_at_a_boundary():
    signal, wall = np.zeros((2, 20, 40))
    signal[:, :10] = 2
    wall[:, 19:21] = 1
    settings = {"spread": 30, "blocking": 1e6, "tolerance": 1e-3}
    held = fill_in(plane(signal), plane(wall), **settings).data
    free = fill_in(plane(signal), plane(wall * 0), **settings).data
    np.testing.assert_allclose(held[:, :19], 20 / 19, atol=0.06)
    assert abs(held[:, 21:]).max() < 0.005
    assert free[:, 21:].min() > 0.3


def test_no_spread_changes_nothing():
    signal = plane(np.random.default_rng(0).random((5, 6)))
    np.testing.assert_array_equal(fill_in(signal, signal, spread=0), signal)


def test_a_discount_gives_the_weighted_mean_and_so_keeps_a_boundarys_own_signal_out():
    signal, boundaries = np.random.default_rng(0).random((2, 30, 40))
    boundaries **= 6
    excess = np.maximum(boundaries - 0.2, 0)
    weights = 1 / (1 + 300 * excess)
    sums, totals = (solved(each, excess, 16, 100)[0] for each in (signal * weights, weights))
    found = fill_in(plane(signal), plane(boundaries), spread=4, discount=300, tolerance=1e-4)
    np.testing.assert_allclose(found.data.ravel(), sums / totals, atol=2e-3)

    wall = np.zeros((20, 40))
    wall[:, 20] = 1
    tainted, clean = (fill_in(plane(wall), plane(wall), spread=4, discount=n) for n in (0, 300))
    assert clean.max() < 0.05 * tainted.max()
