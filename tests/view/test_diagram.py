import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import flowtex
from flowtex.view.diagram import Arrow, Block, Diagram, diagram, mermaid, picture
from flowtex.view.layout import lay_out


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("seed", range(5))
def test_edges_run_down_and_nothing_lies_across_a_vertex(seed):
    random = np.random.default_rng(seed)
    sizes = {
        n: (float(random.integers(20, 150)), float(random.integers(10, 40))) for n in range(20)
    }
    edges = [pair for pair in itertools.combinations(sizes, 2) if random.random() < 0.12]
    layout = lay_out(sizes, edges)
    centres, halves = np.array(list(layout.centres.values())), np.array(list(sizes.values())) / 2
    assert (centres - halves >= 0).all() and (centres + halves <= layout.size).all()
    overlaps = (np.abs(centres[:, None] - centres) < halves[:, None] + halves).all(-1)
    np.testing.assert_array_equal(overlaps, np.eye(20))
    for route in map(np.array, layout.routes.values()):
        assert (np.diff(route[:, 1]) > -1e-6).all()
        points = np.linspace(route[:-1], route[1:], 9).reshape(-1, 1, 2)
        assert not (np.abs(points - centres) < halves - 1e-6).all(-1).any()


def test_show_prints_mermaid_with_dims_on_the_edges(cli, energy_graph):
    code, printed = cli("show", energy_graph)
    assert code == 0
    assert printed.startswith("flowchart TD\n")
    assert 'n0 -->|"channel 3, y, x"| n1' in printed
    assert '|"scale 2, orientation 3, y, x"|' in printed
    assert "normalise, fit: image" in printed
    assert "unused" not in printed


def test_an_untrained_graph_shows_its_labels_and_values_but_no_count_of_classes():
    printed = mermaid(diagram(flowtex.load("som-label").check()))
    assert "only in training" in printed
    assert '-.->|"value"|' in printed
    assert "class, y, x" in printed and "class 2" not in printed


@pytest.mark.parametrize("suffix", [".svg", ".png", ".mmd"])
def test_show_replaces_its_own_file_and_no_other(cli, energy_graph, tmp_path, suffix):
    path = tmp_path / f"graph{suffix}"
    assert cli("show", energy_graph, "-o", path)[0] == 0
    first = path.read_bytes()
    assert cli("show", energy_graph, "-o", path)[0] == 0
    assert path.read_bytes() == first
    if suffix == ".svg":
        assert {"bank", "gabor_energy", "scale 2, orientation 3, y, x"} <= set(texts(first))
    if suffix == ".png":
        with Image.open(path) as image:
            assert np.ptp(image) > 200
    path.write_text("mine")
    code, printed = cli("show", energy_graph, "-o", path)
    assert (code, path.read_text()) == (2, "mine") and "--overwrite" in printed


def test_show_names_the_kinds_that_it_draws(cli, energy_graph, tmp_path):
    code, printed = cli("show", energy_graph, "-o", tmp_path / "graph.jpg")
    assert code == 2 and ".svg or .png" in printed


def test_names_stay_text(hostile):
    first, last = Block(hostile, "input", "input"), Block("end", "output", "output")
    drawn = Diagram((first, last), (Arrow(first, hostile, (last,), value=False),))
    assert texts(picture(drawn, "svg")).count(hostile) == 2
    assert "<script" not in mermaid(drawn)
    assert [line.count('"') for line in mermaid(drawn).splitlines()[1:4]] == [2, 2, 2]
