"""This module tracks the files of the window's graph, and describes controls for its parameters."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from flowtex.api.pipeline import Pipeline, load
from flowtex.contract.context import ClassFactors, listed_classes
from flowtex.contract.fingerprint import files_imported_by
from flowtex.contract.manual import node_summary
from flowtex.contract.node import Node
from flowtex.contract.signature import Parameter
from flowtex.errors import FlowtexError
from flowtex.graph import document
from flowtex.graph.graph import Graph
from flowtex.graph.params import Setting, substitute
from flowtex.io.image import Legend
from flowtex.io.legend import name_key

FAVOUR = "favour"
"""A graph with this parameter gets a slider that makes a class commoner or rarer."""

ControlType = Literal["flag", "choice", "integer", "number", "text"]
_BY_SCHEMA: dict[str, ControlType] = {"boolean": "flag", "integer": "integer", "number": "number"}
_BY_VALUE: dict[type, ControlType] = {bool: "flag", int: "integer", float: "number"}


@dataclass(frozen=True)
class GraphChoice:
    """This holds the arguments of `load`, and the state of the files that the graph is made from.

    Two choices that are equal load the same graph, so saving one of the files makes a new choice.
    """

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    file_states: Mapping[Path, tuple[int, int] | None] = field(default_factory=dict)
    """This maps each file to its modification time and size, or to None if it is missing."""

    def load(self) -> Pipeline:
        return load(self.name, self.settings, plugins=self.plugins)

    def current(self) -> Self:
        """Return the choice with the present state of its files, or itself if none has changed."""
        known = self.file_states
        if known and all(file_state(file) == known[file] for file in known):
            return self
        files = {*known, *self.plugins}
        with suppress(FlowtexError):
            _find_graphs(document.find(self.name), files)
        for plugin in self.plugins:
            with suppress(OSError, SyntaxError, ValueError):
                files |= files_imported_by(plugin.resolve())
        return replace(
            self, file_states={file: file_state(file) for file in files or [Path(self.name)]}
        )

    def set(self, name: str, value: Any) -> Self:
        return replace(self, settings={**self.settings, name: value})

    def with_files_as_paths(self, graph: Graph) -> Self:
        """Turn each setting that names an asset of the loaded `graph` into an absolute `Path`.

        By that type, the project's file and its commands know to name it from the project's folder.
        """
        settings = dict(self.settings)
        for name, value in self.settings.items():
            if isinstance(value, str) and os.path.exists(value):  # noqa: PTH110, as Path may raise
                assets = (asset for use in graph.uses.values() for asset in use.assets)
                if absolute(value) in (absolute(asset.path) for asset in assets):
                    settings[name] = absolute(value)
        return replace(self, settings=settings)

    def factors(self, classes: Legend) -> dict[int | str, float]:
        """Return the factors by which the odds of some classes are multiplied.

        A factor is keyed by its class's id, or by the name given if `classes` have no such name.
        """
        try:
            given = TypeAdapter(ClassFactors).validate_python(self.settings.get(FAVOUR))
        except ValidationError:  # There are none, or loading the graph will name the mistake.
            return {}
        ids = {name_key(each.name): label for label, each in classes.items()}
        keys = listed_classes(list(given))
        labels = (ids.get(name_key(key), key) if isinstance(key, str) else key for key in keys)
        return dict(zip(labels, given.values(), strict=True))

    def favouring(self, factors: Mapping[int | str, float]) -> Self:
        """Return the choice with these factors on the odds of the classes."""
        others = {name: value for name, value in self.settings.items() if name != FAVOUR}
        changed = dict(sorted((str(key), each) for key, each in factors.items() if each != 1))
        return replace(self, settings=others | ({FAVOUR: changed} if changed else {}))


def absolute(name: str | Path) -> Path:
    """Return an absolute path with no `..` in it. Unlike `resolve`, this keeps symbolic links."""
    return Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100


def file_state(file: Path) -> tuple[int, int] | None:
    """Return a file's time and size, or None if there is no such file."""
    try:
        return (facts := file.stat()).st_mtime_ns, facts.st_size
    except OSError:
        return None


