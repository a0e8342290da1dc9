"""Turn a graph file into a flat graph, by resolving its wiring, sub-graphs, loops and `--set`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from flowtex.contract import registry
from flowtex.contract.node import Node
from flowtex.contract.signature import REQUIRED
from flowtex.errors import FlowtexError, suggest
from flowtex.graph import document, edits
from flowtex.graph.document import LABELS, MODEL_SUFFIX, Document
from flowtex.graph.graph import TRAINING_LABELS, Graph, Ref, Use
from flowtex.graph.params import Setting, default_of, substitute, validate_setting
from flowtex.graph.syntax import Located, with_locations

MAX_NODES = 2000
MAX_NESTING = 16

ABSENT = Ref("<absent>")
"""This stands for the source of a sub-graph's optional input when none is wired."""

Refs = dict[str, Ref]


class UsedModel(NamedTuple):
    """This describes a trained model that a graph wires like a node, with `use: model.ftx`."""

    path: Path
    prefix: str
    """The names of the model's nodes start with this."""
    settings: Mapping[str, Any]
    wire: Callable[[Iterable[str]], Refs]
    """Given the names of the model's inputs, this returns their sources."""
    where: str


def flatten(
    top: Document, settings: Mapping[str, Any], embed: Callable[[UsedModel], Graph] | None = None
) -> Graph:
    """Check a document, and expand its sub-graphs and loops into one flat graph.

    `settings` are the values of `--set`, keyed by `param` or `node.param`. `embed` returns the
    nodes of each trained model that the document uses.
    """
    settings = to_jsonable_python(
        dict(settings), fallback=lambda each: with_locations(each, "params")
    )
    values = {name: Setting(value, top.params.at(name)) for name, value in top.params.items()}
    state = _State({name: Setting(value, f"--set {name}") for name, value in settings.items()})
    state.embed = embed
    state.values = values | state.overrides([""], top.params)
    inputs = tuple(name for name in top.inputs if name != LABELS)
    references = {name: Setting(f"${name}", top.params.at(name)) for name in values}
    scope = _Scope(top, ("",), references, {name: {"out": Ref(name)} for name in inputs}, ())
    outputs = _expand(scope, state)
    for name, setting in state.settings.items():
        if name not in state.settable:
            own = [each for each in state.settable if "." in name or "." not in each]
            same = [each for each in state.settable if each.endswith(f".{name}")]
            hint = suggest(same[0], same) if same else suggest(name, own or state.settable)
            raise FlowtexError(f"{setting.where}: {top.name} has no parameter '{name}'. {hint}")
    params = {name: setting.value for name, setting in state.values.items()}
    if isinstance(seed := params.get("seed"), int) and not 0 <= seed < 2**32:
        where = state.values["seed"].where
        raise FlowtexError(f"{where}: seed cannot be {seed}: it runs from 0 to {2**32 - 1:,}")
    inner = {name: Ref(name) for name in inputs} | _present(state.inner, state)
    return Graph(
        top.name, top.description, params, inputs, state.uses, outputs, inner, top.optional
    )


@dataclass
class _State:
    settings: dict[str, Setting]
    values: dict[str, Setting] = field(default_factory=dict)
    """The top graph's parameters. Nodes refer to them by name, so `--set` works on a model."""
    settable: set[str] = field(default_factory=set)
    uses: dict[str, Use] = field(default_factory=dict)
    inner: dict[str, Ref] = field(default_factory=dict)
    documents: dict[Path, Document] = field(default_factory=dict)
    expanded: int = 0
    absent: set[str] = field(default_factory=lambda: {ABSENT.name})
    embed: Callable[[UsedModel], Graph] | None = None

    def overrides(self, prefixes: Iterable[str], names: Iterable[str]) -> dict[str, Setting]:
        keys = {prefix + name: name for prefix in prefixes for name in names}
        self.settable |= keys.keys()
        return {name: self.settings[key] for key, name in keys.items() if key in self.settings}


