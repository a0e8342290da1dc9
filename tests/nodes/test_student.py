"""The U-Net that learns from a vote. Running it needs no extra, and training it does."""

from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex_nodes.pretrained.pytorch import PACKAGES
from flowtex_nodes.student import batches, lessons, network, training

trains = pytest.mark.skipif(
    not all(map(find_spec, PACKAGES)), reason="needs the extra `deep`: pip install '.[deep]'"
)
GRAPH = """
flowtex: 1
params: {weight: 2.0}
nodes:
  vote: {use: class_evidence, in: {image: image, labels: labels}, with: {noise: 0.1, drift: 0}}
  student:
    use: student_evidence
    in: {image: image, teacher: vote, labels: labels}
    with: {steps: 120}
  both:
    use: second_opinion
    in: {evidence: vote, opinion: student, merit: student.network}
    with: {weight: $weight}
  decided: {use: argmax, in: both}
outputs: {labels: decided.labels, odds: both}
"""


def random_weights(bands, classes):
    random = np.random.default_rng(bands)
    weights = training.first_weights(bands, classes, random)
    return {n: 2 * w + np.float32(random.normal(0, 0.05, w.shape)) for n, w in weights.items()}


def blobs(seed, shape=(150, 170)):
    """Classes 3 and 8 in so much noise that one pixel in 20 is misread, and some lines of them."""
    random = np.random.default_rng(seed)
    bright = ndimage.gaussian_filter(random.normal(size=shape), 7) > 0
    truth, strokes = np.where(bright, 8, 3).astype(np.uint8), np.zeros(shape, np.uint8)
    strokes[::40] = truth[::40]
    return np.float32(0.3 + 0.4 * bright + random.normal(0, 0.12, shape)), strokes, truth


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    path = tmp_path_factory.mktemp("student") / "graph.yaml"
    path.write_text(GRAPH)
    return path


@pytest.fixture(scope="module")
def trained(graph):
    def train(params=None, pairs=None, **options):
        pairs = pairs or [blobs(seed)[:2] for seed in range(3)]
        return flowtex.load(graph, params).train(pairs, unlabelled=0, cache=False, **options)

    return train


@pytest.fixture(scope="module")
def model(trained):
    return trained()


@trains
@pytest.mark.parametrize("bands, classes", [(1, 2), (4, 5)])
def test_it_runs_as_it_was_trained(bands, classes):
    import torch

    pixels = torch.randn(1, bands, 176, 192, generator=torch.Generator().manual_seed(0))
    trainee = training.Trainee(random_weights(bands, classes))
    with torch.no_grad():
        trainee(3 * pixels + 1)  # So that the normalisations do something.
        for norm in trainee.norms.values():
            norm.eval()
        odds = torch.nn.functional.pixel_shuffle(trainee(pixels).flatten(1, 2), 2)[0].numpy()
    expected = np.maximum(odds - odds.max(axis=0), -network.SURE)[:, 64:-64, 64:-64]
    assert expected.std() > 0.01
    np.testing.assert_allclose(
        network.answer(pixels[0].numpy(), trainee.weights()), expected, atol=1e-4
    )


def test_a_part_of_a_window_has_the_same_bits():
    bands = np.random.default_rng(0).normal(size=(3, 208, 256)).astype(np.float32)
    weights = random_weights(3, 3)
    part = network.answer(bands[:, 16:-32, 48:], weights)
    np.testing.assert_array_equal(part, network.answer(bands, weights)[:, 16:-32, 48:])


def test_many_bands_become_six_and_no_value_is_huge():
    levels = np.float32([0, 0.2, 0.4, 0.6, 0.5, 0.7, 1e30, -1e30])[:, None, None]
    found = network.few_bands(np.tile(levels, (2, 2)))[:, 0, 0]
    np.testing.assert_allclose(found, [-0.4, 0, 0, 0.2, 2, -2], atol=1e-6)


