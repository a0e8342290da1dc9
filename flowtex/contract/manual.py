"""Write the reference entries of nodes, from their signatures and docstrings."""

import inspect
import json
import re
import sys
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from pydantic_core import to_jsonable_python

from flowtex.contract.node import Node
from flowtex.contract.ports import LENGTH
from flowtex.contract.signature import REQUIRED, Parameter

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_KINDS = {
    "learner": "learns a value from a sample of pixels",
    "reduce": "gathers a value over the whole image",
    "value": "turns values into a value",
    "augment": "adds training images",
}
_DESCRIBED_PARAMETER = re.compile(r"^(?P<names>\w+(, \w+)*)(?P<text>(\n {4}.*)+)", re.MULTILINE)
_PREFACE = """# Nodes

Each entry ends with the node's interface. `in` lists the ports that a graph wires, with the dims
that they take, and `...` stands for any further dims. `with` lists the parameters with their
defaults, and `out` the results. `flowtex nodes NAME` prints one entry, and
`flowtex nodes --markdown` writes this page."""


def node_summary(node: Node) -> str:
    return " ".join((node.__doc__ or "").split("\n\n")[0].split())


def node_page(node: Node) -> str:
    return f"{node.name}\n\n{node.__doc__ or ''}\n\n{_interface(node)}"


def reference(nodes: Iterable[Node]) -> str:
    """Return the reference of these nodes as Markdown, with a section for each package of them."""
    ordered = sorted(nodes, key=_position)
    index, sections = ["| Subject | Nodes |", "| --- | --- |"], []
    for (title, description), group in groupby(ordered, _subject):
        members = list(group)
        index.append(f"| {title} | {', '.join(f'[{n.name}](#{n.name})' for n in members)} |")
        sections += [f"## {title}\n\n{description}".rstrip(), *map(_section, members)]
    return "\n\n".join([_PREFACE, "\n".join(index), *sections])


def _subject(node: Node) -> tuple[str, str]:
    """Return the `TITLE` and the docstring of the package that holds a node."""
    module = node.function.__module__
    name = module.rpartition(".")[0] or module
    package = sys.modules.get(name)
    title = getattr(package, "TITLE", name.rpartition(".")[2].capitalize())
    return title, inspect.cleandoc(package.__doc__ or "") if package else ""


def _position(node: Node) -> tuple[str, str, int]:
    function = node.function
    return _subject(node)[0].lower(), function.__module__, function.__code__.co_firstlineno


def _section(node: Node) -> str:
    text = _DESCRIBED_PARAMETER.sub(_as_list_item, node.__doc__ or "")
    return f"### {node.name}\n\n{text}\n\n```text\n{_interface(node)}\n```"


def _as_list_item(described: re.Match[str]) -> str:
    names = ", ".join(f"`{name}`" for name in described["names"].split(", "))
    return f"- {names}: {' '.join(described['text'].split())}"


def _interface(node: Node) -> str:
    inputs = [f"{port}{' (optional)' * port.optional}" for port in node.ports.values()]
    inputs = [text.replace("sample)", "y, x)") for text in inputs]  # A graph wires rasters to them.
    if port := node.signature.any_port:
        inputs.append(f"any names: {port.dims or 'value'}")
    kind = _KINDS.get((node.fit or node).kind)
    sections = {
        "kind": [kind + "; takes `fit`" * node.learns] if kind else [],
        "in": inputs,
        "with": list(map(_parameter, node.parameters.values())),
        "out": [str(port).removeprefix("out: ") for port in node.outputs.values()],
    }
    return "\n".join(
        f"{title * (index == 0):<6}{line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )


def _parameter(parameter: Parameter) -> str:
    kind = _type(parameter.adapter.json_schema()) + ", in pixels" * parameter.marked(LENGTH)
    if parameter.default is REQUIRED:
        return f"{parameter.name}: required  ({kind})"
    return f"{parameter.name}: {json.dumps(to_jsonable_python(parameter.default))}  ({kind})"


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(map(str, schema["enum"]))
    if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        return f"{'list of' if 'items' in schema else 'mapping to'} {_type(inner)}"
    bounds = [f"{sign} {schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema]
    return " ".join([schema.get("type", "anything"), " and ".join(bounds)]).strip()
