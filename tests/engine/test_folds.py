"""Which labels are held out together, and what training then reports."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flowtex
from flowtex import FOLDS, Box
from flowtex.learn.folds import CELL, LABELLED_CELL, SHORT, STROKE_FOLDS, make_folds

NEAREST = """
    grey: {use: toy_grey, in: image}
    classes: {use: toy_nearest, in: {image: grey, labels: labels}}
"""


def cells_of(*masks):
    """Each entry of a mask stands for one square."""
    found = [
        (image, 0, row, column, mask[row, column], CELL**2)
        for image, mask in enumerate(map(np.array, masks))
        for row, column in np.argwhere(mask)
    ]
    return np.array(found, LABELLED_CELL)


def groups_at(folds, image, shape):
    return folds.maps[image].read(Box.of(shape).refined(CELL))[::CELL, ::CELL]


def test_whole_images_are_held_out_when_every_class_is_in_several():
    folds = make_folds(cells_of(*[[[1, 0, 2, 0, 1]]] * 12), 12)
    ids = [np.unique(groups_at(folds, image, (4, 9))).item() for image in range(12)]
    assert folds.whole_images
    assert len(set(ids)) == 12
    assert np.bincount(np.mod(ids, FOLDS)).tolist() == [12 // FOLDS] * FOLDS


def test_only_the_image_that_holds_all_of_a_class_is_split():
    folds = make_folds(cells_of([[1, 0, 1]], [[1, 0, 2, 0, 2]], [[0]]), 3)
    assert len(np.unique(groups_at(folds, 0, (1, 3)))) == 1
    assert len(np.unique(groups_at(folds, 1, (1, 5)))) == 3
    assert folds.testable_classes() == {1, 2}


@pytest.mark.parametrize("seed", range(5))
def test_a_stroke_stays_whole_and_every_class_is_in_every_fold(seed):
    from scipy import ndimage

    random = np.random.default_rng(seed)
    mask = random.integers(1, 4, (30, 40)) * (random.random((30, 40)) < 0.3)
    folds = make_folds(cells_of(mask), 1)
    groups = groups_at(folds, 0, mask.shape)
    for label in (1, 2, 3):
        strokes, count = ndimage.label(mask == label, np.ones((3, 3)))
        assert all(np.ptp(groups[strokes == n]) == 0 for n in range(1, count + 1))
        shares = np.bincount(groups[mask == label] % FOLDS) / np.sum(mask == label)
        np.testing.assert_allclose(shares, 1 / STROKE_FOLDS, atol=0.03)
    window = Box(37, 101, 250, 333)
    whole = folds.maps[0].read(Box(0, 0, 480, 640))
    np.testing.assert_array_equal(folds.maps[0].read(window), whole[window.slices])


def test_a_lone_polygon_is_cut_and_a_lone_dab_is_not_held_out():
    folds = make_folds(cells_of([[1] * 9 + [0, 2]]), 1)
    assert sorted(groups_at(folds, 0, (1, 9))[0] % FOLDS) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert 1 in folds.cut
    assert folds.testable_classes() == {1}


@pytest.mark.parametrize(("length", "places"), [(SHORT, 1), (SHORT + 1, STROKE_FOLDS)])
def test_the_parts_of_a_short_stroke_are_one_place(length, places):
    groups = groups_at(make_folds(cells_of([[2, 0, 2, *[1] * length]]), 1), 0, (1, 3 + length))[0]
    assert len(set(groups[3:])) == STROKE_FOLDS
    assert len(set(groups[3:] // FOLDS)) == places
    assert len(set(groups[[0, 2, 3]] // FOLDS)) == 3


def test_a_long_stroke_cannot_vouch_for_itself(graph):
    """Each stroke has a brightness of its own, and another class's stroke is always nearer."""
    image, labels = np.zeros((2, 400, 600), np.uint8)
    for number, (level, label) in enumerate([(0, 1), (40, 2), (200, 2), (240, 1)]):
        image[100 * number :] = level
        labels[100 * number + 50] = label
    training = flowtex.load(graph(NEAREST)).train([(image, labels)]).training
    assert training.held_as == "whole strokes and polygons"
    assert training.held_out.total == 2 * 600
    assert training.held_out.mean_recall <= 0.5


def stripes(levels, labels):
    """An image of flat stripes, with a stroke along each."""
    image = np.repeat(np.uint8(levels), 64)[:, None].repeat(200, 1)
    strokes = np.zeros_like(image)
    strokes[32::64] = np.array(labels)[:, None]
    return image, strokes


def test_a_class_that_is_missed_on_its_own_labels_is_named_with_its_double(graph, cli):
    image, strokes = stripes([10, 200, 200] * 3, [1, 2, 3] * 3)
    Image.fromarray(image).save("image.png")
    Image.fromarray(strokes).save("strokes.png")
    given = ["--image", "image.png", "--labels", "strokes.png", "--classes", "sea,sand,salt"]
    code, said = cli("train", graph(NEAREST), *given, "-o", "model.ftx")
    assert code == 0 and Path("model.ftx").exists()
    assert "held-out mean recall: 66.7%" in said
    assert "class 3 (salt) is mostly missed even on its own labels: 0% is found" in said
    assert "taken for class 2 (sand)" in said


def test_a_class_that_differs_between_images_asks_for_more_labels(graph):
    pairs = [stripes([20, 35], [1, 2]), stripes([20, 60], [1, 2])]
    pairs[0][1][96, 50:] = 0
    training = flowtex.load(graph(NEAREST)).train(pairs).training
    assert training.held_as == "whole images"
    assert training.missed == {2: (0, 1, False)}


def test_a_node_reads_the_folds_that_were_dealt():
    folds = make_folds(cells_of(*[[[1, 0, 2]]] * 4), 4)
    ids = [groups_at(folds, image, (1, 3))[0, 0] for image in range(4)]
    held_out = flowtex.CrossValidation(np.array([*ids, 0, flowtex.MADE_UP + 2]))
    assert held_out.folds().tolist() == [*folds.of_cells[::2], held_out.count, 2]
    assert len(set(held_out.places()[:4])) == 4
    assert held_out.made_up().tolist() == [False] * 5 + [True]


def test_nearby_planes_of_a_volume_are_held_out_together():
    planes = [3, 4, 6, 20, 21, 40, *range(60, 100)]
    cells = np.array([(0, z, 0, n, n, 9) for z in planes for n in (1, 2)], LABELLED_CELL)
    folds = make_folds(cells, 1, aspect=2)
    ids = folds.maps[0].read(Box(0, 0, 1, 1).through(0, 100))[:, 0, 0]
    slabs = [[z for z in planes if ids[z] == each] for each in dict.fromkeys(ids[planes])]
    assert slabs[:4] == [[3, 4, 6], [20, 21], [40], [*range(60, 76)]] and folds.whole_images
    assert ids[12] == ids[6] and ids[14] == ids[20]
