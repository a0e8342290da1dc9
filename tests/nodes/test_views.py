"""Cross-validated views, their vote, the class shares, and the check on unfamiliar images."""

import re

import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax as scipy_softmax

from flowtex import FOLDS, MADE_UP, FlowtexError
from flowtex_nodes.label_maps.scores import softmax
from flowtex_nodes.learners.evidence import class_evidence
from flowtex_nodes.learners.familiar import check_familiar, known_looks
from flowtex_nodes.learners.shares import class_shares, typical_leads
from flowtex_nodes.learners.votes import learned_vote

SHAPE = (60, 100)
STROKES = FOLDS * (1 + np.arange(SHAPE[1]))


def stack(data):
    return xr.DataArray(np.float32(data), dims=("feature", "y", "x"))


def ids(data):
    return xr.DataArray(np.uint16(np.broadcast_to(data, SHAPE)), dims=("y", "x"))


def odds(second):
    """The log odds of classes 1 and 2."""
    return xr.DataArray(np.float32([0 * second, second]), {"class": [1, 2]}, ("class", "y", "x"))


def measured(truth, separation, random):
    """The exact log odds from a Gaussian measurement, whose two means lie `separation` apart."""
    return separation * (random.normal(size=SHAPE) + separation * (truth - 1.5))


def winners(scores):
    return scores.idxmax("class").data


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_view_learns_across_its_inputs_in_any_unit(random):
    data = random.normal(size=(2, 1, *SHAPE))
    truth = np.where(data[0, 0] * data[1, 0] > 0, 4, 9)
    parts = {"a": stack(data[0] * 1e-2), "b": stack(data[1] * 300 + 5000)}
    found = class_evidence(labels=ids(truth), groups=ids(0), noise=0.05, **parts)
    assert np.mean(winners(found) == truth) > 0.93
    assert (found.max("class") == 0).all()
    assert found.min() == -7


def test_in_training_each_group_gets_the_answer_of_a_network_that_did_not_see_it(random):
    """Each group has a feature and a class of its own, which only leaking could connect."""
    group = np.arange(SHAPE[1]) // 5
    features, truth = stack(np.eye(20)[:, None, group].repeat(SHAPE[0], 1)), ids(1 + group % 2)
    groups = ids(FOLDS + group)
    networks = class_evidence.fit(labels=truth, groups=groups, features=features, drift=0)
    assert np.mean(winners(class_evidence(networks, features=features)) == truth) == 1
    assert np.mean(winners(class_evidence(networks, groups, features=features)) == truth) < 0.8


@pytest.mark.parametrize("made_up", [False, True])
def test_made_up_samples_teach_only_a_view_that_asks_for_them(made_up, random):
    """They lie beyond the real samples of class 2, and are of class 1."""
    level = np.arange(SHAPE[1]) * 3 // SHAPE[1]
    features = stack([level + random.normal(0, 0.1, SHAPE)])
    given = {"labels": ids(1 + level % 2), "groups": ids((level == 2) * MADE_UP)}
    networks = class_evidence.fit(features=features, made_up=made_up, drift=0, **given)
    found = winners(class_evidence(networks, features=features))[:, level == 2]
    assert np.mean(found == (1 if made_up else 2)) > 0.99


def test_a_class_in_one_stroke_is_taken_to_vary_more_than_one_in_many(random):
    """The classes lie at -1 and 1, so without that the border between them would lie at 0."""
    column = np.broadcast_to(np.arange(SHAPE[1]), SHAPE)
    labels = np.where(column < 20, 1, np.where(column < 40, 2, 0))
    values = np.where(labels > 0, 2 * labels - 3, 0) + random.normal(0, 0.2 + (labels == 0))
    groups = ids(np.where(labels == 1, FOLDS, STROKES))
    line = stack(np.broadcast_to(np.linspace(-1, 1, SHAPE[1]), (1, *SHAPE)))

    def share_of_the_first(variety):
        given = {"labels": ids(labels), "groups": groups, "noise": 0.1, "drift": 0}
        networks = class_evidence.fit(features=stack([values]), variety=variety, **given)
        return np.mean(winners(class_evidence(networks, features=line)) == 1)

    assert share_of_the_first(0.7) > share_of_the_first(0) + 0.1