@dataclass(frozen=True)
class _Scope:
    """A scope is one expansion of a document. A sub-graph that is used twice has two."""

    document: Document
    prefixes: tuple[str, ...]
    """The prefixes of its nodes' names, first without and then with the loops' iterations."""
    params: dict[str, Setting]
    sources: dict[str, Refs]
    parents: tuple[Path | None, ...]

    def owner(self, source: Any, where: str) -> str:
        """Return the name of the node or input that a source refers to."""
        known = [*self.document.nodes, *self.sources]
        if not isinstance(source, str):
            raise FlowtexError(f"{where}: a source is the name of a node or input, not {source!r}")
        for name in (source, source.rpartition(".")[0], source.partition(".")[0]):
            if name in known or name in (LABELS, TRAINING_LABELS.name):
                return name
        raise FlowtexError(f"{where}: no node or input '{name}'. {suggest(name, known)}")

    def resolve(self, source: Any, where: str) -> Ref:
        name = self.owner(source, where)
        outputs = self.sources.get(name, {"out": TRAINING_LABELS})
        port = source.removeprefix(name).removeprefix(".") or next(iter(outputs), "")
        if port not in outputs:
            raise FlowtexError(
                f"{where}: '{name}' has no output '{port}'. {suggest(port, outputs)}"
            )
        return outputs[port]

    def inside(self, name: str, number: int | None = None) -> tuple[str, ...]:
        passed = "" if number is None else f"{number}."
        return f"{self.prefixes[0]}{name}.", f"{self.prefixes[-1]}{name}.{passed}"


def _expand(scope: _Scope, state: _State) -> Refs:
    nodes = scope.document.nodes
    for name in _in_order(scope):
        if (count := state.expanded + 1) > MAX_NODES:
            raise FlowtexError(f"{nodes.at(name)}: over {MAX_NODES:,} nodes, with loops unrolled")
        state.expanded = count
        entry = nodes.mapping(name)
        if entry["use"].lower().endswith(MODEL_SUFFIX):
            outputs = _add_model(name, entry, scope, state)
        elif isinstance(used := _used(entry, scope, state), Node):
            outputs = _add_node(name, entry, used, scope, state)
        else:
            outputs = _add_graph(name, entry, used, scope, state)
        scope.sources[name] = outputs
        full = scope.prefixes[-1] + name
        state.inner |= {f"{full}.{port}": ref for port, ref in outputs.items() if port != "out"}
        state.inner |= dict(zip([full], outputs.values(), strict=False))
    declared = scope.document.outputs
    return {name: scope.resolve(source, declared.at(name)) for name, source in declared.items()}


def _in_order(scope: _Scope) -> list[str]:
    """Sort the nodes in written order, except that each comes after those that it reads."""
    nodes = scope.document.nodes
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for name in nodes:
        wired = _wired(nodes.mapping(name), "")
        sorter.add(name, *(scope.owner(source, wired.at(port)) for port, source in wired.items()))
    try:
        return [name for name in sorter.static_order() if name in nodes]
    except CycleError as error:
        cycle = error.args[1]
        raise FlowtexError(
            f"{nodes.at(cycle[0])}: a cycle: {' -> '.join(cycle)}. For a loop, put `repeat` and "
            "`carry` on a sub-graph."
        ) from None


def _wired(entry: Located, first_port: str) -> Located:
    if isinstance(entry.get("in"), list):
        raise FlowtexError(f"{entry.at('in')}: 'in' is one source, or a mapping {{port: source}}")
    if isinstance(entry.get("in"), dict | None):
        return entry.mapping("in")
    return Located({first_port: entry["in"]}, entry.at("in"))


def _used(entry: Located, scope: _Scope, state: _State) -> Node | Document:
    name, where, here = entry["use"], entry.at("use"), scope.document.path
    is_file = "/" in name or name.lower().endswith((*document.SUFFIXES, ".onnx", ".zip"))
    # Shipped graphs and models get the standard node, even if a plugin defines the same name.
    if (not here or document.shipped_folder() in here.parents) and (
        node := registry.standard(name)
    ):
        return node
    if here and (is_file or name not in registry.available()):
        if path := document.locate(name, here.parent):
            if path.resolve() in (*scope.parents, here.resolve()):
                raise FlowtexError(f"{where}: {name} uses itself. Only `repeat` makes a loop.")
            if len(scope.parents) >= MAX_NESTING:
                raise FlowtexError(f"{where}: sub-graphs nest more than {MAX_NESTING} deep")
            if path not in state.documents:
                state.documents[path] = document.read(path)
            return state.documents[path]
        if is_file:
            shipped = document.shipped_folder()
            known = [each.relative_to(shipped).as_posix() for each in shipped.rglob("*.yaml")]
            known += [each.name for each in here.parent.glob(f"*{Path(name).suffix}")]
            hint = suggest(name, known, f"The path counts from {here.parent.resolve()}.")
            raise FlowtexError(f"{where}: there is no graph file '{name}'. {hint}")
    try:
        return registry.find(name)
    except FlowtexError as error:
        raise FlowtexError(f"{where}: {error}") from None


