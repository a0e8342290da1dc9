import shlex
from pathlib import Path

import pytest

import flowtex
from flowtex.cli.options import parsed
from flowtex.graph.document import shipped
from flowtex.paint.graphs import GraphChoice, graph_fields, node_fields, showable, train_command

PLUGIN = '''
from typing import Annotated, Literal
from pydantic import Field
import flowtex

@flowtex.node
def typed_knobs(
    image: flowtex.Planes,
    *,
    on: bool = True,
    kind: Literal["a", "b"] = "b",
    count: Annotated[int, Field(gt=0, le=9)] = 3,
    gain: float = 1,
    limit: float | None = 2.0,
    sizes: tuple[int, ...] = (1, 2),
) -> flowtex.Planes:
    """Does nothing."""
    return image
'''
GRAPH = """
flowtex: 1
params: {gain: 2}
nodes:
  a: {use: USED, in: image, with: {gain: $gain}}
outputs: {out: a}
"""


@pytest.fixture
def choice(tmp_path):
    (tmp_path / "knobs.py").write_text(PLUGIN)
    for name, used in {"top": "middle", "middle": "low.yaml", "low": "typed_knobs"}.items():
        (tmp_path / f"{name}.yaml").write_text(GRAPH.replace("USED", used))
    yield GraphChoice(str(tmp_path / "top.yaml"), plugins=(tmp_path / "knobs.py",)).current()
    (tmp_path / "knobs.py").write_text("")
    flowtex.load("segment", plugins=[tmp_path / "knobs.py"])


def test_parameters_get_controls_by_their_types(choice):
    graph = choice.load().graph
    assert [each[:3] for each in graph_fields(graph)] == [("gain", 2, "number")]
    fields = {each.name.removeprefix("a.a.a."): each[1:] for each in node_fields(graph, "out")}
    assert fields == {
        "on": (True, "flag", (), None, None),
        "kind": ("b", "choice", ("a", "b"), None, None),
        "count": (3, "whole", (), 1, 9),
        "gain": (2, "number", (), None, None),
        "limit": (2.0, "text", (), None, None),
        "sizes": ([1, 2], "text", (), None, None),
    }


def test_saving_any_file_of_the_graph_is_noticed_even_a_broken_one(choice, tmp_path):
    for name in ("top.yaml", "middle.yaml", "low.yaml", "knobs.py"):
        assert choice.current() is choice
        for text in ("(:", (tmp_path / name).read_text()):
            (tmp_path / name).write_text(text)
            assert choice != (choice := choice.current())


@pytest.mark.parametrize("name", ["classify", "segment", "chromartex"])
def test_every_control_of_a_shipped_graph_can_be_set(name):
    graph = flowtex.load(shipped()[name]).graph
    fields = [*graph_fields(graph), *(f for n in showable(graph) for f in node_fields(graph, n))]
    again = flowtex.load(name, {each.name: each.value for each in fields}).graph
    assert [use.params for use in again.uses.values()] == [e.params for e in graph.uses.values()]


def test_the_command_says_what_was_chosen():
    settings = {"a.kind": "no; it's", "sizes": [1, 2.5], "tiny": 1e-05, "limit": None}
    options = {"bands": "3,2", "level": 0, "cache": False, "mask": None, "inputs": {"dem": "d.tif"}}
    pairs = [("my $image.tif", Path("s.zarr"))]
    words = shlex.split(
        train_command(GraphChoice("g.yaml", settings), pairs, Path("m.ftx"), options)
    )
    assert words[:7] == ["flowtex", "train", "g.yaml", "--image", pairs[0][0], "--labels", "s.zarr"]
    assert parsed(words[8:15:2]) == settings
    assert " ".join(words[15:]) == "--bands 3,2 --level 0 --no-cache --input dem=d.tif -o m.ftx"
