"""The U-Net that learns from a vote."""

from itertools import islice

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import flowtex
from flowtex_nodes.student import batches, learning, lessons, network

GRAPH = """
flowtex: 1
params: {weight: 2.0}
nodes:
  vote: {use: class_evidence, in: {image: image, labels: labels}, with: {noise: 0.1, drift: 0}}
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  student:
    use: student_evidence
    in: {image: image, teacher: vote, labels: labels, typical: typical}
    with: {steps: 120}
  both:
    use: second_opinion
    in: {evidence: vote, opinion: student, merit: student.network}
    with: {weight: $weight, alone: true}
  decided: {use: argmax, in: both}
outputs: {labels: decided.labels, odds: both}
"""


def random_weights(bands, classes):
    random, weights = np.random.default_rng(bands), {}
    for name, (inputs, units, side, _) in network.unet(bands, classes).layers.items():
        kernels = random.normal(0, 1.5 / side / inputs**0.5, (units, inputs, side, side))
        weights[name] = np.float32(kernels)
        weights[f"{name} biases"] = np.float32(random.normal(0, 0.05, units))
    return weights


def blobs(seed, shape=(150, 170), noise=0.12):
    """Classes 3 and 8 in so much noise that one pixel in 20 is misread, and some lines of them."""
    random = np.random.default_rng(seed)
    bright = ndimage.gaussian_filter(random.normal(size=shape), 7) > 0
    truth, strokes = np.where(bright, 8, 3).astype(np.uint8), np.zeros(shape, np.uint8)
    strokes[::40] = truth[::40]
    return np.float32(0.3 + 0.4 * bright + random.normal(0, noise, shape)), strokes, truth


def lesson_of(image, truth, strokes):
    """A lesson whose teacher is sure of the truth."""
    teacher = np.float32([np.where(truth == n, 0, -5) for n in (3, 8)])
    labels = np.where(strokes, strokes == 8, -1)
    return lessons.lesson(image[None] - 0.5, teacher, labels, np.ones(truth.shape, bool))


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


def test_a_part_of_a_window_has_the_same_bits():
    bands = np.random.default_rng(0).normal(size=(3, 208, 256)).astype(np.float32)
    weights = random_weights(3, 3)
    part = network.log_odds(bands[:, 16:-32, 48:], weights)
    assert part.std() > 0.01
    np.testing.assert_array_equal(part, network.log_odds(bands, weights)[:, 16:-32, 48:])


def test_many_bands_become_six_and_no_value_is_huge():
    levels = np.float32([0, 0.2, 0.4, 0.6, 0.5, 0.7, 1e30, -1e30])[:, None, None]
    found = network.few_bands(np.tile(levels, (2, 2)))[:, 0, 0]
    np.testing.assert_allclose(found, [-0.4, 0, 0, 0.2, 2, -2], atol=1e-6)


def test_a_label_overrules_the_teacher_and_no_data_teaches_nothing():
    teacher = np.float32([[[0, 0, 0, 0, 0]], [[-9, 0, -9, -9, -9]]])
    labels, valid = np.array([[-1, -1, 0, 1, 1]]), np.array([[1, 1, 1, 1, 0]], bool)
    made = lessons.lesson(np.zeros((1, 1, 5)), teacher, labels, valid)
    assert made.classes.tolist() == [[0, 0, 0, 1, 0]]
    assert made.weights.tolist() == [[1, 0, lessons.LABEL_WEIGHT, lessons.LABEL_WEIGHT / 2, 0]]
    assert made.marks.tolist() == [[0, 0, 2], [1, 0, 3]]


@pytest.mark.parametrize("shape", [(40, 60), (150, 300)])
def test_classes_and_weights_move_with_their_pixels(shape, monkeypatch):
    monkeypatch.setattr(batches, "_vary_exposure", lambda bands, *_: bands)
    truth = blobs(0, shape)[2]
    made = lesson_of(np.float32(truth == 8), truth, truth * (truth == 8))
    for batch in islice(batches.batches([made], np.random.default_rng(0)), 10):
        plain = abs(batch.bands[0]) > 0.3
        assert plain.mean() > 0.9
        np.testing.assert_array_equal((batch.bands[0] > 0)[plain], batch.classes[plain])
        np.testing.assert_array_equal(batch.weights > 1, batch.classes)


def test_the_gradient_is_that_of_the_weighted_cross_entropy():
    random = np.random.default_rng(0)
    classes, weights = random.integers(3, size=(2, 4, 6)), random.random((2, 4, 6), np.float32)
    odds, nudge = random.normal(size=(2, 12, 2, 2, 3))

    def loss(odds):
        chances = np.exp(network.by_pixel(odds).astype(float))
        own = np.take_along_axis(chances / chances.sum(axis=0), classes[None], axis=0)[0]
        return np.mean(-weights * np.log(own))

    slope = (loss(odds + 0.01 * nudge) - loss(odds - 0.01 * nudge)) / 0.02
    gradient = batches.Crops(None, classes, weights).gradient(odds)
    assert np.sum(gradient * nudge) == pytest.approx(slope, rel=0.01)