def test_a_label_overrules_the_teacher_and_no_data_teaches_nothing():
    teacher = np.float32([[[0, 0, 0, 0, 0]], [[-9, 0, -9, -9, -9]]])
    labels, valid = np.array([[-1, -1, 0, 1, 1]]), np.array([[1, 1, 1, 1, 0]], bool)
    made = lessons.lesson(np.zeros((1, 1, 5)), teacher, labels, valid)
    assert made.classes.tolist() == [[0, 0, 0, 1, 0]]
    assert made.weights.tolist() == [[1, 0, lessons.LABEL_WEIGHT, lessons.LABEL_WEIGHT, 0]]
    assert made.sureness.tolist() == [[1, 0, 1, 0, 0]]
    assert made.marks.tolist() == [[0, 0, 2], [1, 0, 3]]


@pytest.mark.parametrize("shape", [(40, 60), (150, 300)])
def test_classes_and_weights_move_with_their_pixels(shape, monkeypatch):
    monkeypatch.setattr(batches, "_exposed", lambda bands, random: bands)
    classes = np.int64(blobs(0, shape)[2] == 8)
    teacher = np.float32([0 * classes, np.where(classes, 9, -9)])
    labels = np.where(classes, 1, -1)
    made = lessons.lesson(classes[None], teacher, labels, np.ones(shape, bool))
    for batch in islice(batches.batches([made], np.random.default_rng(0)), 10):
        plain = abs(batch.bands[:, 0] - 0.5) > 0.3
        assert plain.mean() > 0.9
        np.testing.assert_array_equal((batch.bands[:, 0] > 0.5)[plain], batch.classes[plain])
        np.testing.assert_array_equal(batch.weights > 1, batch.classes)


@trains
def test_it_does_better_than_its_teacher(model):
    image, _, truth = blobs(9)
    found = model.run(image, ["vote", "labels"], cache=False).compute()
    assert model.model.learned["student", None]["trust"] == 1
    assert (found["vote"].idxmax("class") != truth).mean() > 0.04
    assert (found["labels"] != truth).mean() < 0.025


@trains
def test_a_saved_model_has_no_seams(model, tmp_path):
    image = blobs(9, (201, 333))[0]
    model.save(tmp_path / "model.ftx")
    tiled = flowtex.load(tmp_path / "model.ftx").run(image, ["odds"], tile=100, cache=False)
    whole = model.run(image, ["odds"], cache=False)
    np.testing.assert_array_equal(tiled["odds"], whole["odds"])


@trains
def test_it_adds_nothing_to_the_held_out_score(model, trained):
    without = trained({"weight": 0})
    assert ("student", None) not in without.model.learned
    np.testing.assert_array_equal(model.training.held_out.counts, without.training.held_out.counts)


@trains
def test_training_gives_the_same_bits_on_any_workers(trained):
    one, two = (trained({"student.steps": 5}, workers=n).model.learned for n in (1, 2))
    xr.testing.assert_identical(one["student", None], two["student", None])


@trains
def test_one_that_has_not_learned_is_never_computed(trained):
    pipeline, image = trained({"student.steps": 1}), blobs(9)[0]
    assert "student" not in pipeline.plan(image).job.plan.steps
    found = pipeline.run(image, ["vote", "odds"], cache=False).compute()
    np.testing.assert_array_equal(found["odds"], found["vote"])


@trains
def test_it_trains_on_a_tiny_image_with_holes_and_many_classes(trained):
    labels = np.arange(1, 41, dtype=np.uint8).reshape(4, 10).repeat(5, 0).repeat(5, 1)
    image = np.float32(labels / 40)
    image[:2] = np.nan
    pipeline = trained({"student.steps": 3}, [(image, labels)], holdout=False)
    assert all(np.isfinite(e).all() for e in pipeline.model.learned["student", None].values())


@trains
def test_a_preview_leaves_it_out(graph):
    image, strokes, truth = blobs(0)
    with flowtex.load(graph).interactive(image, cache=False) as live:
        assert (live.fit(strokes).predict() == truth).mean() > 0.9
        with pytest.raises(flowtex.FlowtexError, match="does not fit 'student'"):
            live.predict(output="student")