def three_views(truth, random):
    return {
        "useless": odds(random.normal(size=SHAPE)),
        "sound": odds(measured(truth, 1.5, random)),
        "brash": odds(4 * measured(truth, 1.5, random) + 2),
    }


def test_the_vote_finds_the_weights_of_bayes_and_drops_a_useless_view(random):
    truth = random.integers(1, 3, SHAPE)
    views = three_views(truth, random)
    vote = learned_vote.fit(labels=ids(truth), groups=ids(STROKES), ridge=0, worth=0.02, **views)
    np.testing.assert_allclose(vote["weight"], [0, 1, 0.25], rtol=0.12)
    assert learned_vote.unused(vote) == ["useless"]
    without = learned_vote(vote, sound=views["sound"], brash=views["brash"])
    assert without.equals(learned_vote(vote, **views))


def test_the_vote_leaves_its_prior_only_as_far_as_there_are_strokes(random):
    truth = random.integers(1, 3, SHAPE)
    views = three_views(truth, random)

    def weights(strokes):
        groups = ids(FOLDS * (1 + np.arange(SHAPE[1]) % strokes))
        given = {"labels": ids(truth), "groups": groups, "prior": {"useless": 2}, "worth": 0}
        return learned_vote.fit(**given, **views)["weight"].data

    np.testing.assert_allclose(weights(1), [1, 0.5, 0.5])
    assert 1 > weights(2)[0] > weights(8)[0] > weights(100)[0]
    assert weights(100)[0] < 0.1


def test_a_prior_for_a_view_that_is_not_there_is_refused(random):
    given = {"labels": ids(random.integers(1, 3, SHAPE)), "groups": ids(STROKES)}
    with pytest.raises(FlowtexError, match="'sharp', which is not a view"):
        learned_vote.fit(**given, prior={"sharp": 2}, shape=odds(np.zeros(SHAPE)))


@pytest.mark.parametrize("alike", [True, False])
def test_a_view_stays_if_it_matters_only_where_nothing_is_labelled(alike, random):
    truth = random.integers(3, size=SHAPE)
    first, second = random.normal(size=(2, *SHAPE))
    views = {
        name: odds(np.where(truth > 0, 10 * (truth - 1.5), guess))
        for name, guess in (("a", first), ("b", first if alike else second))
    }
    vote = learned_vote.fit(labels=ids(truth), groups=ids(STROKES), **views)
    assert learned_vote.unused(vote) == ["a"] * alike


def test_a_vote_among_views_that_know_nothing_keeps_one(random):
    flat, truth = odds(np.zeros(SHAPE)), ids(random.integers(1, 3, SHAPE))
    vote = learned_vote.fit(labels=truth, groups=ids(STROKES), a=flat, b=flat)
    assert len(learned_vote.unused(vote)) == 1


def shares_of(anywhere, held_out, truth, groups=STROKES):
    return class_shares.fit(anywhere, typical_leads(held_out, ids(truth), ids(groups)))


@pytest.mark.parametrize("share", [0.05, 0.3, 0.9])
def test_shares_are_found_from_unlabelled_pixels(share, random):
    truth, labelled = 1 + (random.random(SHAPE) < share), random.integers(1, 3, SHAPE)
    evidence = odds(measured(truth, 2.5, random))
    shares = shares_of(evidence, odds(measured(labelled, 2.5, random)), labelled)
    assert shares["share"][1] == pytest.approx(share, abs=0.03)
    assert shares["gain"] > 0.9
    assert "notice" not in shares.attrs
    corrected = class_shares(evidence, shares)
    assert np.mean(winners(corrected) == truth) > np.mean(winners(evidence) == truth)


