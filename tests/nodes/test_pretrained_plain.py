import numpy as np
import pytest

from flowtex_nodes.pretrained.plain import average_plain_cells

FEATURES = np.random.default_rng(0).standard_normal((5, 18, 16), np.float32)


def glass(noise=0.01, cell=12):
    return np.float32(np.random.default_rng(1).normal(0.8, noise, (3, 18 * cell, 16 * cell)))


@pytest.mark.parametrize("noise, cell", [(0, 12), (0.01, 12), (0.1, 12), (0.005, 2)])
def test_on_plain_ground_the_cells_get_their_mean(noise, cell):
    found = average_plain_cells(FEATURES, glass(noise, cell))
    assert found.dtype == np.float32
    assert np.abs(found - FEATURES.mean(axis=(1, 2), keepdims=True)).mean() < 0.01


def test_a_speck_on_it_keeps_its_own_features():
    colours = glass()
    colours[2, 26:32, 50:56] = 0.5
    found = average_plain_cells(FEATURES, colours)
    np.testing.assert_array_equal(found[:, 2, 4], FEATURES[:, 2, 4])
    others = np.delete(found.reshape(5, -1), 2 * 16 + 4, axis=1)
    assert np.ptp(others, axis=1).max() < 1e-5


def test_a_window_with_a_faint_second_ground_is_left_alone():
    colours = glass()
    colours[0, :36] += 0.03
    assert average_plain_cells(FEATURES, colours) is FEATURES


@pytest.mark.parametrize("one, other", [((0, 1), (1, 0)), ((1, 1), (1, -1))])
def test_stripes_that_differ_only_in_direction_are_left_alone(one, other):
    y, x = np.indices((216, 192))
    first, second = (0.1 * np.sin((a * y + b * x) * np.pi / 2) for a, b in (one, other))
    assert average_plain_cells(FEATURES, glass() + np.where(x < 60, first, second)) is FEATURES
