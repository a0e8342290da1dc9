"""What `flowtex check` tells of a model, and what a notebook shows."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import flowtex
from flowtex.builder import Input, build, nodes

CLASSES = ["<b>brick</b>", "grass & $weeds$"]
GRAPH = build(nodes.argmax(nodes.discriminant(nodes.stack(bands=Input()), Input("labels"))))


@pytest.fixture(scope="module")
def model(mosaic):
    pairs = [mosaic, (mosaic[0][::-1], mosaic[1])]
    return flowtex.load(GRAPH).train(pairs, classes=CLASSES, stated_pixel_size="0.5um")


def texts(thing):
    page = ElementTree.fromstring(thing._repr_html_().replace("&nbsp;", ""))
    return [each.text for each in page.iter() if each.text]


def test_check_tells_the_bands_pixel_size_classes_and_scores(model, cli, tmp_path):
    model.save(tmp_path / "model.ftx")
    code, said = cli("check", tmp_path / "model.ftx")
    scores = model.training.held_out
    assert code == 0
    assert re.search(r"image +red, green, blue +uint8, 0 to 255 +0\.5.m", said)
    assert re.search(rf"1  <b>brick</b> +27,000 +{scores.recall[1]:.1%}", said)
    assert f"held-out accuracy: {scores.accuracy:.1%}" in said


def test_check_tells_the_classes_of_a_model_that_holds_no_scores(cli):
    code, said = cli("check", Path(__file__).with_name("stored") / "0.2.0/som-label.ftx")
    assert code == 0 and re.search(r"(?s)red, green, blue.*id  class\n 1 .*holds no scores", said)


def test_a_notebook_shows_tables_in_which_names_stay_text(model, mosaic):
    accuracy = f"held-out accuracy: {model.training.held_out.accuracy:.1%}"
    for thing in model, model.training:
        assert set(CLASSES) < set(texts(thing)) and accuracy in " ".join(texts(thing))
    assert f"taken for {CLASSES[0]}" in texts(model.training)
    assert {"pass", "computing labels"} < set(texts(model.plan(mosaic[0])))
    assert flowtex.load(GRAPH)._repr_html_() is None


def test_a_stored_model_keeps_its_scores(cli):
    code, said = cli("check", Path(__file__).with_name("stored") / "0.3.0/forest.ftx")
    assert code == 0 and re.search(r"(?s)1  brick +13,500 .*held-out accuracy: \d", said)