def test_mixed_ground_counts_for_no_class_and_lowers_the_odds(random):
    """Class 2 lies between the others. It has a tenth of the pure ground, and wins all mixtures."""
    centres = np.array([[-2, 0], [0, 1.2], [2, 0]])

    def evidence(place):
        planes = [-2 * np.hypot(*(place - at)) ** 2 for at in centres[..., None, None]]
        return xr.DataArray(np.float32(planes), {"class": [1, 2, 3]}, ("class", "y", "x"))

    def pure(truth):
        return np.moveaxis(centres[truth - 1], -1, 0) + random.normal(0, 0.15, (2, *SHAPE))

    labelled, truth = random.integers(1, 4, SHAPE), random.choice(3, SHAPE, p=[0.3, 0.1, 0.6]) + 1
    mixed = random.random(SHAPE) < 0.6
    mixture = (pure(np.full(SHAPE, 1)) + pure(np.full(SHAPE, 3))) / 2
    anywhere = evidence(np.where(mixed, mixture, pure(truth)))
    assert np.mean(winners(anywhere) == 2) > 0.6
    shares = shares_of(anywhere, evidence(pure(labelled)), labelled)
    np.testing.assert_allclose(shares["share"], [0.3, 0.1, 0.6], atol=0.05)
    assert re.search(r"stand for only (3[6-9]|4[0-4])%", shares.attrs["notice"])
    lowered = class_shares(anywhere, shares, power=0)
    np.testing.assert_allclose(lowered, 0.5 * anywhere, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_the_shares_leave_every_class_half_of_its_labels(seed):
    """This holds however rare the class is, and however weak the evidence."""
    random = np.random.default_rng(seed)
    separation, share = random.uniform(0.3, 3), 10 ** random.uniform(-4, -1)
    truth, labelled = 1 + (random.random(SHAPE) < share), random.integers(1, 3, SHAPE)
    held_out = odds(measured(labelled, separation, random))
    shares = shares_of(odds(measured(truth, separation, random)), held_out, labelled)
    found = winners(class_shares(held_out, shares, power=1))
    assert np.mean(found[labelled == 2] == 2) >= 0.5


def test_shares_change_no_label_where_each_class_has_one_stroke(random):
    truth, labelled = 1 + (random.random(SHAPE) < 0.05), random.integers(1, 3, SHAPE)
    evidence = odds(measured(truth, 2.5, random))
    shares = shares_of(evidence, odds(measured(labelled, 2.5, random)), labelled, FOLDS * labelled)
    np.testing.assert_array_equal(winners(class_shares(evidence, shares)), winners(evidence))


def test_evidence_that_tells_nothing_gives_equal_shares(random):
    flat = odds(np.zeros(SHAPE))
    shares = shares_of(flat, flat, random.integers(1, 3, SHAPE))
    assert shares["share"].values.tolist() == [0.5, 0.5]


def test_softmax_matches_scipy(random):
    evidence = odds(random.normal(0, 300, SHAPE))
    np.testing.assert_allclose(softmax(evidence), scipy_softmax(evidence, axis=0), atol=1e-6)


@pytest.mark.parametrize(("shift", "unlike"), [(0, False), (0.5, False), (6, True)])
def test_an_image_unlike_the_training_images_gets_a_notice(shift, unlike, random):
    known = known_looks(stack(random.normal(size=(4, *SHAPE))))
    verdict = check_familiar.fit(stack(random.normal(shift, size=(4, *SHAPE))), known)
    assert ("notice" in verdict.attrs) == unlike


def test_a_flat_image_is_like_itself():
    look = stack(np.reshape([0.1, 0.3, 0.7], (3, 1, 1)) * (1 + np.indices(SHAPE)[1] % 3))
    assert check_familiar.fit(look + 1e-6, known_looks(look))["unlike"] == 0