def _inputs(entry: Located, ports: Mapping[str, bool], scope: _Scope, is_open: bool) -> Refs:
    """Return the source of each port. `ports` says of each port whether it is required."""
    wired = _wired(entry, next(iter(ports), "in"))
    for port in wired:
        if port not in ports and not is_open:
            raise FlowtexError(
                f"{wired.at(port)}: {entry['use']} has no port '{port}'. {suggest(port, ports)}"
            )
    missing = [port for port, required in ports.items() if required and port not in wired]
    if missing or not wired:
        form = ", ".join(f"{port}: {wired.get(port, '...')}" for port in ports or ["name"])
        raise FlowtexError(
            f"{entry.at('in')}: {entry['use']} lacks a source for "
            f"'{(missing or ['in'])[0]}'. Write `in: {{{form}}}`."
        )
    return {port: scope.resolve(source, wired.at(port)) for port, source in wired.items()}


def _settings(
    name: str,
    entry: Located,
    known: Iterable[str],
    scope: _Scope,
    state: _State,
    retired: tuple[str, ...] = (),
) -> dict[str, Setting]:
    given, known = entry.mapping("with"), list(known)
    for key in given:
        if key not in known and key not in retired:
            raise FlowtexError(
                f"{given.at(key)}: {entry['use']} has no parameter '{key}'. {suggest(key, known)}"
            )
    own = {key: substitute(Setting(v, given.at(key)), scope.params) for key, v in given.items()}
    return own | state.overrides(scope.inside(name), known)


def _option(entry: Located, key: str, scope: _Scope, state: _State) -> Setting:
    return substitute(
        substitute(Setting(entry.get(key), entry.at(key)), scope.params), state.values
    )


def _add_node(name: str, entry: Located, node: Node, scope: _Scope, state: _State) -> Refs:
    full, where = scope.prefixes[-1] + name, scope.document.nodes.at(name)
    if looping := sorted({"repeat", "carry"} & entry.keys()):
        raise FlowtexError(f"{entry.at(looping[0])}: only a sub-graph takes `{looping[0]}`")
    required = {port.name: not port.optional for port in node.ports.values()}
    inputs = _inputs(entry, required, scope, is_open=node.signature.any_port is not None)
    settings = _settings(name, entry, node.parameters, scope, state, node.retired)
    params, written, generated = {}, {}, scope.document.generated
    owner = scope.document.name if generated else f"{full} ({node.name})"
    for key, parameter in node.parameters.items():
        if key not in settings and parameter.default is REQUIRED:
            raise FlowtexError(f"{where}: {full} ({node.name}) needs `with: {{{key}: ...}}`")
        setting = settings.get(key) or default_of(parameter, where)
        value = substitute(setting, state.values)
        params[key], written[key] = validate_setting(parameter, value, owner), setting.value
    fit, cache = (_option(entry, key, scope, state) for key in ("fit", "cache"))
    if fit.value not in (None, "image", "training"):
        hint = suggest(fit.value, ["image", "training"])
        raise FlowtexError(f"{fit.where}: fit cannot be {fit.value!r}. {hint}")
    if fit.value and not node.learns:
        raise FlowtexError(f"{fit.where}: {node.name} learns nothing, so it takes no `fit`")
    if not isinstance(cache.value, bool | None):
        raise FlowtexError(f"{cache.where}: cache is true or false, not {cache.value!r}")
    supervised = TRAINING_LABELS in inputs.values()
    mode = (fit.value or ("training" if supervised else "image")) if node.learns else None
    applied = node.signature.ports if node.fit else ()
    if supervised and (mode != "training" or TRAINING_LABELS in map(inputs.get, applied)):
        raise FlowtexError(
            f"{where}: '{LABELS}' exists only in training, so only a node's `fit: training` part "
            "can read it"
        )
    if supervised and (node.fit or node).anywhere:
        raise FlowtexError(f"{where}: {node.name} samples anywhere, so it cannot read '{LABELS}'")
    if not supervised and (node.fit or node).near_labels:
        raise FlowtexError(f"{where}: {node.name} learns near labels, so it must read '{LABELS}'")
    state.uses[full] = Use(full, node, inputs, params, written, mode, cache.value, where, generated)  # type: ignore[arg-type]
    return {port: Ref(full, port) for port in node.outputs}


