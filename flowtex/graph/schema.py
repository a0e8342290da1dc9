"""Build a JSON Schema of graph files, with which editors complete ports and parameters."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

from flowtex.contract import manual
from flowtex.contract.node import Node
from flowtex.contract.signature import REQUIRED, Parameter
from flowtex.graph.document import FORMAT, shipped

Schema = dict[str, Any]
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r"^\$", "description": "A parameter of the graph"}


def graph_schema(nodes: Iterable[Node]) -> Schema:
    nodes = list(nodes)
    uses: list[Schema] = [
        {"const": node.name, "description": manual.node_summary(node)} for node in nodes
    ]
    uses += [{"enum": list(shipped())}, {"type": "string", "pattern": r"\.(ya?ml|ftx)$"}]
    entry = _object(
        {
            "use": {"anyOf": uses, "description": "A node, a graph file or a model"},
            "in": {
                "anyOf": [_TEXT, _mapping(_TEXT)],
                "description": "A source, or one for each port",
            },
            "with": {"type": "object", "description": "Parameters"},
            "fit": _or_reference({"enum": ["image", "training"]}),
            "cache": _or_reference({"type": "boolean"}),
            "repeat": _or_reference({"type": "integer", "minimum": 0}),
            "carry": _mapping(_TEXT),
        },
        required=["use", "in"],
    )
    top = {
        "flowtex": {"const": FORMAT},
        "description": _TEXT,
        "params": {"type": "object"},
        "inputs": {"type": "array", "items": _TEXT},
        "nodes": _mapping(entry | {"allOf": list(map(_when_used, nodes))}),
        "outputs": _mapping(_TEXT),
    }
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "flowtex graph"}
    return about | _object(top, required=["flowtex", "outputs"])


def _when_used(node: Node) -> Schema:
    ports = {name: _TEXT | {"description": str(port)} for name, port in node.ports.items()}
    wired = _mapping(_TEXT) if node.signature.any_port else _object(ports)
    settings = _object({name: _parameter(each) for name, each in node.parameters.items()})
    return {
        "if": {"properties": {"use": {"const": node.name}}},
        "then": {"properties": {"in": {"anyOf": [_TEXT, wired]}, "with": settings}},
    }


def _parameter(parameter: Parameter) -> Schema:
    plain = _with_references(parameter.adapter.json_schema())
    forms = [
        plain,
        _object({"per_scale": _or_reference({"type": "array", "items": plain})}, ["per_scale"]),
        _object({"times_scale": _or_reference({"type": "number"})}, ["times_scale"]),
    ]
    known = (
        {} if parameter.default is REQUIRED else {"default": to_jsonable_python(parameter.default)}
    )
    return {"anyOf": forms, **known}


def _with_references(schema: Schema) -> Schema:
    """Return a schema that also admits `$name` in place of the value or of any item in it."""
    if "$defs" in schema:  # They would be looked for at the root of the whole schema.
        return {}
    inner = {
        k: _with_references(schema[k])
        for k in ("items", "additionalProperties")
        if isinstance(schema.get(k), dict)
    }
    if "anyOf" in schema:
        inner["anyOf"] = list(map(_with_references, schema["anyOf"]))  # type: ignore[assignment]
    return _or_reference(schema | inner)


def _or_reference(schema: Schema) -> Schema:
    return {"anyOf": [schema, _REFERENCE]}


def _mapping(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _object(properties: dict[str, Any], required: Iterable[str] = ()) -> Schema:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})
