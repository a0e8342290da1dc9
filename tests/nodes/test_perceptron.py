import itertools

import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from flowtex import FlowtexError
from flowtex_nodes.learners.descent import TrainingArrays, backpropagate
from flowtex_nodes.learners.discriminant import discriminant
from flowtex_nodes.learners.layers import pack_layers, probabilities
from flowtex_nodes.learners.perceptron import perceptron


def stack(data):
    return xr.DataArray(np.float32(data), dims=("feature", "y", "x"))


def mask(data):
    return xr.DataArray(np.uint16(data), dims=("y", "x"))


def winners(scores):
    return scores.idxmax("class").data


def random_layers(sizes, random):
    pairs = itertools.pairwise(sizes)
    return [(random.normal(size=(b, a)) / a**0.5, random.normal(size=b)) for a, b in pairs]


@pytest.mark.parametrize("sizes", [(1, 1), (5, 3), (13, 9, 2), (8, 16, 7, 30)])
def test_layers_match_numpy(sizes):
    random = np.random.default_rng(0)
    layers, data = random_layers(sizes, random), random.normal(size=(sizes[0], 17, 37))
    found = probabilities(stack(data), pack_layers(layers, np.arange(sizes[-1]) + 1))
    for weights, biases in layers:
        logits = np.tensordot(weights, data, 1) + biases[:, None, None]
        data = logits.clip(0)
    np.testing.assert_allclose(found, softmax(logits, axis=0), atol=1e-5)


@pytest.mark.parametrize("part", [np.s_[:, 3:20, 5:30], np.s_[:, 7:8, 9:10]])
def test_a_cell_gets_the_same_bits_wherever_it_lies(part):
    random = np.random.default_rng(0)
    network = pack_layers(random_layers((21, 32, 12), random), np.arange(12) + 1)
    features = stack(random.normal(size=(21, 30, 41)))
    whole = probabilities(features, network)
    np.testing.assert_array_equal(probabilities(features[part], network), whole[part])


def test_another_number_of_features_is_refused():
    network = pack_layers(random_layers((4, 2), np.random.default_rng(0)), np.array([1, 2]))
    with pytest.raises(FlowtexError, match="fitted on 4 features, but is given 3"):
        probabilities(stack(np.zeros((3, 2, 2))), network)


@pytest.mark.parametrize("ids", [(3, 8, 8, 3), (2, 5, 40, 2)])
def test_perceptron_learns_what_no_line_separates_and_keeps_the_ids(ids):
    data = np.random.default_rng(0).normal(size=(2, 40, 40))
    truth = np.take(ids, 2 * (data[0] > 0) + (data[1] > 0))
    scores = perceptron(stack(data), labels=mask(truth), hidden=(16,), steps=500, noise=0.1)
    assert list(scores["class"]) == sorted(set(ids))
    assert np.mean(winners(scores) == truth) > 0.9


def test_perceptron_weighs_a_rare_class_like_a_common_one():
    truth = 1 + (np.indices((50, 50))[0] < 3)
    data = np.random.default_rng(0).normal(size=(1, 50, 50)) + 2 * (truth - 1)
    found = winners(perceptron(stack(data), labels=mask(truth), hidden=(8,), steps=400))
    assert min(np.mean(found[truth == n] == n) for n in (1, 2)) > 0.75


def test_perceptron_follows_its_seed():
    data = np.random.default_rng(0).normal(size=(2, 8, 8))
    first, again, other = (
        perceptron(stack(data), labels=mask(1 + (data[0] > 0)), steps=20, seed=n) for n in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_backpropagation_matches_finite_differences():
    random, widths = np.random.default_rng(0), np.array([5, 7, 6, 3])
    layers = random_layers(widths, random)
    inputs, index = random.normal(size=(20, 5)).astype(np.float32), random.integers(3, size=20)

    def loss():
        data = inputs.T
        for weights, biases in layers:
            logits = weights @ data + biases[:, None]
            data = logits.clip(0)
        return -np.log(softmax(logits, axis=0)[index, np.arange(20)]).mean()

    net, expected = TrainingArrays.of(widths, len(inputs)), []
    net.state[0] = np.concatenate([each.ravel() for each in itertools.chain(*layers)])
    net.activities[0][:], net.classes[:] = inputs, index
    backpropagate(net)
    for array in itertools.chain(*layers):
        for place in np.ndindex(array.shape):
            before = loss()
            array[place] += 1e-7
            expected.append((loss() - before) / 1e-7)
    np.testing.assert_allclose(net.state[1], expected, atol=1e-5)


def test_discriminant_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth = np.repeat([2, 5, 6], 400).reshape(30, 40)
    data = random.normal(size=(4, 4)) @ random.normal(size=(4, 1200))
    data += random.normal(size=(4, 7))[:, truth.ravel()]
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(data.T, truth.ravel())
    ours = discriminant(stack(data.reshape(4, 30, 40)), labels=mask(truth), ridge=1e-9)
    assert list(ours["class"]) == [2, 5, 6]
    np.testing.assert_allclose(ours.data.reshape(3, -1).T, theirs.predict_proba(data.T), atol=1e-4)


@pytest.mark.parametrize("learner", [perceptron, discriminant])
def test_one_class_of_constant_features_is_certain(learner):
    scores = learner(stack(np.zeros((3, 2, 2))), labels=mask(np.full((2, 2), 4)))
    assert list(scores["class"]) == [4]
    assert (scores == 1).all()
