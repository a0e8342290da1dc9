"""Build a graph in Python, by calling nodes as if they were functions.

>>> from flowtex.builder import Input, build, nodes
>>> grey = nodes.luminance(Input("image"))
>>> graph = build({"smooth": nodes.gaussian(grey, sigma=4)})

A call computes nothing. It returns a `Wire`, which further calls take as an input. `build` turns
wires into the graph that a YAML file would hold, which `flowtex.load` takes and `print` shows.
"""

import inspect
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xarray as xr
from ruamel.yaml import YAML, CommentedMap, CommentedSeq

from flowtex.contract import manual, registry
from flowtex.contract.node import Node
from flowtex.errors import FlowtexError, suggest
from flowtex.graph import document, inline, model
from flowtex.graph.composite import composed
from flowtex.graph.document import LABELS, Document
from flowtex.graph.graph import Graph
from flowtex.graph.syntax import MAX_DEPTH, Located, with_locations

__all__ = ["BuiltGraph", "Function", "Input", "Param", "Wire", "build", "nodes", "use"]

_OPTIONS = ("name", "fit", "cache", "repeat", "carry")
_PIXELS_COME_LATER = "The pixels come later, as in flowtex.load(graph).run(image)."
_numbers = itertools.count()


@dataclass(frozen=True)
class Param:
    """A parameter of the graph, which `--set` and `flowtex.load` can change.

    Parameters
    ----------
    name
        What it is called under `params`.
    default
        Its value, unless that is changed.
    """

    name: str
    default: Any


@dataclass(frozen=True, eq=False)
class _Call:
    """One call of a node, or one of the graph's inputs, whose `use` is None."""

    use: str | None
    where: str
    outputs: tuple[str, ...] = ()
    inputs: Mapping[str, "Wire"] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    first_port: str | None = None
    number: int = field(default_factory=lambda: next(_numbers))


class Wire:
    """A wire stands for a node's first output. Its attributes are the outputs by name.

    It holds no pixels, so it cannot be indexed, compared or added. Use nodes such as `bands`,
    `threshold` and `arithmetic` for that.
    """

    def __init__(self, call: _Call, port: str | None = None) -> None:
        self._call, self._port = call, port

    def __getattr__(self, port: str) -> "Wire":
        if port.startswith("_"):
            raise AttributeError(port)
        if port not in self._call.outputs and hasattr(xr.DataArray, port):
            raise AttributeError(
                f"{self} holds no pixels, so it has no '{port}'. To wire a node of your own, call "
                f"nodes.NAME(...) and not the function itself. {_PIXELS_COME_LATER}"
            )
        if port not in self._call.outputs:
            raise AttributeError(f"{self} has no output '{port}'. {suggest(port, dir(self))}")
        return Wire(self._call, port)

    def __dir__(self) -> list[str]:
        return list(self._call.outputs)

    def __repr__(self) -> str:
        name = self._call.use or self._call.options["name"]
        return f"<wire from {name}.{self._port}>" if self._port else f"<wire from {name}>"


class Input(Wire):
    """An input of the graph.

    Parameters
    ----------
    name
        The main input is the one called `image`, or else the one that was made first. `labels`
        stands for the labels of a training.
    optional
        Whether the graph can run without it.
    """

    def __init__(self, name: str = "image", *, optional: bool = False) -> None:
        if not isinstance(name, str):
            raise FlowtexError(f"{_caller()}: an Input takes a name. {_PIXELS_COME_LATER}")
        super().__init__(_Call(None, _caller(), options={"name": name, "optional": optional}))


