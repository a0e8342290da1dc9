"""`classify` from end to end, on scikit-image's photographs and on drawn lines."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from skimage import data

import flowtex
from flowtex.scores import Confusion

Y, X = np.indices((250, 310))


def mosaic(top=0):
    """Brick and grass side by side, around a disc of gravel."""
    truth = np.where(np.hypot(Y - 125, X - 155) < 75, 3, 1 + (X > 155)).astype(np.uint8)
    photos = [each()[top : top + 250, :310] for each in (data.brick, data.grass, data.gravel)]
    return np.choose(truth - 1, photos), truth


def dabs(truth):
    return truth * ((Y % 40 < 6) & (X % 40 < 6))


def threads(seed):
    """Dark curves, two pixels wide, on noisy ground that is lit unevenly."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=Y.shape), 22)
    on = abs(field) < np.hypot(*np.gradient(field))
    image = ndimage.gaussian_filter(1 - 0.3 * on, 0.6) * (120 + X / 4) + random.normal(
        0, 5, Y.shape
    )
    return image.astype(np.uint8), (1 + on).astype(np.uint8)


def trained(pairs, graph="classify", params=None, **options):
    return flowtex.load(graph, params).train(pairs, workers=1, cache=False, **options)


def applied(pipeline, image, output="labels", **options):
    return pipeline.run(image, [output], cache=False, workers=1, **options)[output].compute()


def weights(pipeline):
    vote = pipeline.model.learned["vote", None]
    return dict(zip(vote["view"].values.tolist(), vote["weight"].values.tolist(), strict=True))


@pytest.fixture(scope="module")
def textures():
    image, truth = mosaic()
    pair = image.astype(np.uint16) * 16, dabs(truth)
    return trained([pair], classes=["brick", "grass", "gravel"])


@pytest.fixture(scope="module")
def lines():
    """The lines get as many labels as the ground, which is twenty times as large."""
    pairs = []
    for image, truth in map(threads, range(3)):
        pairs.append((image, truth * np.where(truth == 2, X % 60 < 20, Y % 60 == 7)))
    return trained(pairs)


def test_it_learns_textures_from_dabs_and_doubts_where_it_errs(textures):
    image, truth = mosaic(top=260)
    result = textures.run(image.astype(np.uint16) * 16, cache=False, workers=1).compute()
    right, confidence = result.labels.data == truth, result.confidence.data
    assert right.mean() > 0.9
    assert confidence[~right].mean() < confidence[right].mean() - 0.15
    assert abs(confidence.mean() - right.mean()) < 0.05
    assert result.probabilities["class"].values.tolist() == ["brick", "grass", "gravel"]
    np.testing.assert_allclose(result.probabilities.sum("class"), 1, atol=1e-5)
    np.testing.assert_allclose(result.probabilities.max("class"), confidence, atol=1e-5)
    assert np.mean(result.probabilities.data.argmax(0) + 1 == result.labels.data) > 0.995


def test_the_same_defaults_find_thin_lines_at_their_true_area(lines):
    image, truth = threads(9)
    labels = applied(lines, image).data
    table = Confusion.of(labels, truth)
    assert table.iou[2] > 0.8
    assert np.sum(labels == 2) == pytest.approx(np.sum(truth == 2), rel=0.15)
    assert lines.training.held_as == "whole images"
    assert lines.training.held_out.mean_recall == pytest.approx(table.mean_recall, abs=0.05)
    assert lines.training.calibration_error < 0.03


def test_a_view_with_no_weight_is_never_computed(lines, tmp_path):
    used = {name for name, weight in weights(lines).items() if weight}
    assert "smooth_regions" not in used
    tally = lines.write(threads(9)[0], tmp_path / "out.png", cache=False)
    assert {f"views.{name}" for name in used} <= tally.seconds.keys()
    assert not {"views.regions", "views.near"} & tally.seconds.keys()


