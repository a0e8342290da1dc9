"""The parts of `find_textures`, against slow and obvious versions."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from scipy.cluster import hierarchy

import flowtex
from flowtex.scores import Confusion
from flowtex_nodes.planes.stacking import stack
from flowtex_nodes.textures import judge, pieces
from flowtex_nodes.textures.appearance import appearance_odds
from flowtex_nodes.textures.cells import SurveyCells
from flowtex_nodes.textures.evidence import measure_pairs
from flowtex_nodes.textures.finding import find_textures, resemblance
from flowtex_nodes.textures.groups import sums
from flowtex_nodes.textures.merging import merge_cells
from flowtex_nodes.textures.slopes import without_slopes
from flowtex_nodes.textures.survey import survey


def features_of(levels, count=6, seed=0):
    """Noise about `levels`, as energies, brightness and four traits, with borders at steps."""
    random = np.random.default_rng(seed)
    planes = levels * random.choice([-1, 1], (count + 5, 1, 1))
    planes = np.float32(planes + random.normal(0, 0.3, planes.shape))
    steps = [np.diff(levels, axis=axis, append=levels.take([-1], axis)) for axis in range(2)]
    borders = np.float32(np.abs(steps) > 0.5) / 2
    parts = {"energy": planes[5:], "colour": planes[:1], "traits": planes[1:5], "borders": borders}
    return stack(**{n: xr.DataArray(part, dims=("channel", "y", "x")) for n, part in parts.items()})


def cells_for(levels, valid=None):
    masks = {} if valid is None else {"valid": xr.DataArray(valid, dims=("y", "x"))}
    kept = survey(features_of(levels), **masks)
    return SurveyCells.of(kept, 1.4), tuple(kept["place"].data.T)


def test_a_small_image_is_surveyed_whole_but_for_its_holes():
    features = features_of(np.zeros((50, 70)))
    valid = np.random.default_rng(0).random((50, 70)) < 0.8
    kept = survey(features, xr.DataArray(valid, dims=("y", "x")))
    rows, columns = kept["place"].data.T
    assert kept.sizes["cell"] == valid.sum()
    assert valid[rows, columns].all()
    np.testing.assert_array_equal(kept["features"].T, features.data[:, rows, columns])
    assert (kept["weight"] == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_survey_is_bounded_keeps_what_is_rare_and_weighs_it_rightly(seed):
    levels = np.zeros((320, 320))
    levels[:, 200:] = 2
    top, left = np.random.default_rng(seed).integers(300, size=2)
    levels[top : top + 20, left : left + 20] = -2
    kept = survey(features_of(levels), cells=8 * 32**2)
    found, weights = levels[tuple(kept["place"].data.T)], kept["weight"].data
    assert len(found) <= 8 * 32**2
    assert (found == -2).sum() >= 150
    assert weights.sum() == pytest.approx(levels.size)
    assert weights[found == 2].sum() == pytest.approx((levels == 2).sum(), rel=0.05)


def test_a_gap_in_appearance_counts_in_clutter_and_against_the_grain_alone():
    x = np.indices((40, 90))[1]

    def odds(levels, crossed):
        cells, places = cells_for(levels)
        cluttered = replace(cells, border_chance=np.full(len(cells), crossed))
        return appearance_odds(cluttered, (x >= 60)[places].astype(int))[0]

    step = 1.0 * (x >= 60)
    assert odds(step, 0.1) > 3 > 0.2 > odds(step, 0)
    # A group that has swallowed two textures scatters widely, and yet excuses no more than before.
    mixed = np.where(x < 30, -1, 1) * (x < 60)
    assert odds(step + mixed, 0.1) == pytest.approx(odds(step, 0.1), rel=0.2)


def test_pooling_is_a_repeated_mean_of_five_cells():
    cells, places = cells_for(np.zeros((40, 45)))
    plane = np.random.default_rng(0).random((40, 45))
    found = cells.pooled(plane[places])
    for _ in range(5):
        plane = ndimage.convolve(plane, ndimage.generate_binary_structure(2, 1) / 5)
    np.testing.assert_allclose(found, plane[places], rtol=1e-5)


def test_sums_add_up_each_groups_rows():
    random = np.random.default_rng(0)
    rows, groups = random.random((50, 3)), random.integers(4, size=50)
    np.testing.assert_allclose(sums(rows, groups), np.eye(4)[groups].T @ rows, rtol=1e-5)


def test_nothing_is_pooled_across_a_hole_or_a_border():
    side = np.indices((20, 21))[1] > 10
    cells, places = cells_for(np.zeros((20, 21)), np.indices((20, 21))[1] != 10)
    np.testing.assert_allclose(cells.pooled(1.0 * side[places]), side[places], atol=1e-6)
    cells, places = cells_for(np.zeros((20, 21)))
    groups = side[places].astype(int)
    np.testing.assert_allclose(cells.pooled(1.0 * groups, within=groups), groups, atol=1e-6)


def test_merging_in_rounds_gives_the_clusters_of_wards_method():
    points = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    found = pieces._ward(points, np.arange(200), None, 4)
    expected = hierarchy.fcluster(hierarchy.ward(points), 4, "maxclust")
    assert Confusion.of(found + 1, expected).matched().accuracy == 1


def test_the_evidence_tells_a_step_from_a_slope_and_is_what_the_judge_weighs():
    x = np.indices((40, 60))[1]

    def measures(levels):
        cells, places = cells_for(levels)
        return measure_pairs(cells, (x >= 30)[places].astype(int))

    step, slope = measures(2.0 * (x >= 30)), measures(x / 15)
    assert list(step) == np.load(judge.WEIGHTS)["measures"].tolist()
    assert abs(step["slope"][0]) < 0.15 < 0.7 < slope["slope"][0]
    assert slope["jump"][0] < 0.5 < step["jump"][0]
    assert slope["border seen"][0] < 0 < step["border seen"][0]
    assert step["length seen"][0] == slope["length unseen"][0] == pytest.approx(np.sqrt(40))
    assert step["gap in traits"][0] == pytest.approx(np.log(4 * 2**2), abs=0.05)
    assert step["length of the border"][0] == pytest.approx(40 / np.sqrt(1200))


def test_the_evidence_ignores_which_group_comes_first():
    cells, places = cells_for(np.indices((40, 60))[1] / 20)
    groups = (np.indices((40, 60))[1] // 25)[places]
    forwards, backwards = measure_pairs(cells, groups), measure_pairs(cells, 2 - groups)
    for name in forwards:
        np.testing.assert_allclose(forwards[name], backwards[name][::-1], atol=1e-3, err_msg=name)


def test_the_evidence_of_areas_does_not_grow_with_the_image():
    def areas(repeats):
        stripes = np.indices((20, 30 * repeats))[1] % 30 // 20
        cells, places = cells_for(1.0 * stripes)
        measures = measure_pairs(cells, stripes[places])
        return np.exp([measures["lesser area"][0], measures["greater area"][0]])

    np.testing.assert_allclose([areas(1), areas(4)], [[200, 400]] * 2)


def runs_of(*signals):
    return np.lib.stride_tricks.sliding_window_view(np.transpose(signals), 4, 0).transpose(2, 0, 1)


def test_a_slope_is_taken_out_of_the_channels_that_mix_it_with_noise():
    noise, hills = np.random.default_rng(0).normal(size=4000), 3 * np.sin(np.arange(4000) / 10)
    channels = [(noise + hills) / 2, hills - noise]
    found = np.transpose(channels) @ without_slopes(runs_of(*channels))
    np.testing.assert_allclose(found, np.transpose([noise / 2, -noise]), atol=0.05)


def test_steps_are_no_slope_and_a_slope_stays_if_it_is_all_there_is():
    noise, hills = np.random.default_rng(0).normal(size=4000), np.sin(np.arange(4000) / 10)
    for signals in ([noise, np.arange(4000) // 30 % 3], [hills], [hills, 0 * hills]):
        np.testing.assert_allclose(without_slopes(runs_of(*signals)), np.eye(len(signals)))


@pytest.mark.parametrize(("odds", "count"), [(-9, 3), (9, 7)])
def test_the_count_stays_within_its_bounds_whatever_the_judge_says(odds, count):
    cells, _ = cells_for(np.indices((64, 64))[1] // 8)

    def judge(cells, groups):
        return np.full(groups.max() * (groups.max() + 1) // 2, odds)

    assert merge_cells(cells, judge, least=3, most=7).groups.max() + 1 == count


@pytest.mark.parametrize("count", [6, 200])
def test_the_rule_labels_the_cells_largest_class_first(count):
    truth = np.digitize(np.indices((40, 64))[1], [30, 50])
    features = features_of(2.0 * truth, count)
    rule = find_textures(survey(features).assign(step=8), classes=3).rule
    assert (resemblance(features, rule).idxmax("class") == truth + 1).mean() > 0.99


def test_a_stack_without_borders_is_refused():
    with pytest.raises(flowtex.FlowtexError, match="an input named 'borders'"):
        find_textures(survey(features_of(np.zeros((9, 9)))[:-2]))