class Function:
    """A node, a graph or a model, to be called with wires and parameters.

    Wires are given in the order of the ports, or by their names. The keywords `fit`, `cache`,
    `repeat` and `carry` are those of a graph file, and `name` is the node's name there.
    """

    def __init__(self, use: str, used: Node | Document) -> None:
        self._use, self._outputs = use, tuple(used.outputs)
        if isinstance(used, Node):
            self.__doc__ = manual.node_page(used)
            ports = {name: port.optional for name, port in used.ports.items()}
            self._defaults = {name: each.default for name, each in used.parameters.items()}
        else:
            self.__doc__ = f"{use}\n\n{used.description}\n\nout   {', '.join(used.outputs)}"
            ports = {name: name in (LABELS, *used.optional) for name in used.inputs}
            self._defaults = dict(used.params)
        # A graph may read the training labels without listing them. To wire them is then harmless.
        self._reads_labels_itself = isinstance(used, Document) and LABELS not in ports
        ports |= {LABELS: True} if self._reads_labels_itself else {}
        self._ports = ports
        self._takes_any_ports = isinstance(used, Node) and used.signature.any_port is not None

    def __call__(self, /, *wires: Wire, **keywords: Any) -> Wire:
        where = _caller()
        if len(wires) > len(self._ports):
            way = f"Its ports are {', '.join(self._ports)}. Give parameters by name."
            way = way if self._ports else f"Name them, as in {self._use}(a=..., b=...)."
            raise FlowtexError(f"{where}: too many inputs by position for {self._use}. {way}")
        given = dict(zip(self._ports, wires, strict=False))
        for port in given.keys() & keywords.keys():
            raise FlowtexError(f"{where}: {self._use} got two sources for '{port}'")
        inputs, settings, options = {}, {}, {}
        for key, value in (given | keywords).items():
            if isinstance(value, Wire):
                inputs[key] = value
            elif key in given or (key in self._ports and key not in self._defaults):
                if value is not None:
                    raise FlowtexError(
                        f"{where}: the port '{key}' of {self._use} takes an Input or another "
                        f"node's result, not a {type(value).__name__}. {_PIXELS_COME_LATER}"
                    )
            elif key in _OPTIONS and key not in self._defaults:
                options[key] = value
            else:
                settings[key] = value
        for port, optional in self._ports.items():
            if not optional and port not in inputs and inputs.keys() <= self._ports.keys():
                example = 'Input("labels")' if port == LABELS else "..."
                raise FlowtexError(
                    f"{where}: {self._use} lacks a source for '{port}'. Give it {port}={example}."
                )
        labels = inputs.get(LABELS)
        if (
            self._reads_labels_itself
            and isinstance(labels, Input)
            and labels._call.options["name"] == LABELS
        ):
            del inputs[LABELS]
        first = next(iter(self._ports), None)
        return Wire(_Call(self._use, where, self._outputs, inputs, settings, options, first))

    @property
    def __signature__(self) -> inspect.Signature:
        """Notebooks complete the arguments from this."""
        argument = inspect.Parameter
        arguments: list[inspect.Parameter] = []
        keywords = {"name": None, "fit": None, "cache": None} | self._defaults
        for port in filter(str.isidentifier, self._ports):
            optional = self._ports[port] or any(each.default is None for each in arguments)
            default = None if optional else argument.empty
            arguments.append(argument(port, argument.POSITIONAL_OR_KEYWORD, default=default))
        for key in dict.fromkeys([*self._defaults, *keywords]):
            if key.isidentifier() and key not in self._ports:
                arguments.append(argument(key, argument.KEYWORD_ONLY, default=keywords[key]))
        if self._takes_any_ports:
            arguments.append(argument("inputs", argument.VAR_KEYWORD))
        return inspect.Signature(arguments)

    def __repr__(self) -> str:
        return f"<flowtex {self._use}{self.__signature__}>"


def use(what: str | Path | Node) -> Function:
    """Return a function for whatever `use:` can name in a graph file.

    Parameters
    ----------
    what
        A node or its name, a graph's name or file, or a model's file.
    """
    if isinstance(what, Node):
        return Function(what.name, what)
    if not isinstance(what, str | Path):
        raise FlowtexError(
            f"{_caller()}: use takes a node, a name or a file, not a {type(what).__name__}. Save a "
            "graph or a model to a file first, and put @flowtex.node on a function."
        )
    name = Path(what).as_posix()
    if name.lower().endswith(document.MODEL_SUFFIX):
        stored = model.read(Path(name).expanduser(), {}).graph.as_data()
        return Function(name, document.check_document(stored, name, flat=True))
    if name not in registry.available() and (Path(name).suffix or document.locate(name)):
        return Function(name, document.read(document.find(name)))
    return Function(name, registry.find(name))


class _Nodes:
    """Every node and every shipped graph is an attribute. Write `_` for the `-` in a name."""

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (known := self._names()):
            hint = suggest(name, known, otherwise="`flowtex nodes` lists them.")
            raise AttributeError(f"there is no node '{name}'. {hint}")
        return use(known[name])

    def __dir__(self) -> list[str]:
        return list(self._names())

    def _names(self) -> dict[str, str]:
        names = *document.shipped(), *registry.available()
        return {name.replace("-", "_"): name for name in names}


nodes = _Nodes()