def precipitates(seed, level):
    """Blobs that are a little darker than the noisy ground, at an exposure of `level`."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=Y.shape), 7)
    inside = field > 0.4 * field.std()
    image = level - 14 * ndimage.gaussian_filter(1.0 * inside, 1) + random.normal(0, 3, Y.shape)
    return image.astype(np.uint8), (1 + inside).astype(np.uint8)


def test_a_model_from_one_image_survives_another_exposure():
    image, truth = precipitates(0, 130)
    model = trained([(image, truth * (Y % 50 < 3) * (X % 70 < 40))])
    assert "rests on one image" in " ".join(model.training.advice(model.model.legend))
    for level in (105, 160):
        image, truth = precipitates(1, level)
        assert Confusion.of(applied(model, image).data, truth).mean_iou > 0.85


def test_a_few_points_on_noisy_bands_give_a_map_with_every_class():
    random = np.random.default_rng(0)
    field = ndimage.gaussian_filter(random.normal(size=(100, 100)), 2)
    truth = np.uint8(1 + np.digitize(field, np.percentile(field, [78, 92, 97])))
    bands = np.float32(random.normal(0, 0.3, (5, 30))[truth] + random.normal(size=(100, 100, 30)))
    points = np.zeros_like(truth)
    for label in range(1, 5):
        points.flat[random.choice(np.flatnonzero(truth == label), 25, replace=False)] = label
    labels = applied(trained([(bands, points)], axes="yxc"), bands).data
    assert min(Confusion.of(labels, truth).recall.values()) > 0.5


def test_a_plain_river_with_one_short_stroke_stays_on_the_map():
    image, truth = mosaic()
    river = abs(Y - 20 - 8 * np.sin(X / 25)) < 1.5
    image = np.where(river, 5, image // 2 + 100)
    labels = np.where(river, 4 * (abs(X - 60) < 3), dabs(truth))
    found = applied(trained([(image, labels.astype(np.uint8))]), image).data
    assert Confusion.of(1 + (found == 4), 1 + river).iou[2] > 0.6


def test_one_pixel_stars_are_found_when_they_are_what_was_labelled():
    random = np.random.default_rng(0)
    stars = random.random(Y.shape) < 0.002
    sky = random.normal(300, 10, Y.shape) + stars * random.uniform(200, 5000, Y.shape)
    labels = np.uint8(np.where(stars, 2, Y % 25 == 0) * (X < 150))
    found = applied(trained([(np.uint16(sky), labels)]), np.uint16(sky)).data
    assert Confusion.of(found[:, 160:], 1 + stars[:, 160:]).iou[2] > 0.9


def test_the_score_says_when_it_rests_on_little(lines, textures):
    assert (lines.training.caveat, textures.training.caveat) == ("", "one image")
    image, truth = mosaic()
    once = trained([(image, truth * (abs(Y - 125) < 2) * (X % 130 < 50))])
    assert once.training.caveat == "one image and on very few strokes"


def test_the_painting_loop_names_an_image_that_is_unlike_the_labelled_ones():
    (first, truth), alike, unlike = threads(0), threads(1)[0], data.gravel()[:250, :310]
    with flowtex.load("classify").interactive([first, alike, unlike], workers=1) as live:
        live.fit([dabs(truth), None, None])
        assert live.notices(1) == []
        with pytest.warns(flowtex.FlowtexWarning, match="unlike the training images"):
            assert len(live.notices(2)) == 1
        live.fit([dabs(truth), None, dabs(truth)])
        assert live.notices(2) == []


def test_hot_pixels_cost_under_two_points(textures):
    image, truth = mosaic(top=260)
    clean = image.astype(np.uint16) * 16
    hot = np.where(np.random.default_rng(0).random(clean.shape) < 1e-3, 65535, clean)
    before, after = (np.mean(applied(textures, each).data == truth) for each in (clean, hot))
    assert after > before - 0.02


def test_a_bands_unit_does_not_matter():
    (image, truth), height = mosaic(), 800 + 50 * np.sin(Y / 40) * np.cos(X / 30)
    found = []
    for bands in ([image / 255, height], [image * 40.0, (height - 750) / 1e5]):
        stack = np.float32(bands)
        model = trained([(stack, dabs(truth))], axes="cyx", holdout=False)
        found.append(applied(model, stack).data)
    assert np.mean(found[0] == truth) > 0.9
    assert np.mean(found[0] == found[1]) > 0.99


def test_it_says_when_an_image_is_unlike_the_training_images(lines):
    with warnings.catch_warnings(action="error", category=flowtex.FlowtexWarning):
        applied(lines, threads(8)[0])
    with pytest.warns(flowtex.FlowtexWarning, match="unlike the training images"):
        applied(lines, data.gravel()[:200, :200])


def test_collages_are_made_of_every_input(tmp_path):
    """Only the further input tells the classes apart, and only the collages' view is asked."""
    (tmp_path / "two.yaml").write_text("""
flowtex: 1
inputs: [image, height]
nodes:
  more: {use: collages, in: image, with: {count: 1}}
  view: {use: class_evidence, in: {labels: labels, a: more, b: height}, with: {made_up: true}}
  decision: {use: argmax, in: view}
outputs: {labels: decision.labels}
""")
    truth = mosaic()[1]
    image, inputs = (
        np.dstack([data.grass()[:250, :310]] * 3),
        {"height": np.float32(100 * truth.astype(int))},
    )
    model = trained([(image, dabs(truth))], tmp_path / "two.yaml", inputs=inputs)
    assert np.mean(applied(model, image, inputs=inputs).data == truth) > 0.99


def test_a_model_runs_without_the_extras(lines, tmp_path):
    lines.save(tmp_path / "m.ftx")
    tifffile.imwrite(tmp_path / "in.tif", image := threads(9)[0])
    missing = dict.fromkeys(["torch", "transformers", "onnx", "onnxruntime", "napari"])
    script = (
        f"import sys; sys.modules.update({missing}); import flowtex; "
        "flowtex.load('m.ftx').write('in.tif', 'out.tif', cache=False)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), applied(lines, image))
