"""A node's manual page, made from its signature and docstring."""

import json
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


def summary(node: Node) -> str:
    return " ".join((node.__doc__ or "").split("\n\n")[0].split())


def page(node: Node) -> str:
    return f"{node.name}\n\n{node.__doc__ or ''}\n\n{_interface(node)}"


def reference(nodes: Iterable[Node]) -> str:
    """Markdown for all of `nodes`, by module."""

    def topic(node: Node) -> str:
        return node.function.__module__.partition(".")[2] or node.function.__module__

    ordered = sorted(nodes, key=lambda node: (topic(node), node.function.__code__.co_firstlineno))
    index = ["| Module | Nodes |", "| --- | --- |"]
    for module, group in groupby(ordered, topic):
        index.append(f"| {module} | {', '.join(f'[{n.name}](#{n.name})' for n in group)} |")
    pages = [f"## {n.name}\n\n{n.__doc__ or ''}\n\n```text\n{_interface(n)}\n```" for n in ordered]
    head = "# Node reference\n\nMade from the registry by `flowtex nodes --markdown`."
    return "\n\n".join([head, "\n".join(index), *pages])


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
