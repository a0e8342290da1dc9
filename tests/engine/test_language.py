"""Sub-graphs, loops and settings; and mistakes, each with its line and likely fix."""

from pathlib import Path

import jsonschema
import numpy as np
import pytest
from ruamel.yaml import YAML
from scipy import ndimage

import flowtex
from flowtex.contract import registry
from flowtex.graph import document
from flowtex.graph.schema import graph_schema


@pytest.fixture
def grow(graph):
    nodes = "peak: {use: toy_max, in: image, with: {radius: $by}}"
    return graph(nodes, "params: {by: 1}", "grow.yaml")


@pytest.mark.parametrize(
    ("settings", "radius"),
    [
        ({}, 6),
        ({"n": 0}, 0),
        ({"loop.by": 1}, 3),
        ({"loop.peak.radius": 3, "loop.2.peak.radius": 1}, 7),
    ],
)
def test_a_loop_is_unrolled(graph, grow, noise, settings, radius):
    loop = f"loop: {{use: {grow}, in: image, with: {{by: 2}}, repeat: $n, carry: {{image: out}}}}"
    found = flowtex.load(graph(loop, "params: {n: 3}"), settings).run(noise, tile=50)["out"]
    np.testing.assert_array_equal(found[0], ndimage.maximum_filter(noise, 2 * radius + 1))


def test_inner_nodes_can_be_outputs_and_nodes_come_in_any_order(graph, grow, noise):
    path = graph(f"second: {{use: {grow}, in: first.out}}\nfirst: {{use: grow, in: image}}")
    found = flowtex.load(path).run(noise, ["second.peak"])["second.peak"]
    np.testing.assert_array_equal(found[0], ndimage.maximum_filter(noise, 5))


def test_a_branch_that_is_switched_off_is_not_computed(graph, noise):
    path = graph("""
        bad: {use: toy_failing, in: image}
        both: {use: toy_sum, in: {a: image, b: bad}, with: {without: b}}
    """)
    np.testing.assert_array_equal(flowtex.load(path).run(noise, tile=32)["out"][0], noise)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_as_windows_saves_it(graph, encoding):
    path = Path(graph("g: {use: gaussian, in: image, with: {sigma: 1e-3}}", "description: on é"))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    loaded = flowtex.load(path).graph
    assert (loaded.description, loaded.uses["g"].params["sigma"]) == ("on é", 0.001)


GREY = "grey: {use: luminance, in: image}\n"
MISTAKES = {
    "node": ("a: {use: gausian, in: image}", 3, "Did you mean 'gaussian'?"),
    "source": (GREY + "b: {use: toy_max, in: gray}", 4, "Did you mean 'grey'?"),
    "port": ("a: {use: toy_max, in: {imag: image}}", 3, "Did you mean 'image'?"),
    "output": ("a: {use: toy_centre, in: image}\nb: {use: toy_max, in: a.sum}", 4, "'sums'?"),
    "parameter": ("a: {use: toy_max, in: image, with: {radus: 1}}", 3, "'radius'?"),
    "key": ("a: {use: toy_max, in: image, whith: {}}", 3, "Did you mean 'with'?"),
    "reference": ("a: {use: toy_max, in: image, with: {radius: $r}}", 3, "no parameter $r"),
    "cycle": ("a: {use: toy_max, in: b}\nb: {use: toy_max, in: a}", 3, "a -> b -> a"),
    "dim": (GREY + "b: {use: toy_grey, in: grey}", 4, "needs a 'channel' dim, but 'grey' has"),
    "extra dim": ("a: {use: toy_nearest, in: {image: image, labels: labels}}", 3, "exactly"),
    "range": ("a: {use: gaussian, in: image, with: {sigma: -1}}", 3, "sigma cannot be -1"),
    "type": ("a: {use: toy_max, in: image, with: {radius: true}}", 3, "should be a number"),
    "nan": ("a: {use: gaussian, in: image, with: {sigma: .nan}}", 3, "finite"),
    "halo": ("a: {use: toy_max, in: image, with: {radius: 99999}}", 3, "the limit is"),
    "duplicate": (GREY + GREY, 4, "duplicate key 'grey'"),
    "required": ("a: {use: toy_logged, in: image}", 3, "with: {log: ...}"),
    "unwired": ("a: {use: toy_nearest, in: image}", 3, "source for 'labels'"),
    "no in": ("a: {use: toy_max}", 3, "in: {image: ...}"),
    "value": ("a: {use: toy_total, in: image}\nb: {use: toy_max, in: a}", 4, "is a value"),
    "labels": ("a: {use: toy_max, in: labels}", 3, "only in training"),
    "fit": ("a: {use: toy_max, in: image, fit: image}", 3, "learns nothing"),
    "fit word": ("a: {use: toy_centre, in: image, fit: train}", 3, "'training'?"),
    "no scale": ("a: {use: gaussian, in: image, with: {sigma: {times_scale: 2}}}", 3, "no scale"),
    "form": ("a: {use: gaussian, in: image, with: {sigma: {perscale: [1]}}}", 3, "'per_scale'?"),
    "scales": (
        "a: {use: gabor, in: image}\nb: {use: gaussian, in: a, with: {sigma: {per_scale: [1, 2]}}}",
        4,
        "'a' has 3, sigma has 2",
    ),
    "switch": ("a: {use: toy_sum, in: {left: image}, with: {without: lefft}}", 3, "'left'?"),
    "file": ("a: {use: sum.yaml, in: image}", 3, "'som.yaml'?"),
    "itself": ("a: {use: graph.yaml, in: image}", 3, "uses itself"),
    "repeat": ("a: {use: som, in: image, repeat: 2}", 3, "carry"),
    "syntax": ("a: {use: toy_max, in: [image}", 3, "not valid YAML"),
    "tag": ("a: !!python/object/apply:os.mkdir [made]", 3, "no tag"),
    "import": ("a: {use: os.mkdir, in: image}", 3, "there is no node"),
}


