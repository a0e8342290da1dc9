"""What learners are given, and how many passes that takes."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import flowtex
from flowtex.run import sampling


def test_a_chain_of_learners_shares_one_pass(graph, noise, fitted_values):
    path = graph("""
        seen: {use: toy_logged, in: image, with: {log: log.txt}}
        first: {use: toy_less_sample, in: seen}
        second: {use: toy_less_sample, in: first}
    """)
    values = fitted_values(path, noise)
    assert len(Path("log.txt").read_text().splitlines()) == 1
    first = values["first"]["seen"]
    np.testing.assert_allclose(values["second"]["seen"], first - first.mean(), atol=1e-6)


def test_a_wide_stack_behind_a_reduce_is_computed_once(graph, noise):
    path = graph("""
        seen: {use: toy_logged, in: image, with: {log: log.txt}}
        bank: {use: gabor_energy, in: seen, with: {wavelengths: 4, orientations: 16}}
        any: {use: collapse, in: bank, with: {dim: orientation}}
        centred: {use: toy_centre, in: any}
    """)
    flowtex.load(path).write(noise, "out.tif", tile=64)
    assert len(Path("log.txt").read_text().splitlines()) == 1


def test_what_is_learned_follows_the_seed_and_nothing_else(graph, noise, fitted_values):
    path = graph(
        "a: {use: toy_max, in: image}\nb: {use: toy_less_sample, in: a}", "params: {seed: 0}"
    )
    first = fitted_values(path, noise)["b"]
    xr.testing.assert_identical(fitted_values(path, noise, tile=17, workers=1)["b"], first)
    assert not fitted_values(path, noise, {"seed": 1})["b"].equals(first)


def test_a_large_image_is_sampled_through_a_few_blocks_spread_over_it(graph, fitted_values):
    path = graph("""
        seen: {use: toy_logged, in: image, with: {log: log.txt}}
        at: {use: toy_column, in: seen}
        fitted: {use: toy_less_sample, in: at}
    """)
    np.lib.format.open_memmap("large.npy", "w+", np.uint8, (8192, 8192))
    columns = fitted_values(path, "large.npy", roi=(0, 0, 9, 9))["fitted"]["seen"]
    assert len(Path("log.txt").read_text().splitlines()) <= 64 + 1
    assert np.histogram(columns, 8, (0, 8192))[0].min() > 30


@pytest.mark.parametrize("shape", [(1, 10**7), (10**7, 3), (5000, 900), (100_000, 100_000)])
def test_strata_cover_an_image_of_any_shape(shape):
    strata = sampling.strata(shape)
    assert sum(each.area for each in strata) == shape[0] * shape[1]
    assert all(each.area for each in strata)
    assert len(strata) <= 2 * sampling.SPREAD_BLOCKS


def test_a_sample_is_balanced_and_the_same_however_the_image_is_cut():
    labels = np.random.default_rng(0).choice(4, (90, 90), p=[0.3, 0.6, 0.095, 0.005])
    whole = flowtex.Box.of(labels.shape)

    def picked(side):
        parts = (sampling.points_in(box, labels[box.slices], 100, 0) for box in whole.tiles(side))
        return sampling.lowest_hashes(parts, 100)[["place", "label"]]

    points = picked(90)
    np.testing.assert_array_equal(picked(11), points)
    np.testing.assert_array_equal(labels[*points["place"].T[1:]], points["label"])
    assert np.bincount(points["label"]).tolist() == [0, 100, 100, (labels == 3).sum()]
    assert np.bincount(points["label"][:30]).tolist() == [0, 10, 10, 10]


ROUNDS = """
    grey: {use: toy_grey, in: image}
    seen: {use: toy_logged, in: grey, with: {log: log.txt}}
    first: {use: toy_less_sample, in: seen}
    near: {use: toy_max, in: first, with: {radius: 3}}
    second: {use: toy_less_sample, in: near}
    far: {use: toy_max, in: second, with: {radius: 7}}
    third: {use: toy_less_sample, in: far}
    both: {use: toy_sum, in: {a: third, b: seen}}
"""


@pytest.mark.parametrize(("side", "calls"), [(300, 1), (2100, 3 * 64 + 1)])
def test_rounds_of_sampling_share_a_small_image_and_read_blocks_of_a_large(
    graph, fitted_values, side, calls
):
    image = np.random.default_rng(0).integers(0, 255, (side, side), np.uint8)
    values = fitted_values(graph(ROUNDS), image, roi=(0, 0, 9, 9))
    windows = Path("log.txt").read_text().splitlines()
    assert len(windows) <= calls
    unshared = graph(ROUNDS.replace("}\n", ", cache: false}\n"))
    for name, value in fitted_values(unshared, image, roi=(0, 0, 9, 9)).items():
        xr.testing.assert_identical(values[name], value)
