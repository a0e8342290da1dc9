"""`segment` from end to end, on scikit-image's photographs."""

import warnings

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import flowtex
from flowtex.scores import Confusion

PHOTOS = np.array([data.brick(), data.grass(), data.gravel()])


@pytest.fixture(scope="module")
def walls():
    """Three textures, each in two places. The brick wall recedes, so its two differ."""
    y, x = np.indices((512, 512))
    truth = (1 + (x // 171 + y // 256) % 3).astype(np.uint8)
    return np.choose(truth - 1, PHOTOS), truth


def segmented(image, nodata=None, **params):
    """The result, with the texts of its warnings as `notices`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", flowtex.FlowtexWarning)
        pipeline = flowtex.load("segment", params)
        result = pipeline.run(image, nodata=nodata, cache=False, workers=1).compute()
    notices = [str(each.message) for each in caught if each.category is flowtex.FlowtexWarning]
    return result.assign_attrs(notices=notices)


def score(result, truth):
    return 100 * Confusion.of(result.labels.data, truth).matched().accuracy


def town(side=1024):
    """Draw water (1), grass (2) and houses (3) in winding districts, with roads across them."""
    random = np.random.default_rng(0)

    def field(sigma):
        noise = ndimage.gaussian_filter(random.normal(size=(side // 4, side // 4)), sigma / 4)
        return ndimage.zoom(noise / noise.std(), 4, order=1)

    truth = np.where(field(30) > -0.2, 3, 1 + (field(40) > 0))
    image = np.array([[25, 32, 38], [75, 88, 62], [90, 88, 85]])[truth - 1].astype(float)
    for y, x, height, width in random.integers([0, 0, 4, 4], [side, side, 30, 30], (4000, 4)):
        if truth[y, x] == 3 or random.random() < 0.03:
            image[y + 4 : y + height + 4, x + 4 : x + width + 4] = 25
            image[y : y + height, x : x + width] = random.uniform(60, 220) + random.normal(0, 8, 3)
    image[abs(field(40)) < 0.06] = 120
    image *= np.exp(0.12 * field(20) + 0.06 * field(4))[..., None]
    image = ndimage.gaussian_filter(image, (1, 1, 0)) + random.normal(0, 2, image.shape)
    return image.clip(0, 255).astype(np.uint8), truth


def test_finds_three_textures(walls):
    image, truth = walls
    assert score(segmented(image, classes=3), truth) > 93


def test_the_parts_of_a_cluttered_scene_stay_apart():
    image, truth = town()
    labels = segmented(image).labels.data
    counts = np.array([np.bincount(labels[truth == kind], minlength=17) for kind in (1, 2, 3)])
    kind_of_segment = 1 + counts.argmax(axis=0)
    for kind in (1, 2, 3):
        assert (kind_of_segment[labels[truth == kind]] == kind).mean() > 0.6


def test_one_segment_that_varies_widely_is_called_doubtful():
    contrast = np.geomspace(0.15, 1, 384)
    result = segmented(np.uint8(120 + contrast * (PHOTOS[2, :384, :384] - 120.0)))
    assert (result.labels == 1).all()
    assert "segment 1 may hold more than one texture" in result.notices[0]
    assert result.confidence.mean() < 0.7


def test_the_seed_changes_nothing_though_little_is_surveyed(walls):
    first, second = (segmented(walls[0], seed=n, **{"surveyed.cells": 2048}) for n in (0, 1))
    np.testing.assert_array_equal(first.confidence, second.confidence)
    np.testing.assert_array_equal(first.labels, second.labels)


def test_the_borders_are_right_to_a_pixel_or_so():
    y, x = np.indices((384, 384))
    truth = np.where(np.hypot(y - 190, x - 200) < 90, 3, 1 + (x + 20 * np.sin(y / 30) > 170))
    assert score(segmented(np.choose(truth - 1, PHOTOS[:, :384, :384])), truth) > 99.3


def test_textures_that_fade_into_each_other_are_told_apart():
    x = np.indices((384, 384))[1]
    share = np.clip(0.5 + (x - 192) / 40, 0, 1)
    brick, grass, _ = PHOTOS[:, :384, :384]
    assert score(segmented(np.float32(share * brick + (1 - share) * grass)), 1 + (x >= 192)) > 96


def test_a_border_that_looks_like_the_edges_of_the_elements_is_found():
    """Pores in a bright coating, and the dark metal under it."""
    noise = np.random.default_rng(0).normal(size=(3, 768, 768))
    pores, rough = ndimage.gaussian_filter(noise[:2], (2, 5), axes=(1, 2))
    truth = 1 + (np.indices(pores.shape)[0] + 150 * rough > 480)
    image = np.where(pores > 1.2 * pores.std(), 30, np.where(truth == 1, 230, 70))
    image = ndimage.gaussian_filter(np.float32(image), 1.5) + 2 * np.float32(noise[2])
    assert score(segmented(image), truth) > 96


def test_a_seam_within_one_texture_is_no_border():
    assert (segmented(np.vstack([PHOTOS[2, :200], PHOTOS[2, 300:500, ::-1]])).labels == 1).all()


def test_hot_pixels_cost_little(walls):
    image, truth = walls
    clean = image.astype(np.uint16) * 16
    hot = np.where(np.random.default_rng(0).random(clean.shape) < 1e-3, 65535, clean)
    assert score(segmented(hot, classes=3), truth) > score(segmented(clean, classes=3), truth) - 2


@pytest.mark.parametrize("value", [1e12, -1e20])
def test_a_few_huge_values_spoil_only_their_surroundings(walls, value):
    image, truth = walls
    image = image.astype(np.float32)
    image[100:104, 100:104] = value
    assert score(segmented(image, nodata="none", classes=3), truth) > 97


def test_the_unit_of_a_band_does_not_matter(walls):
    image, truth = walls
    y, x = np.indices(image.shape)
    metres = 800 + 50 * np.sin(y / 90) * np.cos(x / 70)
    results = [
        segmented(np.dstack([image / 255, height]).astype(np.float32), classes=3)
        for height in (metres, metres / 850)
    ]
    assert score(results[0], results[1].labels.data) > 99.5
    assert score(results[0], truth) > 93


@pytest.mark.parametrize("classes", [None, 3])
@pytest.mark.parametrize("sea_level", [-50, 0])
def test_a_smooth_band_draws_no_borders(walls, sea_level, classes):
    image, truth = walls
    y, x = np.indices(image.shape)
    height = np.maximum(50 * np.sin(y / 90) * np.cos(x / 70) - sea_level, 0)
    result = segmented(np.dstack([image / 255, height]).astype(np.float32), classes=classes)
    # Unless it is told the count, it may well tell the near bricks from the far ones.
    near = (truth == 1) & (y >= 256) & (result.labels.max().item() == 4)
    assert score(result, np.where(near, 4, truth)) > 98


def test_grey_in_three_bands_is_grey(walls):
    image = walls[0][:256, :340]
    assert score(segmented(np.dstack([image] * 3)), segmented(image).labels.data) > 99.5


def test_counts_by_a_band_beyond_the_third_and_numbers_by_size():
    truth = np.digitize(np.indices((200, 360))[1], [160, 280]).astype(np.uint8) + 1
    image = np.repeat(PHOTOS[1, :200, :360, None] // 2, 5, axis=2)
    image[..., 4] += 40 * truth
    assert (segmented(image).labels.data == truth).mean() > 0.97


@pytest.mark.parametrize("image", [*PHOTOS, np.random.default_rng(0).random((300, 300, 3))])
def test_one_texture_stays_whole(image):
    assert (segmented(image).labels == 1).all()


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("classes", [None, 3])
def test_the_edge_between_flat_regions_is_no_class(noise, classes):
    y, x = np.indices((300, 360))
    truth = np.where(np.hypot(y - 150, x - 180) < 80, 3, 1 + (x > y)).astype(np.uint8)
    image = np.array([0, 40, 200, 120])[truth] + np.random.default_rng(0).normal(0, noise, y.shape)
    result = segmented(image.astype(np.float32), classes=classes)
    assert result.labels.max() == 3
    assert score(result, truth) > 98.5


def test_says_when_it_was_made_to_split_or_to_join():
    image = np.hstack([PHOTOS[0, :256, :200], PHOTOS[1, :256, :200]])
    right = segmented(image, classes=2)
    assert not right.notices
    assert right.confidence.median() > 0.9

    split = segmented(PHOTOS[1, :256, :400], classes=2)
    assert "segments 1 and 2 may be one texture" in split.notices[0]
    assert split.confidence.median() < 0.5

    stripes = np.tile(np.uint8([60, 60, 190, 190]), (256, 30))
    joined = segmented(np.hstack([image, stripes]), classes=2)
    assert "segment 1 may hold more than one texture" in joined.notices[0]
    assert joined.confidence.quantile(0.2) < 0.5 < joined.confidence.quantile(0.8)


def test_more_classes_than_textures_give_the_elements():
    y, x = np.indices((320, 320))
    truth = 1 + (np.hypot(y % 64 - 32, x % 64 - 32) < 22).astype(np.uint8)
    assert score(segmented(PHOTOS[1, :320, :320] // 2 + 50 * truth, classes=2), truth) > 80


def test_a_rare_texture_is_found_though_little_is_surveyed():
    image = np.pad(PHOTOS[1], [(0, 1024), (0, 1024)], "symmetric")
    image[900:1050, 300:450] = PHOTOS[0, :150, :150]
    labels = segmented(image, **{"surveyed.cells": 4096}).labels.data
    assert (labels[915:1035, 315:435] == 2).mean() > 0.95
    assert (labels == 1).mean() > 0.985


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (9, 17), (40, 40), (300, 7)])
@pytest.mark.parametrize("params", [{}, {"classes": 5}, {"classes": 2, "pooling": 0, "rounds": 0}])
def test_takes_any_small_image(shape, params):
    result = segmented(PHOTOS[0, : shape[0], : shape[1]], **params)
    assert 1 <= result.labels.min() <= result.labels.max() <= params.get("classes", 16)
    assert 0 <= result.confidence.min() <= result.confidence.max() <= 1 + 1e-5


@pytest.mark.parametrize("classes", [None, 4])
def test_a_constant_image_is_one_class(classes):
    assert (segmented(np.full((100, 120), 7, np.uint8), classes=classes).labels == 1).all()


def test_no_data_makes_no_class(walls):
    image, truth = walls
    y, x = np.indices(image.shape)
    hole = (x + y < 200) | (abs(y - 380) < 20)
    result = segmented(np.where(hole, np.nan, image).astype(np.float32), classes=3)
    np.testing.assert_array_equal(result.labels == 0, hole)
    assert score(result, truth * ~hole) > 92