def test_it_does_better_than_its_teacher(model):
    image, _, truth = blobs(9)
    found = model.run(image, ["vote", "labels"], cache=False).compute()
    assert (found["vote"].idxmax("class") != truth).mean() > 0.04
    assert (found["labels"] != truth).mean() < 0.025


def test_it_is_about_as_sure_as_its_teacher(model):
    found = model.run(blobs(9)[0], ["vote", "student"], cache=False).compute()
    teacher, student = (float((1 / np.exp(found[n]).sum("class")).mean()) for n in found)
    assert student == pytest.approx(teacher, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "enough, errors, suffices", [(20_000, 0.2, True), (30_000, 0.2, False), (20_000, 0.002, False)]
)
def test_it_suffices_after_enough_lessons_from_a_teacher_that_errs(
    monkeypatch, enough, errors, suffices
):
    monkeypatch.setattr(learning, "ENOUGH_PIXELS", enough)
    image, strokes, truth = blobs(0)
    plain = np.full_like(truth, 3)  # A lesson of one class shows no border, and does not count.
    given = [lesson_of(image, truth, strokes), lesson_of(0 * image + 0.3, plain, 0 * plain)]
    student = learning.learn(given, 2, 50, errors, seed=0)
    assert student.trusted
    assert student.suffices == suffices


@pytest.mark.slow
@pytest.mark.parametrize("teacher_errs, trusted", [(False, False), (True, True)])
def test_from_full_masks_it_must_do_as_well_as_its_teacher(teacher_errs, trusted):
    image, _, truth = blobs(0, noise=0.25)
    answers = np.where(image > 0.5, 8, 3) if teacher_errs else truth
    student = learning.learn([lesson_of(image, answers, truth)], 2, 50, 0.2, seed=0)
    assert student.trusted == trusted


def test_one_that_suffices_replaces_its_teacher(trained, monkeypatch):
    monkeypatch.setattr(learning, "ENOUGH_PIXELS", 50_000)
    pipeline = trained(pairs=[blobs(seed, noise=0.25)[:2] for seed in range(3)], workers=1)
    image = blobs(9)[0]
    stages = pipeline.plan(image).job.plan.stages.values()
    computed = {step.name for stage in stages for step in stage.program.steps}
    assert "student" in computed
    assert "vote" not in computed
    found = pipeline.run(image, ["student", "odds"], cache=False).compute()
    np.testing.assert_array_equal(found["odds"], found["student"])


def test_a_teacher_that_makes_no_mistakes_gets_no_student(trained):
    pipeline = trained(pairs=[blobs(seed, noise=0.01)[:2] for seed in range(3)])
    assert "student" not in pipeline.plan(blobs(9)[0]).job.plan.steps


def test_its_teacher_is_the_model_and_not_the_held_out_networks(trained, monkeypatch):
    taught = []

    def recorded(bands, teacher, *others):
        taught.append(teacher.copy())
        return lessons.lesson(bands, teacher, *others)

    monkeypatch.setattr("flowtex_nodes.student.evidence.lesson", recorded)
    answers = trained({"student.steps": 0}).run(blobs(0)[0], ["vote"], cache=False)["vote"].values
    assert any(np.array_equal(each, answers) for each in taught)


def test_a_saved_model_has_no_seams(model, tmp_path):
    image = blobs(9, (201, 333))[0]
    model.save(tmp_path / "model.ftx")
    tiled = flowtex.load(tmp_path / "model.ftx").run(image, ["odds"], tile=100, cache=False)
    whole = model.run(image, ["odds"], cache=False)
    np.testing.assert_array_equal(tiled["odds"], whole["odds"])


def test_it_adds_nothing_to_the_held_out_score(model, trained):
    without = trained({"weight": 0})
    assert ("student", None) not in without.model.learned
    np.testing.assert_array_equal(model.training.held_out.counts, without.training.held_out.counts)


def test_training_gives_the_same_bits_on_any_workers(trained):
    one, two = (trained({"student.steps": 5}, workers=n).model.learned for n in (1, 2))
    xr.testing.assert_identical(one["student", None], two["student", None])


def test_one_that_has_not_learned_is_never_computed(trained):
    pipeline, image = trained({"student.steps": 1}), blobs(9)[0]
    assert "student" not in pipeline.plan(image).job.plan.steps
    found = pipeline.run(image, ["vote", "odds"], cache=False).compute()
    np.testing.assert_array_equal(found["odds"], found["vote"])


def test_it_trains_on_a_tiny_image_with_holes_and_many_classes(trained):
    labels = np.arange(1, 41, dtype=np.uint8).reshape(4, 10).repeat(5, 0).repeat(5, 1)
    image = np.float32(labels / 40)
    image[:2] = np.nan
    pipeline = trained({"student.steps": 3}, [(image, labels)], holdout=False)
    assert all(np.isfinite(e).all() for e in pipeline.model.learned["student", None].values())


def test_a_preview_leaves_it_out(graph):
    image, strokes, truth = blobs(0)
    with flowtex.load(graph).interactive(image, cache=False) as live:
        assert (live.fit(strokes).predict() == truth).mean() > 0.9
        with pytest.raises(flowtex.FlowtexError, match="a preview does not fit"):
            live.predict(output="student")
