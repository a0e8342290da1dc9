"""Graphs without files: dicts, YAML text and the builder."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import flowtex
from flowtex import FlowtexError, Planes
from flowtex.builder import Input, Param, build, nodes, use
from flowtex.contract import registry

TEXT = """\
flowtex: 1
params:
  sigma: 2
inputs: [image]
nodes:
  luminance: {use: luminance, in: image}
  gaussian: {use: gaussian, in: luminance, with: {sigma: $sigma}}
outputs:
  smooth: gaussian
"""
DICT = {
    "params": {"sigma": np.int64(2)},
    "nodes": {
        "luminance": {"use": "luminance", "in": "image"},
        "gaussian": {"use": "gaussian", "in": "luminance", "with": {"sigma": "$sigma"}},
    },
    "outputs": {"smooth": "gaussian"},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def built():
    return build({"smooth": nodes.gaussian(nodes.luminance(Input()), sigma=Param("sigma", 2))})


def test_every_form_of_a_graph_gives_what_its_file_does(mosaic):
    Path("file.yaml").write_text(TEXT)
    expected = flowtex.load("file.yaml", {"sigma": 3}).run(mosaic[0]).smooth.values
    indented = "\n" + "".join(f"    {line}\n" for line in TEXT.splitlines())
    for graph in TEXT, indented, DICT, built():
        found = flowtex.load(graph, {"sigma": 3}).run(mosaic[0], cache=False).smooth
        np.testing.assert_array_equal(found, expected)
    assert str(built()) == TEXT and "flowtex" not in DICT


def changed(**entry):
    return DICT | {"nodes": DICT["nodes"] | {"gaussian": DICT["nodes"]["gaussian"] | entry}}


def endless():
    graph = changed()
    graph["description"] = graph
    return graph


@pytest.mark.parametrize(
    "graph, message",
    [
        (TEXT.replace("use: gaussian", "use: gausian"), "graph:7: there is no node 'gausian'"),
        (TEXT.replace("sigma: 2", "sigma: -2"), "graph:3: gaussian (gaussian): sigma cannot be"),
        ("{flowtex: 1, nodes: {}}", "graph:1: a graph needs 'outputs'"),
        (changed(use="gausian"), "graph['nodes']['gaussian']['use']: there is no node"),
        (changed(**{"with": {"sgima": 1}}), "['gaussian']['with']['sgima']: gaussian has no"),
        (changed(**{"with": {"sigma": print}}), "['sigma']: a graph holds only numbers"),
        (changed(**{"with": {"sigma": np.zeros((999, 999))}}), "more than 50,000 items"),
        (endless(), "nested more than"),
        (nodes.luminance(Input()), "pass it through `build` first"),
    ],
    ids=range(9),
)
def test_a_mistake_is_named_with_its_place(graph, message):
    with pytest.raises(FlowtexError, match=re.escape(message)):
        flowtex.load(graph)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda image: nodes.gaussian(image, sgima=2), "Did you mean 'sigma'"),
        (lambda image: nodes.gaussian(image, sigma=-1), "sigma cannot be -1"),
        (lambda image: nodes.gaussian(image, 2), "Give parameters by name"),
        (lambda image: nodes.gaussian(np.zeros((9, 9))), "takes an Input"),
        (lambda image: Input(np.zeros(9)), "takes a name"),
        (lambda image: use(print), "put @flowtex.node on a function"),
        (lambda image: nodes.gaussian(image, image=image), "two sources"),
        (lambda image: nodes.bilateral(guide=image), "lacks a source for 'image'"),
        (lambda image: nodes.discriminant(image), 'Give it labels=Input("labels")'),
        (lambda image: nodes.gaussian(image, fit="training"), "learns nothing"),
        (lambda image: nodes.gaussian(image, name="image"), "already the name"),
        (lambda i: nodes.gabor(i, wavelengths=[Param("w", 4), Param("w", 8)]), "two different"),
    ],
)
def test_the_builder_names_the_line_of_the_call(mistake, message):
    line = mistake.__code__.co_firstlineno
    with pytest.raises(FlowtexError, match=rf"^test_builder\.py:{line}: .*{re.escape(message)}"):
        build(mistake(Input()))


def test_names_and_arguments_can_be_completed():
    assert {"gabor", "classify", "classify_deep"} <= set(dir(nodes))
    assert list(inspect.signature(nodes.gaussian).parameters)[:2] == ["image", "sigma"]
    assert all(inspect.signature(getattr(nodes, name)) for name in dir(nodes))
    assert "sigma" in nodes.gaussian.__doc__
    assert dir(nodes.argmax(Input())) == ["confidence", "labels"]
    with pytest.raises(AttributeError, match="Did you mean 'gabor'"):
        _ = nodes.gabbor
    with pytest.raises(AttributeError, match="Did you mean 'labels'"):
        _ = nodes.argmax(Input()).label


def test_only_the_calls_behind_the_outputs_count_and_each_has_its_own_name():
    dem, image = Input("dem", optional=True), Input()
    nodes.gabor(image)
    first = nodes.gaussian(image, sigma=1, cache=True)
    parts = {"a": nodes.gaussian(first, sigma=1), "b": nodes.median(dem, name="gaussian")}
    graph = build(nodes.stack(**parts, again=Input("image")), description="a: b # c")
    assert list(graph["nodes"]) == ["gaussian_2", "gaussian_3", "gaussian", "stack"]
    assert graph["inputs"] == ["image", "dem?"] and graph["nodes"]["gaussian_2"]["cache"]
    assert flowtex.load(str(graph)).graph.as_data() == flowtex.load(graph).graph.as_data()


def test_one_wire_gives_the_images_and_tables_that_its_node_has():
    scores = nodes.discriminant(nodes.stack(bands=Input()), Input("labels"))
    assert build(scores)["outputs"] == {"out": "discriminant"}
    measured = build(nodes.measure(Input("map")))["outputs"]
    assert "objects" in measured and "areas" not in measured  # That one needs zones.
    assert build(nodes.classify(Input(), Input("labels"))) == build(nodes.classify(Input()))


def test_it_uses_nodes_of_the_program_graph_files_and_models(mosaic, monkeypatch):
    monkeypatch.setattr(registry, "_nodes", {n: {"": e} for n, e in registry.available().items()})

    @flowtex.node
    def halved(image: Planes, *, name: str = "") -> Planes:
        return image / 2

    Path("smooth.yaml").write_text(TEXT)
    smooth = use(Path("smooth.yaml"))(use(halved)(Input(), name="its own"), sigma=1)
    scores = nodes.discriminant(nodes.stack(smooth=smooth, colour=Input()), Input("labels"))
    flowtex.load(build(nodes.argmax(scores))).train([mosaic], holdout=False).save("model.ftx")
    found = flowtex.load(build({"map": use("model.ftx")(Input()).labels})).run(mosaic[0])["map"]
    assert np.mean(found.values == mosaic[1]) > 0.95


def test_a_wire_that_is_taken_for_an_array_says_how_to_call_a_node():
    with pytest.raises(AttributeError, match=r"holds no pixels.*nodes\.NAME"):
        _ = Input().data
