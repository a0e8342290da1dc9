from dataclasses import dataclass, field

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from flowtex import Box, FlowtexError, Window
from flowtex_nodes.chromartex.artmap import artmap, artmap_probabilities
from flowtex_nodes.chromartex.artmap_learning import artmap_categories
from flowtex_nodes.planes.stacking import stack

ORIENTATIONS, TEXTURES = 4, 3


@dataclass
class Literal:
    """Eqs 10 to 17 as printed: complement coding, and a search with resets."""

    span: np.ndarray
    rho: float
    beta: float = 1.0
    alpha: float = 0.05
    weights: list = field(default_factory=list)
    links: list = field(default_factory=list)

    def inputs(self, pattern):
        texture, colour = pattern[:-2].reshape(ORIENTATIONS, -1), pattern[-2:]
        shifted = np.array([np.r_[np.roll(texture, n, 0).flat, colour] for n in range(4)])  # eq 10
        return np.hstack([shifted, self.span - shifted])  # eq 12

    def choice(self, inputs):
        w = np.reshape(self.weights, (-1, inputs.shape[1]))
        return np.minimum(inputs[:, None], w).sum(-1) / (self.alpha + w.sum(-1))  # eq 13

    def learn(self, pattern, label):
        inputs = self.inputs(pattern)
        by_shift = self.choice(inputs)
        activity = by_shift.max(0) * np.equal(self.links, label)  # eq 14
        while activity.any():
            winner = activity.argmax()  # eq 15
            generator, w = inputs[by_shift[:, winner].argmax()], self.weights[winner]
            shared = np.minimum(generator, w)
            if shared.sum() / generator.sum() >= self.rho:  # eq 16
                self.weights[winner] = self.beta * shared + (1 - self.beta) * w  # eq 17
                return
            activity[winner] = 0
        self.weights.append(inputs[0])
        self.links.append(label)  # eq 11

    def classify(self, pattern):
        inputs = self.inputs(pattern)
        winner = self.choice(inputs).max(0).argmax()
        match = np.minimum(inputs, self.weights[winner]).sum(1).max() / inputs[0].sum()
        return self.links[winner], match


def patterns(planes, colour_weight=3.0):
    """`(14, y, x)` values from 0 to 1, as three features at four orientations and two colours."""
    planes = np.float32(planes)
    texture = planes[:-2].reshape(ORIENTATIONS, TEXTURES, *planes.shape[1:])
    return stack(
        texture=xr.DataArray(texture, dims=("orientation", "phase", "y", "x")),
        colour=xr.DataArray(planes[-2:], dims=("channel", "y", "x")),
        weights={"colour": colour_weight},
    )


def scene(seed, shape, smoothness=0):
    """Patterns that vary along a few directions, as real ones do, and three classes."""
    hidden = np.random.default_rng(seed).standard_normal((4, *shape))
    hidden = ndimage.gaussian_filter(hidden, smoothness, axes=(1, 2))
    hidden /= hidden.std()
    mixed = np.tensordot(np.random.default_rng(0).standard_normal((14, 4)) / 2, hidden, 1)
    labels = xr.DataArray(np.uint16([2, 5, 700])[hidden[:3].argmax(0)], dims=("y", "x"))
    return patterns(1 / (1 + np.exp(-mixed))), labels


def rows(features):
    return features.data.reshape(len(features), -1).T.astype(float)


@pytest.fixture(scope="module")
def categories():
    return artmap_categories(*scene(1, (30, 30)))


@pytest.mark.parametrize(
    ("vigilance", "rate", "epochs", "choice"),
    [(0.9, 1, 1, 0.05), (0.7, 1, 3, 2.0), (0.85, 0.5, 2, 0.05)],
)
def test_artmap_matches_a_literal_version_of_eqs_10_to_17(vigilance, rate, epochs, choice):
    features, labels = scene(2, (20, 20))
    literal = Literal(features["weight"].values, vigilance, rate, choice)
    for _ in range(epochs):
        for pattern, label in zip(rows(features), labels.data.flat, strict=True):
            literal.learn(pattern, label)
    learned = artmap_categories(
        features, labels, vigilance=vigilance, rate=rate, epochs=epochs, choice=choice
    )
    by_class = np.argsort(literal.links, kind="stable")
    np.testing.assert_array_equal(learned["label"], np.take(literal.links, by_class))
    weights = np.hstack([learned["low"], learned["span"].values - learned["high"].values])
    np.testing.assert_allclose(weights, np.array(literal.weights)[by_class], atol=1e-5)

    unseen = scene(3, (20, 25))[0]
    expected, matches = zip(*map(literal.classify, rows(unseen)), strict=True)
    result = artmap(unseen, learned, lattice=1)
    np.testing.assert_array_equal(result.labels.data.ravel(), expected)
    np.testing.assert_allclose(result.confidence.data.ravel(), matches, atol=1e-5)


