import numpy as np
import pytest

from flowtex import Example
from flowtex_nodes.evidence.collages import collages


def telling_example(labels):
    """Its first channel repeats the labels, and its second rises from left to right."""
    labels = np.uint16(labels)
    return Example(np.float32([labels, np.indices(labels.shape)[1]]), labels)


@pytest.mark.parametrize("turned", [0, 1])
def test_pixels_keep_their_labels(turned):
    random = np.random.default_rng(0)
    examples = [telling_example(random.integers(4, size=shape)) for shape in [(40, 70), (3, 200)]]
    made = list(collages(examples, count=2, turned=turned))
    assert len(made) == 2
    for image, labels in made:
        np.testing.assert_array_equal(image[0], labels)


def test_a_rare_class_gets_its_share_and_a_border_with_each_other():
    examples = [telling_example(np.full((30, 30), n)) for n in [1] * 20 + [2, 7]]
    labels = np.hstack([each.labels for each in collages(examples, count=2)])
    assert min(np.mean(labels == n) for n in (1, 2, 7)) > 0.2
    assert len(np.unique(10 * labels[1:] + labels[:-1])) == 9


def test_a_lone_dab_appears_many_times_among_unlabelled_pixels():
    dab = np.zeros((256, 256))
    dab[100:103, 50:53] = 5
    (made,) = collages([telling_example(dab)], count=1)
    assert 50 * 9 < np.count_nonzero(made.labels) < 0.01 * made.labels.size


def test_direction_is_kept_unless_pieces_are_turned():
    examples = [telling_example(np.ones((256, 256)))]
    (kept,), (turned,) = (collages(examples, count=1, turned=share) for share in (0, 1))
    assert np.mean(np.diff(kept.image[1], axis=0) == 0) > 0.9
    assert np.mean(np.diff(turned.image[1], axis=0) == 0) < 0.7


def test_follows_its_seed():
    examples = [telling_example(np.full((9, 9), n)) for n in (1, 2)]
    first, again, other = (next(collages(examples, seed=n)).labels for n in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("classes", "count"), [(1, 1), (6, 3), (20, 8)])
def test_without_a_count_more_classes_get_more_collages(classes, count):
    examples = [telling_example(np.full((9, 9), n + 1)) for n in range(classes)]
    assert len(list(collages(examples, count=None, piece=256))) == count