@pytest.mark.parametrize(("nodes", "line", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_names_its_line_and_cause(graph, cli, nodes, line, words):
    code, said = cli("check", graph(nodes))
    assert code == 2
    assert f"error: graph.yaml:{line}: " in said
    assert words in said
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "sise=3"], "Did you mean 'size'?"),
        (["--set", "radius=3"], "Did you mean 'peak.radius'?"),
        (["--set", "size=wide"], "--set size: peak (toy_max): radius cannot be 'wide'"),
        (["--set", "size"], "NAME=VALUE"),
        (["--output", "peek"], "Did you mean 'peak'?"),
        (["--tile", "0"], "--tile cannot be 0"),
        (["--memory", "lots"], "such as 2GB"),
        (["--memory", "1MB"], "Raise --memory"),
        (["--memory", "2"], "such as 2GB"),
        (["-o", "{name}.tif"], "only {stem}"),
        (["-o", "x" * 300 + ".tif"], "too long"),
        (["--roi", "1,2,3"], "X,Y,W,H"),
        (["--roi", "150,0,10,10"], "157 x 131"),
        (["--scheduler", "thread"], "Did you mean 'threads'?"),
        (["--plugin", "none.py"], "no such plugin"),
        (["-o", "o.jpg"], "does not write '.jpg'"),
        (["-o", "image.tif", "--overwrite"], "write over the input"),
        (["missing.png", "-o", "{stem}.zarr"], "missing.png"),
    ],
)
def test_a_wrong_argument_stops_before_any_work(graph, cli, image, arguments, words):
    nodes = """
        seen: {use: toy_logged, in: image, with: {log: log.txt}}
        peak: {use: toy_max, in: seen, with: {radius: $size}}
    """
    out = [] if "-o" in arguments else ["-o", "o.tif"]
    code, said = cli("run", graph(nodes, "params: {size: 1}"), image, *arguments, *out)
    assert (code, Path("log.txt").exists()) == (2, False)
    assert words in said


def test_a_failing_node_is_named_with_its_tile(graph, cli, image):
    path = graph("bad: {use: toy_failing, in: image}")
    code, said = cli("run", path, image, "-o", "o.tif", "--tile", 128, "--workers", 1)
    assert code == 1
    assert "graph.yaml:3: bad (toy_failing): failed on the tile at x 128..157" in said
    assert "toy_nodes.py" in said
    assert not Path("o.tif").exists()


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
CHAINED = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LAUGHS, "counting aliases"),
        (CHAINED, "nested more than"),
        ("a: &a [*a]", "no finished anchor"),
        ("[" * 100_000, "nested more than"),
        ("#" * 300_000, "at most 256,000 bytes"),
        ("", "not a graph"),
        ("flowtex: 2\nfuture: 1", "Upgrade flowtex"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_graph_is_refused(text, words):
    Path("g.yaml").write_text(text)
    with pytest.raises(flowtex.FlowtexError, match=words):
        flowtex.load("g.yaml")


def test_loops_within_loops_are_refused(graph, grow):
    loop = "loop: {use: %s, in: image, repeat: 1000, carry: {image: out}}"
    with pytest.raises(flowtex.FlowtexError, match="over 2,000 nodes"):
        flowtex.load(graph(loop % graph(loop % grow, name="inner.yaml")))


def test_a_printed_graph_runs_from_any_folder(cli):
    for name in document.shipped():
        Path("mine.yaml").write_text(cli("graphs", name)[1])
        assert flowtex.load("mine.yaml").graph.as_data() == flowtex.load(name).graph.as_data()


def test_the_schema_takes_the_shipped_graphs_and_knows_plugins(graph):
    validator = jsonschema.Draft7Validator(graph_schema(registry.available().values()))
    validator.check_schema(validator.schema)
    for path in document.shipped_folder().rglob("*.yaml"):
        validator.validate(YAML(typ="safe").load(path))
    for settings, valid in (("radius: 2", True), ("radus: 2", False), ("radius: wide", False)):
        path = Path(graph(f"a: {{use: toy_max, in: image, with: {{{settings}}}}}"))
        assert validator.is_valid(YAML(typ="safe").load(path)) == valid
