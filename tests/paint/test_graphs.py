import shlex

import pytest

import flowtex
from flowtex.cli.options import parse_settings
from flowtex.graph.document import shipped
from flowtex.paint.commands import CommandLine, flags
from flowtex.paint.graphs import GraphChoice, graph_controls, node_controls, viewable_names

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
    """Do nothing.

    kind, count
        These two are
        explained together.
    """
    return image
'''
GRAPH = """
flowtex: 1
params:
  gain: 2  # how loud it is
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
    assert [each[:3] for each in graph_controls(graph)] == [("gain", 2, "number")]
    fields = {each.name.removeprefix("a.a.a."): each[1:-1] for each in node_controls(graph, "out")}
    assert fields == {
        "on": (True, "flag", (), None, None),
        "kind": ("b", "choice", ("a", "b"), None, None),
        "count": (3, "integer", (), 1, 9),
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
    fields = [
        *graph_controls(graph),
        *(f for n in viewable_names(graph) for f in node_controls(graph, n)),
    ]
    again = flowtex.load(name, {each.name: each.value for each in fields}).graph
    assert [use.params for use in again.uses.values()] == [e.params for e in graph.uses.values()]


def test_the_command_says_what_was_chosen():
    settings = {"a.kind": "no; it's", "sizes": [1, 2.5], "tiny": 1e-05, "limit": None}
    options = {"bands": "3,2", "level": 0, "cache": False, "mask": None, "inputs": {"dem": "d.tif"}}
    command = CommandLine("", ["run", "my $image.tif", *flags(GraphChoice("g", settings), options)])
    words = shlex.split(str(command))
    assert (
        words[:3] == ["flowtex", "run", "my $image.tif"]
        and parse_settings(words[4:11:2]) == settings
    )
    assert " ".join(words[11:]) == "--bands 3,2 --level 0 --no-cache --input dem=d.tif"


def test_parameters_are_explained_by_comments_and_docstrings(choice):
    graph = choice.load().graph
    assert graph_controls(graph)[0].about == "how loud it is"
    about = {each.name.rpartition(".")[2]: each.about for each in node_controls(graph, "out")}
    assert about["count"] == about["kind"] == "These two are explained together."
    assert about["on"] == "Of typed_knobs: Do nothing."
