import numpy as np
import pytest
from PIL import Image

from flowtex.contract.window import Box
from flowtex.io.image import Class
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.learn.findings import Miss, Training
from flowtex.paint import preview
from flowtex.paint.advice import next_step, verdict
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.preview import Cancelled, Piece, Previewer, Request, Shown, Untaught

GRAPH = """
flowtex: 1
nodes:
  smooth: {use: gaussian, in: image, with: {sigma: 2}}
  features: {use: stack, in: {colour: smooth}, with: {step: 2}}
  likely: {use: discriminant, in: {features: features, labels: labels}}
  decision: {use: argmax, in: likely}
outputs: {labels: decision.labels, probabilities: likely}
"""
CLASSES = {255: Class("brick", zero=True), 1: Class("grass"), 2: Class("sky")}
WHOLE = Box(0, 0, 150, 173)
LAYERS = {
    "labels": Shown("labels"),
    "brick": Shown("probabilities", class_id=0),
    "sky": Shown("probabilities", class_id=2),
    "green": Shown("features", {"feature": 1}),
}


def painted(**columns):
    strokes = Strokes("strokes", Grid(150, 173), CLASSES)
    for label, each in CLASSES.items():
        if left := columns.get(each.name):
            strokes = strokes.painted((), Box(10, left, 140, left + 5), np.full((130, 5), label))
    return strokes


@pytest.fixture
def follow(tmp_path, mosaic, monkeypatch):
    monkeypatch.setattr(preview, "PAUSE", 0)
    Image.fromarray(mosaic[0]).save(image := tmp_path / "a.png")
    (graph := tmp_path / "g.yaml").write_text(GRAPH)
    previewer = Previewer([str(image)], {"workers": 1})

    def news(strokes):
        return previewer.follow(Request(GraphChoice(str(graph)), (strokes,), 0, {}, WHOLE, LAYERS))

    news.watch = previewer.watch
    yield news
    previewer.close()


def pieces(news):
    return {each.layer: each for each in news if isinstance(each, Piece)}


def test_layers_follow_the_strokes_and_empty_when_a_class_is_gone(follow):
    news = list(follow(painted(brick=20, grass=150)))
    found = pieces(news)
    assert found["labels"].values[30, [10, -10]].tolist() == [255, 1]
    assert found["brick"].values[30, 10] > 0.9 and not found["sky"].values.any()
    assert found["green"].values.shape == found["green"].frame.cells.shape == (75, 87)
    assert "green" in found["green"].dims["feature"][1]
    (score,) = (each for each in news if isinstance(each, Training))
    assert "'sky' has no strokes" in verdict(score, CLASSES)
    turn = [each is score for each in news].index(True)
    # The labels come before the score, and again from the fit that scoring completed.
    assert "labels" in pieces(news[:turn])
    assert "labels" in pieces(news[turn:])
    swapped = pieces(follow(painted(brick=150, grass=20)))
    assert swapped["labels"].values[30, [10, -10]].tolist() == [1, 255]
    news = list(follow(painted(brick=20)))
    assert Untaught(["labels", "brick", "sky"]) in news and list(pieces(news)) == ["green"]


def test_work_that_was_cancelled_is_done_again(follow):
    strokes, follow.watch.cancelled = painted(brick=20, grass=150), True
    with pytest.raises(Cancelled):
        list(follow(strokes))
    follow.watch.cancelled = False
    assert pieces(follow(strokes))["labels"].values[30, 10] == 255


def test_advice_names_the_class_to_paint_next():
    class Scores:
        mean_recall, recall = 0.7, {255: 1.0, 1: 0.3, 2: 0.8}

    pixels = dict.fromkeys(CLASSES, 500)
    assert "'grass'" in next_step(CLASSES, {255: 9})
    found = Training(pixels, {}, Scores, cut=frozenset([255]), missed={1: Miss(0.3, 2, False)})
    said = "Held-out score: 70.0%. Paint more of 'grass': it is mostly taken for 'sky'."
    assert verdict(found, CLASSES) == said
    assert "'sky': it has 3" in verdict(Training(pixels, {2: "it has 3"}), CLASSES)
