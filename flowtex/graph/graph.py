"""A `Graph` is a checked set of nodes, with its sub-graphs expanded and its loops unrolled."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import xarray as xr

from flowtex.contract.assets import Asset
from flowtex.contract.node import IN_VOLUME, Node, evaluate_rule, required_arguments
from flowtex.contract.signature import Port
from flowtex.errors import BandsError, FlowtexError, NodeError, suggest
from flowtex.graph.document import FORMAT, LABELS
from flowtex.graph.params import PerScale, TimesScale
from flowtex.io.image import Legend

FitOn = Literal["image", "training"]


class Ref(NamedTuple):
    """A ref names one output of a node or step, or an input of the graph."""

    name: str
    port: str = "out"

    def __str__(self) -> str:
        return self.name if self.port == "out" else f"{self.name}.{self.port}"


TRAINING_LABELS = Ref(f"<{LABELS}>")


@dataclass(frozen=True)
class Use:
    """A use is one place where a graph wires a node, with its inputs and parameters there."""

    name: str
    node: Node
    inputs: Mapping[str, Ref]
    params: Mapping[str, Any]
    """The validated value of every parameter."""
    written: Mapping[str, Any]
    """The parameters as JSON data, in which `$name` still refers to a parameter of the graph."""
    fit: FitOn | None
    cache: bool | None
    where: str
    generated: bool = False
    """Whether it was made from a file such as a network. Errors then name that file."""
    trained: Mapping[str, xr.Dataset] = field(default_factory=dict)
    """The values that a model has learned, by the `Value` port that takes each."""
    legend: Legend | None = None
    """The classes of the trained model that it is part of, if the graph uses one."""
    by_plane: bool = False
    """Whether it gets a volume's planes one at a time, as a model of 2-D images needs."""
    pixel: int = 1
    """The width of its model's pixel in image pixels.

    It is over 1 if another model needs finer ones.
    """

    @property
    def assets(self) -> list[Asset]:
        return [value for value in self.params.values() if isinstance(value, Asset)]

    @property
    def reads_labels(self) -> bool:
        return TRAINING_LABELS in self.inputs.values()

    def sees_depth(self, node: Node | None) -> bool:
        """Tell whether its node, or that node's fit, gets several planes of a volume at once."""
        if self.by_plane or not (node and node.takes_z(True)):
            return False
        return not evaluate_rule(node.by_plane, self.params)

    @property
    def live_inputs(self) -> dict[str, Ref]:
        """The inputs that the node's `unused` rule has not switched off."""
        known = {IN_VOLUME: not self.by_plane, **self.params, **self.trained}
        varying = any(isinstance(value, PerScale | TimesScale) for value in self.params.values())
        if varying or not known.keys() >= required_arguments(self.node.unused):
            return dict(self.inputs)
        with self.blamed("its parameters"):
            unused = list(evaluate_rule(self.node.unused, known))
        for port in set(unused) - {*self.inputs, *self.node.ports}:
            raise self.mistake(f"it has no input '{port}'. {suggest(port, self.inputs)}")
        return {port: ref for port, ref in self.inputs.items() if port not in unused}

    @contextmanager
    def blamed(self, place: str) -> Iterator[None]:
        """Add the node's name, its line in the graph and `place` to any error raised within."""
        try:
            yield
        except BandsError as error:
            raise BandsError(str(self.mistake(str(error))), *error.args[1:]) from None
        except FlowtexError as error:
            raise self.mistake(str(error)) from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            if "read-only" in cause or "readonly" in cause:
                cause += ". A node must not change its input: work on a copy."
            raise NodeError(str(self.mistake(f"failed on {place}: {cause}"))) from error

    def mistake(self, cause: str) -> FlowtexError:
        node = "" if self.generated else f"{self.name} ({self.node.name}): "
        return FlowtexError(f"{self.where}: {node}{cause}")