class BuiltGraph(Located):
    """A graph as a dict with the keys of a graph file. It prints as that file's YAML."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a built graph is a dict. For '{name}', pass it to flowtex.load first"
        )

    def __repr__(self) -> str:
        data = {key: value for key, value in self.items() if value}
        data["inputs"] = _on_one_line(self["inputs"])
        for key in data.keys() & {"params", "nodes", "outputs"}:
            data[key] = {name: _on_one_line(value) for name, value in self[key].items()}
        writer, text = YAML(), io.StringIO()
        writer.width = 10_000
        writer.dump(data, text)
        return text.getvalue()


def build(outputs: Wire | Mapping[str, Wire], description: str = "") -> BuiltGraph:
    """Return the graph of all the calls that the outputs depend on, having checked it.

    Parameters
    ----------
    outputs
        Wires by the names that they are to have. One wire alone gives all the images and tables
        of its node.
    description
        One line that says what the graph does.
    """
    where = _caller()
    if isinstance(outputs, Wire):
        outputs = _outputs_of(outputs, where)
    if not (isinstance(outputs, Mapping) and all(isinstance(w, Wire) for w in outputs.values())):
        raise FlowtexError(f"{where}: build takes a node's result, or a dict of them by name")
    _checked(graph := _graph_of(outputs, description, where))
    return graph


def _outputs_of(wire: Wire, where: str) -> dict[str, Wire]:
    """Return a node's outputs, apart from learned values and any whose optional input is absent."""
    if wire._port or len(wire._call.outputs) < 2:
        return {wire._port or next(iter(wire._call.outputs), "out"): wire}
    written = _graph_of({"first": wire}, "", where)
    graph, name, found = _checked(written), written["outputs"]["first"], {}
    for port in wire._call.outputs:
        if ref := graph.inner.get(name if port == "out" else f"{name}.{port}"):
            made = graph.uses[ref.name].node.outputs[ref.port] if ref.name in graph.uses else None
            if not made or made.dims or made.table:
                found[port] = Wire(wire._call, port)
    return found


def _checked(graph: BuiltGraph) -> Graph:
    return composed(inline.document_of(graph), {}, check=lambda _: None).graph


def _graph_of(outputs: Mapping[str, Wire], description: str, where: str) -> BuiltGraph:
    calls = sorted(_calls_behind(outputs), key=lambda call: call.number)
    names, params = _names_of(calls), Located(where=where)

    def source(wire: Wire) -> str:
        is_plain = wire._port in (None, "out") or len(wire._call.outputs) == 1
        return names[wire._call] if is_plain else f"{names[wire._call]}.{wire._port}"

    def entry(call: _Call) -> Located:
        wired: Any = {port: source(wire) for port, wire in call.inputs.items()}
        wired = wired[call.first_port] if list(wired) == [call.first_port] else wired
        keys = {"use": call.use, "in": wired, "with": call.settings or None, **call.options}
        written = {k: value for k, value in keys.items() if value is not None and k != "name"}
        return _with_param_names(written, params, call.where)

    uses = {names[call]: call for call in calls if call.use}
    entries = {name: entry(call) for name, call in uses.items()}
    inputs = {names[call]: call.options["optional"] for call in calls if not call.use}
    ordered = sorted((name for name in inputs if name != LABELS), key=lambda name: name != "image")
    data = {
        "flowtex": document.FORMAT,
        "description": description,
        "params": params,
        "inputs": [name + "?" * inputs[name] for name in ordered],
        "nodes": Located(entries, where, {name: call.where for name, call in uses.items()}),
        "outputs": Located({name: source(wire) for name, wire in outputs.items()}, where),
    }
    return BuiltGraph(with_locations(Located(data, where), where), where)


def _caller() -> str:
    """Return the file and the line that called into this module."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else inline.NAME


def _calls_behind(outputs: Mapping[str, Wire]) -> set[_Call]:
    found, waiting = set(), {wire._call for wire in outputs.values()}
    while waiting:
        found.add(call := waiting.pop())
        waiting |= {wire._call for wire in call.inputs.values()} - found
    return found


def _names_of(calls: list[_Call]) -> dict[_Call, str]:
    """Give each call its `name`, or else that of its node, as in `gaussian` and `gaussian_2`."""
    names: dict[_Call, str] = {}
    owners: dict[str, _Call] = {}
    for call in (call for call in calls if call.options.get("name")):
        name = names[call] = str(call.options["name"])
        if (other := owners.setdefault(name, call)) is not call and (call.use or other.use):
            raise FlowtexError(f"{call.where}: '{name}' is already the name at {other.where}")
    for call in (call for call in calls if call not in names):
        free = (name for name in _numbered(call.use or "image") if name not in {*owners, LABELS})
        name = names[call] = next(free)
        owners[name] = call
    return names


def _numbered(use: str) -> Iterator[str]:
    yield (stem := re.sub(r"\W", "_", Path(use).stem))
    yield from (f"{stem}_{number}" for number in itertools.count(2))


def _with_param_names(value: Any, params: dict[str, Any], where: str, depth: int = 0) -> Any:
    """Return a value with `$name` for each `Param` in it, which is added to `params`."""
    if depth > MAX_DEPTH:
        raise FlowtexError(f"{where}: nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        items = {
            key: _with_param_names(item, params, where, depth + 1) for key, item in value.items()
        }
        return Located(items, where)
    if isinstance(value, list | tuple):
        return [_with_param_names(item, params, where, depth + 1) for item in value]
    if not isinstance(value, Param):
        return value
    default = with_locations(value.default, where)
    if params.setdefault(value.name, default) != default:
        raise FlowtexError(f"{where}: the parameter '{value.name}' has two different defaults")
    return f"${value.name}"


def _on_one_line(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap((key, _on_one_line(item)) for key, item in value.items())
    else:
        styled = CommentedSeq(map(_on_one_line, value))
    styled.fa.set_flow_style()
    return styled