def _add_graph(name: str, entry: Located, inner: Document, scope: _Scope, state: _State) -> Refs:
    if misplaced := sorted({"fit", "cache"} & entry.keys()):
        raise FlowtexError(
            f"{entry.at(misplaced[0])}: `{misplaced[0]}` belongs on a node inside {inner.name}"
        )
    ports = {port: port not in (LABELS, *inner.optional) for port in inner.inputs}
    inputs = dict.fromkeys(inner.optional, ABSENT) | _inputs(entry, ports, scope, is_open=False)
    params = {key: Setting(value, inner.params.at(key)) for key, value in inner.params.items()}
    params |= _settings(name, entry, inner.params, scope, state)
    repeat, carry = _option(entry, "repeat", scope, state), entry.mapping("carry")
    if (repeat.value is None) != (not carry):
        raise FlowtexError(
            f"{entry.where}: a loop needs `repeat: N` and `carry: {{input: output}}`"
        )
    if carry and (type(repeat.value) is not int or not 0 <= repeat.value <= MAX_NODES):
        raise FlowtexError(f"{repeat.where}: repeat is a whole number from 0 to {MAX_NODES:,}")
    for port, output in carry.items():
        for word, each, known in (("input", port, inputs), ("output", output, inner.outputs)):
            if str(each) not in known:
                raise FlowtexError(
                    f"{carry.at(port)}: {inner.name} has no {word} '{each}'. {suggest(each, known)}"
                )
    parents = (*scope.parents, scope.document.path and scope.document.path.resolve())
    outputs = {output: inputs[port] for port, output in carry.items()}
    for number in range(1, repeat.value + 1) if carry else [None]:
        sources = {port: {"out": ref} for port, ref in inputs.items()}
        outputs = _expand(
            _Scope(inner, scope.inside(name, number), params, sources, parents), state
        )
        inputs |= {port: outputs[output] for port, output in carry.items()}
    if inner.optional:
        left = edits.uses_without(state.uses, state.absent)
        state.absent |= state.uses.keys() - left.keys()
        state.uses = left
    return _present(outputs, state)


def _present(refs: Refs, state: _State) -> Refs:
    return {name: ref for name, ref in refs.items() if ref.name not in state.absent}


def _add_model(name: str, entry: Located, scope: _Scope, state: _State) -> Refs:
    here, where, prefix = scope.document.path, entry.at("use"), scope.inside(name)[-1]
    if not (here and state.embed):
        raise FlowtexError(f"{where}: only a graph file can use a model")
    if misplaced := sorted({"fit", "cache", "repeat", "carry"} & entry.keys()):
        raise FlowtexError(f"{entry.at(misplaced[0])}: a model takes no `{misplaced[0]}`")
    path = here.parent / Path(entry["use"].replace("\\", "/")).expanduser()
    if not path.is_file():
        known = [each.name for each in here.parent.glob(f"*{MODEL_SUFFIX}")]
        raise FlowtexError(f"{where}: there is no model {path}. {suggest(entry['use'], known)}")
    # The model itself knows which parameters it has, and which of them training has fixed.
    asked = [key.removeprefix(prefix) for key in state.settings if key.startswith(prefix)]
    given = _settings(name, entry, [*entry.mapping("with"), *asked], scope, state)
    settings = {key: substitute(each, state.values).value for key, each in given.items()}

    def wire(ports: Iterable[str]) -> Refs:
        return _inputs(entry, dict.fromkeys(ports, True), scope, is_open=False)

    inner = state.embed(UsedModel(path, prefix, settings, wire, where))
    state.uses |= inner.uses
    state.inner |= inner.inner
    return dict(inner.outputs)