def _find_graphs(file: Path, found: set[Path], seen: frozenset[Path] = frozenset()) -> None:
    """Add to `found` a graph's file and the files that it uses, as far as those can be read."""
    found.add(file := file.resolve())
    if file in seen or file.suffix.lower() not in document.SUFFIXES:
        return
    with suppress(FlowtexError):
        for used in {entry["use"] for entry in document.read(file).nodes.values()}:
            named = used.lower().endswith((*document.SUFFIXES, document.MODEL_SUFFIX))
            if path := document.locate(used, file.parent) or (named and file.parent / used):
                _find_graphs(path, found, seen | {file})


class ControlSpec(NamedTuple):
    """This describes the widget that edits one parameter. One of the kind `text` takes YAML."""

    name: str
    value: Any
    kind: ControlType = "text"
    choices: tuple[Any, ...] = ()
    low: float | None = None
    high: float | None = None
    about: str = ""


def graph_controls(graph: Graph) -> list[ControlSpec]:
    """Describe a control for each of the graph's own parameters.

    Those have no declared types, so each takes the type of a node's parameter that it is passed to.
    """
    passed_to = {
        written[1:]: (use.node, key)
        for use in graph.uses.values()
        for key, written in use.written.items()
        if isinstance(written, str) and written.startswith("$")
    }
    comments, specs = _comments(graph), []
    for name, value in graph.params.items():
        own = (
            _node_control(name, value, *passed_to[name])
            if name in passed_to
            else _control_spec(name, value, None)
        )
        specs.append(own._replace(about=comments.get(name, own.about)))
    return specs


def _comments(graph: Graph) -> dict[str, str]:
    """Return the comment beside each parameter in the graph's file."""
    file = document.locate(graph.name)
    text = file.read_text(encoding="utf-8", errors="replace") if file else ""
    return dict(reversed(re.findall(r"(?m)^ +([\w-]+):[^#\n]* # *(.+)", text)))


def node_controls(graph: Graph, name: str) -> list[ControlSpec]:
    """Describe a control for each parameter of the node that makes an output or inner result."""
    (ref,) = graph.select([name]).values()
    if not (use := graph.uses.get(ref.name)):
        return []
    scope = {key: Setting(value, "") for key, value in graph.params.items()}
    values = substitute(Setting(dict(use.written), ""), scope).value
    return [_node_control(f"{use.name}.{k}", v, use.node, k) for k, v in values.items()]


def _node_control(name: str, value: Any, node: Node, key: str) -> ControlSpec:
    """Describe the control for a node's parameter, with a tooltip from the node's docstring."""
    found = re.search(rf"(?m)^(?:\w+, )*{key}(?:, \w+)*\n((?: .*\n?)+)", node.__doc__ or "")
    about = " ".join(found[1].split()) if found else f"Of {node.name}: {node_summary(node)}"
    return _control_spec(name, value, node.parameters[key])._replace(about=about)


def _control_spec(name: str, value: Any, parameter: Parameter | None) -> ControlSpec:
    schema: dict[str, Any] = {}
    with suppress(PydanticUserError):  # A type that JSON has no word for is typed as text.
        schema = parameter.adapter.json_schema() if parameter else {}
    if value in schema.get("enum", ()):
        return ControlSpec(name, value, "choice", tuple(schema["enum"]))
    # A number may be written as `{per_scale: ...}`, and one that may be null needs text as well.
    if type(value) not in _BY_VALUE:
        return ControlSpec(name, value)
    kind = _BY_SCHEMA.get(str(schema.get("type")), "text") if schema else _BY_VALUE[type(value)]
    margin = 1 if kind == "integer" else 0
    low = schema["exclusiveMinimum"] + margin if "exclusiveMinimum" in schema else None
    high = schema["exclusiveMaximum"] - margin if "exclusiveMaximum" in schema else None
    return ControlSpec(
        name, value, kind, (), schema.get("minimum", low), schema.get("maximum", high)
    )


def viewable_names(graph: Graph) -> list[str]:
    """Return the names of the results that are images: first the outputs, then the inner nodes."""

    def is_image(name: str) -> bool:
        (ref,) = graph.select([name]).values()
        return ref.name in graph.uses and bool(graph.uses[ref.name].node.outputs[ref.port].dims)

    return list(filter(is_image, dict.fromkeys([*graph.outputs, *graph.inner])))


def as_setting_text(value: Any) -> str:
    """Return text that `--set` reads as this value."""
    return json.dumps(value, ensure_ascii=False)
