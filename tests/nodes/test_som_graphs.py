"""The SOM paper's graphs, and the whole-image nodes, through the engine."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import flowtex
from flowtex.scores import Confusion


def labels_of(pipe, image, output="labels"):
    return pipe.run(image, [output], cache=False, workers=1)[output].compute(scheduler="sync").data


def mosaic(truth, corner=0):
    """Brick, grass and gravel where `truth` is 1, 2 and 3."""
    window = np.s_[corner : corner + truth.shape[0], corner : corner + truth.shape[1]]
    return np.choose(truth - 1, [each()[window] for each in (data.brick, data.grass, data.gravel)])


STRIPES = np.tile(np.repeat(np.uint8([1, 2, 3]), 100), (200, 1))


def matched(found, truth):
    return Confusion.of(found, truth).matched().accuracy


def test_som_parts_three_photographed_textures_however_they_are_stored():
    pipe, image = flowtex.load("som", {"classes": 3}), mosaic(STRIPES)
    found = labels_of(pipe, image)
    assert matched(found, STRIPES) > 0.9
    for stored in (image.astype(np.uint16) * 16, image.astype(np.float32) / 255):
        assert (labels_of(pipe, stored) == found).mean() > 0.9999


def test_som_counts_the_textures_of_a_colour_image_itself():
    tints = np.array([[1, 0.6, 0.5], [0.5, 1, 0.5], [0.8, 0.8, 1]])
    image = np.uint8(mosaic(STRIPES)[..., None] * tints[STRIPES - 1])
    found = labels_of(flowtex.load("som"), image)
    assert found.max() == 3
    assert matched(found, STRIPES) > 0.9


@pytest.mark.parametrize("shape", [(1, 1), (40, 50, 3)])
def test_a_constant_image_is_one_segment(shape):
    assert (labels_of(flowtex.load("som", {"classes": 4}), np.full(shape, 9, np.uint8)) == 1).all()


def test_another_number_of_classes_refits_and_refilters_nothing(tmp_path):
    def worked(classes):
        pipe = flowtex.load("som", {"classes": classes})
        out = tmp_path / f"{classes}.png"
        return set(pipe.write(mosaic(STRIPES), out, cache=tmp_path / "cache", workers=1).seconds)

    above = {"features.bank", "features.energy", "scaled", "map", "units"}
    assert above <= worked(2)
    assert not above & worked(3)


def test_som_label_names_the_segments_of_another_image():
    ids = np.uint8([0, 2, 5, 9])
    pipe = flowtex.load("som-label", {"map.samples": 1500, "probabilities.samples": 1500})
    pipe.train([(mosaic(STRIPES), ids[STRIPES])], holdout=False, workers=1, cache=False)
    truth = STRIPES[:, ::-1]
    result = pipe.run(mosaic(truth, 210), cache=False, workers=1).compute(scheduler="sync")
    assert (result["labels"].data == ids[truth]).mean() > 0.9
    assert (result["labels"].data == ids[truth]).mean() > (
        result["unsegmented"] == ids[truth]
    ).mean()
    assert result["probabilities"].shape == (3, *truth.shape)
    np.testing.assert_allclose(result["probabilities"].sum("class"), 1, atol=1e-5)


REGIONS = """
flowtex: 1
inputs: [image]
nodes:
  grey: {use: luminance, in: image}
  bright: {use: threshold, in: grey, with: {level: 0}}
  regions: {use: connected_regions, in: bright}
  area: {use: region_area, in: bright}
  merged: {use: merge_blobs, in: {labels: bright, area: area}, with: {size: 12}}
  equalised: {use: equalise, in: grey}
outputs: {regions: regions, area: area, merged: merged, equalised: equalised}
"""


def test_regions_and_histograms_span_the_engines_blocks_and_skip_no_data(tmp_path):
    (tmp_path / "regions.yaml").write_text(REGIONS)
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1100, 1200)), 3)
    image = np.float32(np.round(image * 500) + 0.5)
    image[:, 500:503] = image[1024:, 1024:] = np.nan
    valid = ~np.isnan(image)
    pipe = flowtex.load(tmp_path / "regions.yaml")
    result = pipe.run(image, tile=700, cache=False, workers=1).compute(scheduler="sync")

    (above, count), (below, more) = ndimage.label(image > 0), ndimage.label(image < 0)
    regions = (above + (below + count) * (below > 0))[valid]
    assert result["regions"].max() == count + more
    assert len(np.unique(regions * 2**20 + np.int64(result["regions"].data[valid]))) == count + more
    area = np.bincount(regions)[regions]
    np.testing.assert_array_equal(result["area"].data[valid], area)

    changed = result["merged"].data[valid] != 1 + (image[valid] > 0)
    assert not changed[area >= 12**2].any()
    assert changed[area < 12**2].mean() > 0.95

    ranks = np.sort(image[valid]).searchsorted(image[valid], side="right")
    np.testing.assert_allclose(result["equalised"].data[valid], ranks / valid.sum(), atol=1e-7)