@dataclass(frozen=True)
class Graph:
    name: str
    description: str
    params: Mapping[str, Any]
    inputs: tuple[str, ...]
    """The names of the inputs, with the main one first."""
    uses: Mapping[str, Use]
    """The nodes by name, in topological order."""
    outputs: Mapping[str, Ref]
    inner: Mapping[str, Ref]
    """The inputs and inner nodes, which can be requested by name like outputs."""
    optional: tuple[str, ...] = ()
    """The names of the inputs that may be left out."""

    @property
    def seed(self) -> int:
        seed = self.params.get("seed")
        return seed if isinstance(seed, int) else 0

    @property
    def label_inputs(self) -> set[str]:
        """The inputs that are read as integer ids, because a port that takes labels reads them."""
        return {name for name, port in self._input_ports() if port.dims and port.dims.labels}

    @property
    def object_inputs(self) -> set[str]:
        """The label inputs whose ids number objects, so that each shape gets its own id."""
        return {name for name, port in self._input_ports() if port.dims and port.dims.objects}

    @property
    def learns_objects(self) -> bool:
        """Whether its training labels number objects, since a port for `Objects` reads them."""
        ports = (
            use.node.ports.get(name)
            for use in self.trainable
            for name, ref in use.inputs.items()
            if ref == TRAINING_LABELS
        )
        return any(port and port.dims and port.dims.objects for port in ports)

    @cached_property
    def measured_inputs(self) -> set[str]:
        """The further inputs that are only measured.

        No data in one of them does not mask the result.
        """
        filtered = {name for name, port in self._input_ports() if not port.intensities}
        return {name for name, _ in self._input_ports()} - filtered - {self.inputs[0]}

    def _input_ports(self) -> Iterator[tuple[str, Port]]:
        for use in self.uses.values():
            for name, ref in use.inputs.items():
                port = use.node.ports.get(name, use.node.signature.any_port)
                if ref.name in self.inputs and port:
                    yield ref.name, port

    def select(self, names: Iterable[str]) -> dict[str, Ref]:
        """Look up outputs or inner nodes by name."""
        known = {**self.inner, **self.outputs}
        for name in names:
            if name not in known:
                raise FlowtexError(
                    f"{self.name} has no output or node '{name}'. {suggest(name, known)}"
                )
        return {name: known[name] for name in names}

    def is_table(self, name: str) -> bool:
        """Tell whether an output or an inner node is a table."""
        (ref,) = self.select([name]).values()
        return ref.name in self.uses and self.uses[ref.name].node.outputs[ref.port].table

    def given(self, learned: Mapping[Any, xr.Dataset]) -> "Graph":
        """Return this graph with a model's learned values attached to the ports that take them."""

        def trained(use: Use) -> dict[str, xr.Dataset]:
            makers = {port: use.inputs.get(port, Ref(use.name)) for port in use.node.value_ports}
            slots = {port: (ref.name, None) for port, ref in makers.items()}
            return {port: learned[slot] for port, slot in slots.items() if slot in learned}

        uses = {name: replace(use, trained=trained(use)) for name, use in self.uses.items()}
        return replace(self, uses=uses)

    def fitted_to_image(self) -> "Graph":
        """Return this graph with `fit: image` on every fitted node that needs no labels."""
        uses = {
            name: replace(use, fit="image") if use.fit and not use.reads_labels else use
            for name, use in self.uses.items()
        }
        return replace(self, uses=uses)

    def by_plane(self, by_plane: bool) -> "Graph":
        """Return this graph with `by_plane` set on all its nodes."""
        uses = {name: replace(use, by_plane=by_plane) for name, use in self.uses.items()}
        return replace(self, uses=uses)

    def sees_depth(self, refs: Iterable[Ref]) -> bool:
        """Tell whether any node behind `refs` would get several planes of a volume at once."""
        uses = self.needed_for(refs)
        return any(use.sees_depth(node) for use in uses for node in (use.node, use.node.fit))

    def previewed(self) -> "Graph":
        """Return this graph with each parameter capped at its node's `preview` limit."""

        def limited(use: Use) -> Use:
            params = dict(use.params)
            for name, most in (use.node.fit or use.node).preview.items():
                if params[name] is None or isinstance(params[name], int | float):
                    params[name] = most if params[name] is None else min(params[name], most)
            # `cache: true` is ignored, because whole tiles are far more than a stroke needs.
            return replace(use, params=params, cache=None if use.cache else use.cache)

        return replace(self, uses={name: limited(use) for name, use in self.uses.items()})

    def needed_for(self, refs: Iterable[Ref]) -> list[Use]:
        """Return the nodes that `refs` depend on, in order."""
        needed = {ref.name for ref in refs}
        for use in reversed(list(self.uses.values())):
            if use.name in needed:
                needed |= {ref.name for ref in use.live_inputs.values()}
        return [use for use in self.uses.values() if use.name in needed]

    @property
    def trainable(self) -> list[Use]:
        """The nodes that `train` fits."""
        uses = self.needed_for(self.outputs.values())
        return [use for use in uses if use.fit == "training" and use.legend is None]

    def pinned(self) -> "Graph":
        """Return this graph with each asset's parameter set to its `Asset.pinned`, if any."""
        params, uses = dict(self.params), {}
        for name, use in self.uses.items():
            written = dict(use.written)
            for key, value in use.params.items():
                if isinstance(value, Asset) and (pin := value.pinned()):
                    if written[key].startswith("$"):
                        params[written[key][1:]] = pin
                    else:
                        written[key] = pin
            uses[name] = replace(use, written=written)
        return replace(self, params=params, uses=uses)

    def as_data(self) -> dict[str, Any]:
        """Return the flat graph as JSON data, with the keys of a graph file."""
        return {
            "flowtex": FORMAT,
            "description": self.description,
            "params": dict(self.params),
            "inputs": [name + "?" * (name in self.optional) for name in self.inputs],
            "nodes": {name: _entry(use) for name, use in self.uses.items()},
            "outputs": {name: str(ref) for name, ref in self.outputs.items()},
        }


def _entry(use: Use) -> dict[str, Any]:
    entry = {
        "use": use.node.name,
        "in": {port: str(ref) for port, ref in use.inputs.items()},
        "with": dict(use.written),
        "fit": use.fit,
        "cache": use.cache,
    }
    return {key: value for key, value in entry.items() if value is not None}