def test_a_turned_texture_gets_the_same_label_only_if_invariant(categories):
    features = scene(4, (20, 20))[0]
    turned = features.copy(data=np.r_[np.roll(features.data[:-2], TEXTURES, 0), features.data[-2:]])
    fixed = artmap_categories(*scene(1, (30, 30)), invariant=False)

    def agreement(learned):
        first, second = (artmap(each, learned, lattice=1).labels for each in (features, turned))
        return (first == second).mean()

    assert agreement(categories) == 1
    assert agreement(fixed) < 0.9


def test_the_lattice_changes_under_one_percent_of_labels(categories):
    features = scene(5, (131, 150), smoothness=8)[0]
    quick, plain = artmap(features, categories), artmap(features, categories, lattice=1)
    assert len(np.unique(plain.labels)) == 3
    assert (quick.labels != plain.labels).mean() < 0.01
    assert abs(quick.confidence - plain.confidence).mean() < 0.005


def test_coarse_features_are_interpolated_between_cell_centres(categories):
    coarse, step = scene(6, (20, 24), smoothness=2)[0], 4
    fine = ndimage.zoom(coarse.data, (1, step, step), order=1, grid_mode=True, mode="nearest")
    expected = artmap(xr.DataArray(fine, coarse.coords, coarse.dims), categories, lattice=1)
    window = Window(Box(0, 0, 20, 24), step, Box(0, 0, 20, 24))
    result = artmap.function(coarse, categories, lattice=1 / step, reject=0, window=window)
    np.testing.assert_array_equal(result.labels, expected.labels[8:-8, 8:-8])


def test_the_testing_vigilance_leaves_poor_matches_unlabelled(categories):
    result = artmap(scene(7, (20, 20))[0], categories, reject=0.9)
    assert 0 < (result.labels == 0).mean() < 1
    np.testing.assert_array_equal(result.labels == 0, result.confidence < 0.9)


def test_only_the_first_samples_of_each_class_are_learned():
    learned = artmap_categories(*scene(1, (30, 30)), samples=7, vigilance=1)
    assert np.unique(learned["label"], return_counts=True)[1].tolist() == [7, 7, 7]


def test_unscaled_features_are_refused():
    features, labels = scene(1, (5, 5))
    with pytest.raises(FlowtexError, match="rescale"):
        artmap_categories(features * 255, labels)


def test_unequal_numbers_of_orientations_are_refused():
    four, six = (xr.DataArray(np.zeros((n, 5, 5)), dims=("orientation", "y", "x")) for n in (4, 6))
    with pytest.raises(FlowtexError, match="4 and 6 orientations"):
        artmap_categories(stack(four=four, six=six), scene(1, (5, 5))[1])


@pytest.mark.parametrize("margin", [0.02, 0.3])
def test_the_probabilities_follow_each_classes_highest_activity(categories, margin):
    span, low, high = (categories[name].values for name in ("span", "low", "high"))
    literal = Literal(span, 0.9, weights=np.hstack([low, span - high]))
    unseen = scene(3, (20, 25))[0]
    activity = np.array([literal.choice(literal.inputs(row)).max(0) for row in rows(unseen)])
    best = np.array([activity[:, categories["label"] == each].max(1) for each in (2, 5, 700)])
    weights = np.maximum(1 - (best.max(0) - best) / margin, 0) ** 4
    found = artmap_probabilities(unseen, categories, margin=margin)
    assert found["class"].values.tolist() == [2, 5, 700]
    np.testing.assert_allclose(found.data.reshape(3, -1), weights / weights.sum(0), atol=1e-3)
