"""A mask that is numbered from 0, all the way from training to its score."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import flowtex

GRAPH = """
flowtex: 1
nodes:
  features: {use: stack, in: {image: image}}
  scaled: {use: standardise, in: features, fit: training}
  likely: {use: perceptron, in: {features: scaled, labels: labels}, with: {steps: 200, samples: 99}}
  decision: {use: argmax, in: likely}
outputs: {labels: decision.labels, probabilities: likely}
"""
TRUTH = np.repeat(np.uint8([[0, 1, 2]]), 20, 1).repeat(40, 0)
VALID = np.indices(TRUTH.shape)[0] >= 4


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph.yaml").write_text(GRAPH)
    Image.fromarray(np.dstack([20 + 100 * TRUTH, VALID * np.uint8(255)])).save("image.png")
    Image.fromarray(TRUTH).save("truth.png")


def header(model):
    with zipfile.ZipFile(model) as archive:
        return json.loads(archive.read("flowtex.json"))


def test_a_model_writes_the_ids_that_it_was_trained_on(cli):
    train = "train", "graph.yaml", "--image", "image.png", "--labels", "truth.png", "-o", "m.ftx"
    code, said = cli(*train)
    assert code == 2 and "--unlabelled none" in said
    assert cli(*train, "--unlabelled", "none", "--no-holdout")[0] == 0
    assert header("m.ftx")["format"] == 2

    assert cli("run", "m.ftx", "image.png", "-o", "out.png")[0] == 0
    assert_array_equal(Image.open("out.png"), np.where(VALID, TRUTH, 255))
    scores = json.loads(cli("evaluate", "out.png", "truth.png", "--json")[1])
    assert (scores["mean_iou"], scores["left_out"]["no_data"]) == (1, 240)
    assert [each["id"] for each in scores["classes"]] == [0, 1, 2]


def test_a_class_is_favoured_by_its_id_or_its_name_and_an_unknown_one_is_refused(cli):
    graph = GRAPH.replace(
        "decision: {use: argmax, in: likely}",
        "favoured: {use: favour_classes, in: likely}\n  decision: {use: argmax, in: favoured}",
    )
    pairs, names = [("image.png", "truth.png")], ["sky", "wall", "grass"]
    flowtex.load(graph).train(pairs, classes=names, unlabelled="none", holdout=False).save("m.ftx")

    def labels(factors):
        return flowtex.load("m.ftx", {"favoured.factors": factors}).run("image.png").labels.values

    for key, label in (0, 0), ("sky", 0), (2, 2), ("Grass", 2):
        assert (labels({key: 100})[VALID] == label).all()
    for key in 3, "gras":
        with pytest.raises(flowtex.FlowtexError, match=f"there is no class '{key}'"):
            labels({key: 2})
        code, said = cli("check", "m.ftx", "--set", f"favoured.factors={{{key}: 2}}")
        assert code == 2 and f"there is no class '{key}'" in said
    assert cli("check", "m.ftx", "--set", "favoured.factors={0: 2, grass: 3}")[0] == 0


def test_a_class_with_no_name_is_favoured_by_its_id_and_a_name_is_refused():
    def labels(factors):
        nodes = {
            "features": {"use": "stack", "in": {"image": "image"}},
            "likely": {"use": "discriminant", "in": {"features": "features", "labels": "rough"}},
            "favoured": {"use": "favour_classes", "in": "likely", "with": {"factors": factors}},
        }
        graph = {"flowtex": 1, "inputs": ["image", "rough"], "nodes": nodes}
        scores = flowtex.load(graph | {"outputs": {"scores": "favoured"}})
        return scores.run("image.png", inputs={"rough": TRUTH % 2 + 1}).scores.values[:, VALID]

    added = labels({2: np.e}) - labels(None)
    assert_allclose(added.mean(1), [0, 1], atol=1e-5)
    with pytest.raises(flowtex.FlowtexError, match="no names, so none is 'wall'"):
        labels({"wall": 2})


def test_a_class_is_chosen_by_a_name_that_has_a_comma():
    names = ["Water", "Developed, Open Space", "Developed, Low"]
    model = flowtex.load("graph.yaml").train([("image.png", TRUTH)], classes=names, holdout=False)
    model.write("image.png", "map.tif")

    def found(settings=None, **options):
        table = flowtex.load("measure", settings or {}).table("map.tif", **options)
        return table["class"].tolist()

    assert found({"classes": "water,Developed, Low"}) == [names[0], names[2]]
    assert found(mask="map.tif", mask_values="Developed, Open Space") == [names[1]]
    model.write("image.png", "less.tif", leave_out="Developed, Low,Water")
    assert flowtex.load("measure").table("less.tif")["class"].tolist() == [names[1]]


def test_a_lazy_result_has_those_ids_and_their_names():
    names = ["dark", "grey", "light"]
    model = flowtex.load("graph.yaml").train([("image.png", TRUTH)], classes=names, holdout=False)
    result = model.run("image.png")
    assert_array_equal(result.labels, np.where(VALID, TRUTH, result.labels.nodata))
    assert result.labels.classes == dict(enumerate(names))
    assert result["class"].values.tolist() == names
    assert_array_equal(result.probabilities.values[:, VALID].argmax(0), TRUTH[VALID])


def test_a_model_of_format_one_opens_and_saves_as_the_same_model():
    old = Path(__file__).parents[1] / "stored/0.1.0/classify.ftx"
    first = flowtex.load(old)
    first.save("again.ftx")
    second = flowtex.load("again.ftx")
    assert (header(old)["format"], header("again.ftx")["format"]) == (1, 2)
    assert list(first.model.legend) == [1, 2]
    assert not any(each.zero for each in first.model.legend.values())
    assert (second.model.legend, second.model.expects) == (first.model.legend, first.model.expects)
    assert all(first.model.learned[slot].equals(v) for slot, v in second.model.learned.items())
