"""These tests ask the previewer for what the window would, and need no window."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from flowtex.contract.window import Box
from flowtex.io.image import Class
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.learn.findings import Miss, TrainingReport
from flowtex.paint import preview
from flowtex.paint.advice import first_steps, score_advice
from flowtex.paint.doubt import LEAST_DISTANCE, DoubtfulPlace
from flowtex.paint.objects import FoundObjects, ObjectQuery, part_around
from flowtex.paint.opening import open_project
from flowtex.paint.predictor import Setup
from flowtex.paint.preview import EmptyLayers, LayerPart, LayerSource, Previewer, Request
from flowtex.paint.project_file import ObjectSettings
from flowtex.paint.sections import Subimage
from flowtex.paint.worker import Activity, Interrupted, Worker

GRAPH = """
flowtex: 1
params: {favour: {}}
nodes:
  smooth: {use: gaussian, in: image, with: {sigma: 2}}
  features: {use: stack, in: {colour: smooth}, with: {step: 2}}
  likely: {use: discriminant, in: {features: features, labels: labels}}
  favoured: {use: favour_classes, in: likely, with: {factors: $favour}}
  decision: {use: argmax, in: favoured}
  sure: {use: argmax, in: likely}
outputs: {labels: decision.labels, probabilities: likely, confidence: sure.confidence}
"""
CLASSES = {255: Class("brick", zero=True), 1: Class("grass"), 2: Class("sky")}
WHOLE = Box(0, 0, 150, 173)
LAYERS = {
    "labels": LayerSource("labels"),
    "brick": LayerSource("probabilities", class_id=0),
    "sky": LayerSource("probabilities", class_id=2),
    "green": LayerSource("features", {"feature": 1}),
}


def painted(**columns):
    strokes = Strokes("strokes", Grid(150, 173), CLASSES)
    for label, each in CLASSES.items():
        if left := columns.get(each.name):
            strokes = strokes.painted((), Box(10, left, 140, left + 5), np.full((130, 5), label))
    return strokes


class Asker:
    """This puts requests about some images to a previewer, and waits for the answers."""

    def __init__(self, folder, images, **options):
        (graph := folder / "g.yaml").write_text(GRAPH)
        names = [str(folder / f"{n}.png") for n in range(len(images))]
        for name, pixels in zip(names, images, strict=True):
            Image.fromarray(pixels).save(name)
        self.project = open_project(names, graph=str(graph), workers=1, **options)
        self.worker = Worker()
        self.previewer = Previewer(self.worker)

    def __call__(self, *strokes, on_update=lambda _: None, **more):
        project, updates, ended = self.project, [], threading.Event()
        setup = Setup(project.graph, tuple(project.images), project.options)
        section = project.images[0].section
        request = Request(setup, strokes, 0, section, (), section.box, LAYERS, **more)
        self.worker.submit(
            lambda: self.previewer.answer(request),
            lambda update: (updates.append(update), on_update(update)),
            lambda error: (updates.append(error), ended.set()),
        )
        ended.wait()
        if error := updates.pop():
            raise error
        return updates


@pytest.fixture
def asker(tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "PAUSE", 0)
    made = []
    yield lambda *images, **more: made.append(Asker(tmp_path, images, **more)) or made[-1]
    for each in made:
        each.worker.close()
        each.previewer.close()
        each.project.close()


def parts(updates):
    return {each.layer: each for each in updates if isinstance(each, LayerPart)}


def only(kind, updates):
    (found,) = (each for each in updates if isinstance(each, kind))
    return found


def test_layers_follow_the_strokes_and_empty_when_a_class_is_gone(asker, mosaic):
    ask = asker(mosaic[0])
    found = parts(updates := ask(painted(brick=20, grass=150)))
    assert found["labels"].values[30, [10, -10]].tolist() == [255, 1]
    assert found["brick"].values[30, 10] > 0.9 and not found["sky"].values.any()
    assert found["green"].values.shape == found["green"].box.shape == (150, 173)
    assert (found["green"].values[::2, :-1:2] == found["green"].values[1::2, 1::2]).all()
    assert "green" in found["green"].dims["feature"][1]
    score = only(TrainingReport, updates)
    assert "'sky' has no strokes" in score_advice(score, CLASSES)
    turn = [each is score for each in updates].index(True)
    # The labels come before the score, and again from the fit that scoring completed.
    assert "labels" in parts(updates[:turn])
    assert "labels" in parts(updates[turn:])
    swapped = parts(ask(painted(brick=150, grass=20)))
    assert swapped["labels"].values[30, [10, -10]].tolist() == [1, 255]
    updates = ask(painted(brick=20))
    assert only(EmptyLayers, updates).layers == ["labels", "brick", "sky"]
    assert list(parts(updates)) == ["green"]


@pytest.mark.parametrize("after", range(1, 18, 4))
def test_work_that_was_interrupted_is_done_again(asker, mosaic, after):
    ask, strokes, count = asker(mosaic[0]), painted(brick=20, grass=150), iter(range(1, 99))
    with pytest.raises(Interrupted):
        ask(strokes, on_update=lambda _: next(count) == after and ask.worker.cancel())
    assert parts(updates := ask(strokes))["labels"].values[30, 10] == 255
    assert only(TrainingReport, updates).held_out.accuracy > 0.9


def test_favouring_a_class_makes_it_commoner_without_learning_again(asker):
    ramp = np.linspace(0, 200, 173)[:, None] + np.random.default_rng(0).random((150, 173, 3)) * 50
    ask, strokes = asker(ramp.astype("u1")), painted(brick=80, grass=86)
    before = np.mean(parts(ask(strokes))["labels"].values == 1)
    ask.project.favour(1, 256)
    updates = ask(strokes)
    first = [isinstance(each, LayerPart) for each in updates].index(True)
    assert np.mean(updates[first].values == 1) > before
    assert not [e for e in updates[:first] if isinstance(e, Activity) and "learning" in e.text]


def test_the_most_doubt_is_where_neither_class_fits_and_is_not_shown_twice(asker):
    noise = np.random.default_rng(0).integers(120, size=(150, 173, 3))
    plain = np.where(np.arange(173)[:, None] < 86, 60, 100) + noise
    other = plain.copy()
    other[90:140, 10:60] += 20
    ask = asker(plain.astype("u1"), other.astype("u1"))
    strokes = painted(brick=20, grass=150), painted()
    place = only(DoubtfulPlace, ask(*strokes, visited=()))
    assert place.image == 1 and 95 < place.voxel[1] < 135 and 15 < place.voxel[2] < 55
    second = only(DoubtfulPlace, ask(*strokes, visited=(place,)))
    assert (
        second.image == 0 or np.abs(np.subtract(second.voxel, place.voxel)).max() > LEAST_DISTANCE
    )


def test_objects_are_counted_measured_and_sorted_by_a_few_clicks(asker, discs):
    pixels, centres, radii = discs
    ask, blank = asker(pixels, stated_pixel_size="2um"), Strokes("", Grid(150, 173))
    strokes = painted(brick=1).painted((), Box(6, 18, 25, 23), np.ones((19, 5), int))
    whole = ask.project.images[0].section.frame(())
    query = ObjectQuery(ObjectSettings(class_id=1, sort=True), whole, (blank,))
    found = only(FoundObjects, ask(strokes, objects=query))
    assert len(found.table) == len(centres) and found.is_whole and not found.is_sorted
    rows = found.table.set_index("id").loc[found.numbers[0][*centres.T]]
    np.testing.assert_allclose(rows["diameter"], 2 * 2 * radii, atol=6)
    assert np.abs(np.subtract(found.place_of(rows.index[3])[0][1:], centres[3])).max() <= 1
    crop, outlines = found.outlines(ask.project.images[0].section, ())
    assert crop.box == WHOLE and 0 < np.count_nonzero(outlines) < np.count_nonzero(found.numbers)

    least = ObjectSettings(class_id=1, min_area="900um2")
    large = only(FoundObjects, ask(strokes, objects=replace(query, settings=least)))
    assert len(large.table) == np.sum(radii > 8)
    huge = ObjectSettings(class_id=1, min_area="9000um2")
    assert (
        only(FoundObjects, ask(strokes, objects=replace(query, settings=huge))).diameter_chart
        is None
    )

    clicks, kinds = blank, 1 + (radii > 8)
    for (y, x), kind in zip(centres[:8].tolist(), kinds, strict=False):
        clicks = clicks.painted((), Box(y, x, y + 1, x + 1), np.array([[kind]]))
    found = only(FoundObjects, ask(strokes, objects=replace(query, clicks=(clicks,))))
    assert found.is_sorted and (found.kinds[found.numbers[0][*centres.T]] == kinds).all()


def test_the_size_distribution_leaves_out_the_objects_that_an_edge_cuts(asker, discs):
    ask = asker(discs[0][:138])  # This cuts the last row of discs.
    strokes = painted(brick=1).painted((), Box(6, 18, 25, 23), np.ones((19, 5), int))
    strokes = replace(
        strokes.painted((), Box(138, 0, 150, 9), np.zeros((12, 9))), grid=Grid(138, 173)
    )
    query = ObjectQuery(ObjectSettings(class_id=1), ask.project.images[0].section.frame(()))
    found = only(FoundObjects, ask(strokes, objects=query))
    assert (len(found.table), found.diameter_chart.heights.sum()) == (25, 20)


@pytest.mark.parametrize("shape", [(1, 40_000, 30_001), (900, 2000, 2000), (20, 9000, 700)])
def test_the_objects_of_a_large_image_are_measured_around_the_view(shape):
    frame, random = Subimage((), Box.of(shape).through(0, shape[0])), np.random.default_rng(0)
    for voxel in [(0, 0, 0), np.subtract(shape, 1), *random.integers(shape, size=(50, 3))]:
        part = part_around(frame, tuple(map(int, voxel)))
        assert part.holds((), voxel) and part.box & frame.box == part.box
        assert 2**19 < part.box.area <= 2**23


def test_advice_names_the_class_to_paint_next():
    class Scores:
        mean_recall, recall = 0.7, {255: 1.0, 1: 0.3, 2: 0.8}

    pixels = dict.fromkeys(CLASSES, 500)
    assert "'grass'" in first_steps(CLASSES, {255: 9})
    found = TrainingReport(
        pixels, {}, Scores, cut=frozenset([255]), missed={1: Miss(0.3, 2, False)}
    )
    said = "Held-out score: 70.0%. Paint more of 'grass': it is mostly taken for 'sky'."
    assert score_advice(found, CLASSES) == said
    assert "'sky': it has 3" in score_advice(TrainingReport(pixels, {2: "it has 3"}), CLASSES)
