"""From a graph's nodes to steps: checking dims, unrolling scales and choosing grids."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import xarray as xr

from flowtex.contract.node import Node, follow
from flowtex.contract.ports import DIM, SCALES, VALIDITY
from flowtex.contract.signature import Port
from flowtex.contract.window import cells
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import TRAINING_LABELS, Graph, Ref, Use
from flowtex.graph.model import Slot
from flowtex.graph.params import PerScale, TimesScale, checked
from flowtex.plan.local import stand_ins
from flowtex.plan.steps import AS_STORED, GROUPS, VALID, Spec, Step

MAX_HALO = 2048
MAX_STRIDE = 1024


class Prober(Protocol):
    """Tells what each step makes. `compute.probe.Probe` does so by trying it on a tiny image."""

    specs: dict[Ref, Spec]
    values: dict[Ref, xr.Dataset]

    def run(self, step: Step) -> None: ...


@dataclass(frozen=True)
class Edge:
    """What one of the graph's edges became: a raster or value, or one for each of `scales`."""

    refs: tuple[Ref, ...]
    scales: tuple[Any, ...] | None = None

    def at(self, index: int | None) -> Ref:
        return self.refs[0 if self.scales is None or index is None else index]


class Lowering:
    """Adds steps node by node, running each on the probe to learn what the next one gets."""

    def __init__(self, graph: Graph, probe: Prober, learned: Mapping[Slot, xr.Dataset]) -> None:
        self.steps: dict[str, Step] = {}
        self.probe, self._graph, self._learned = probe, graph, learned
        self.edges = {ref: Edge((ref,)) for ref in probe.values}
        for ref in (*map(Ref, graph.inputs), TRAINING_LABELS, VALID, GROUPS):
            self.edges[ref] = Edge((self._add(Step(ref.name, "input")),))

    def add_use(self, use: Use) -> None:
        node = use.node
        edges = {port: self.edges[ref] for port, ref in use.live_inputs.items()}
        for port, ref in use.live_inputs.items():
            measures = port in node.ports and node.ports[port].intensities
            if measures and ref.name in self._graph.inputs:
                edges[port] = Edge((self._add(Step(ref.name + AS_STORED, "input")),))
        if node.kind == "augment":
            if use.inputs["image"] != Ref(self._graph.inputs[0]):
                raise use.mistake(f"it must read the input '{self._graph.inputs[0]}' directly")
            self.edges[Ref(use.name)] = edges["image"]
            return
        if node.fit and node.learned_port:
            fitted = self._add_call(use, node.fit, edges)["out"]
            edges[node.learned_port] = self.edges[Ref(use.name, node.learned_port)] = fitted
        made = self._add_call(use, node, edges)
        self.edges |= {Ref(use.name, port): edge for port, edge in made.items()}

    def add_output(self, name: str, source: Ref, *, own_grid: bool = False) -> Ref:
        """At full resolution, unless the node behind it was given a grid; blank at no data."""
        edge, use = self.edges[source], self._graph.uses.get(source.name)
        if edge.refs[0] not in self.probe.specs:
            if use and use.node.outputs[source.port].table and edge.scales is None:
                return edge.refs[0]
            raise FlowtexError(f"{self._graph.name}: '{name}' is a learned value, not an image")
        placed = use and any(
            step.use is use and step.op == "map" and follow(use.node.grid, step.params)
            for step in self.steps.values()
        )
        grid = min(self.probe.specs[ref].stride for ref in edge.refs) if placed or own_grid else 1
        inputs = {"in": self._whole(edge, grid), "valid": self._on_grid(VALID, grid)}
        return self._add(Step(f"<output {source}@{grid}>", "mask", inputs, grid=grid, stride=grid))

    def dims(self, source: Ref) -> dict[str, int] | None:
        """The dims on one of the graph's edges, ahead of y and x. None for a value."""
        edge = self.edges[source]
        if not (spec := self.probe.specs.get(edge.refs[0])):
            return None
        sliced = {} if edge.scales is None else {"scale": len(edge.scales)}
        return sliced | dict(zip(spec.dims, spec.sizes, strict=False))

    def _add(self, step: Step) -> Ref:
        if step.name not in self.steps:
            self.steps[step.name] = step
            if step.fit == "training" and step.slot in self._learned:
                self.probe.values[Ref(step.name)] = self._learned[step.slot]
            self.probe.run(step)
        return step.outputs[0]

    def _add_call(self, use: Use, node: Node, edges: Mapping[str, Edge]) -> dict[str, Edge]:
        """The steps for a node's function, or for its `fit`: one, or one a scale."""
        ports = {name: port for name in edges if (port := node.port_for(name, use.node))}
        named = [use.params[n] for n, each in use.node.parameters.items() if each.marked(DIM)]
        named = [dim for each in named for dim in ([each] if isinstance(each, str) else each or ())]
        given, whole = {}, set()
        for name, port in ports.items():
            own_dims = named if name == next(iter(use.node.ports), None) else []
            if name in use.inputs:
                self._check(use, name, port, own_dims)
            declared = (port.dims, use.node.ports.get(name, port).dims)
            if "scale" in own_dims or any(dims and "scale" in dims.names for dims in declared):
                whole.add(name)
            given[name] = edges[name] if name in whole else self._sliced(edges[name])
        scales = _scales(use, node, {n: e for n, e in given.items() if n not in whole})
        steps = []
        for index in [None] if scales is None else range(len(scales)):
            inputs = {n: e if n in whole else Edge((e.at(index),)) for n, e in given.items()}
            step = self._step(use, node, inputs, index, _params(use, node, scales, index))
            self._add(step)
            steps.append(step)
        return {
            port: self._joined(use, [Ref(step.name, port) for step in steps], scales)
            for port in node.signature.outputs
        }

    def _check(self, use: Use, name: str, port: Port, named: Sequence[str]) -> None:
        source = use.inputs[name]
        found, wants = self.dims(source), f"its port '{name}' needs"
        if found is None or port.dims is None:
            if (found is None) != (port.dims is None):
                kinds = ("an image", "a value")[:: 1 if found is None else -1]
                raise use.mistake(f"{wants} {kinds[0]}, but '{source}' is {kinds[1]}")
            return
        has = f"'{source}' has dims ({', '.join([*found, 'y', 'x'])})"
        for dim in named:
            if dim not in found:
                raise use.mistake(f"there is no dim '{dim}': {has}. {suggest(dim, found)}")
        spatial = ["sample"] if "sample" in port.dims.names else ["y", "x"]
        seen = [dim for dim in found if dim != "scale" or "scale" in port.dims.names]
        if missing := [dim for dim in port.dims.required if dim not in [*seen, *spatial]]:
            raise use.mistake(f"{wants} a '{missing[0]}' dim, but {has}")
        if not port.dims.admit([*seen, *spatial]):
            raise use.mistake(f"{wants} exactly the dims {port.dims}, but {has}")
        labels = self.probe.specs[self.edges[source].refs[0]].labels
        if port.dims.labels not in (None, labels):
            kinds = ("numbers", "labels")[:: 1 if labels else -1]
            raise use.mistake(f"{wants} {kinds[0]}, but '{source}' holds {kinds[1]}")

    def _step(
        self,
        use: Use,
        node: Node,
        given: Mapping[str, Edge],
        index: int | None,
        params: dict[str, Any],
    ) -> Step:
        specs = self.probe.specs
        rasters = {port: edge for port, edge in given.items() if edge.refs[0] in specs}
        values = {port: edge.refs[0] for port, edge in given.items() if port not in rasters}
        if bool(rasters) == (node.kind == "value"):
            raise use.mistake(
                "it has no image to work on: is every input switched off?"
                if not rasters
                else "it turns an image into a value, so it must be a @reduce or a @learner"
            )
        finest = min((specs[r].stride for edge in rasters.values() for r in edge.refs), default=1)
        with use.blamed("its parameters"):
            grid, factor, halo, params = _geometry(node, params | stand_ins(node, params), finest)
        rasters |= {port: Edge((ref,)) for port, ref in self._supplied(use, node).items()}
        # A sampled pixel keeps its own label and group, where a coarse cell would have another's.
        exact = (TRAINING_LABELS, GROUPS) if node.kind == "learner" else ()
        inputs = {
            port: self._whole(edge, 1 if edge.refs[0] in exact else grid)
            for port, edge in rasters.items()
        }
        name = use.name + ("" if index is None else f"[{index}]") + ":fit" * (node is not use.node)
        stride = 1 if node.refine else grid * factor
        align = follow(node.align, params)
        align = align * grid if node.refine else math.lcm(align, factor) // factor
        op: Any = node.kind
        return Step(name, op, inputs, values, params, grid, stride, halo, node, use, index, align)

    def _supplied(self, use: Use, node: Node) -> dict[str, Ref]:
        """The ports that the engine wires."""
        training = not self._learned and use.fit != "image"
        ports = {VALID.name: VALID} if node.kind == "reduce" else {}
        for name, port in node.signature.ports.items():
            if port.supplied is VALIDITY:
                ports[name] = VALID
            elif port.supplied and (training or not port.optional):
                ports[name] = GROUPS
        return ports

    def _joined(self, use: Use, refs: list[Ref], scales: tuple[Any, ...] | None) -> Edge:
        """One edge from a node's results. A scale dim that it made itself is taken off."""
        if scales is None:
            return Edge(tuple(refs))
        slices = [self._sliced(Edge((ref,))).refs for ref in refs]
        if any(len(each) > 1 for each in slices):
            raise use.mistake("it runs once per scale, yet returns several scales each time")
        specs = [self.probe.specs.get(each[0]) for each in slices]
        if len({spec and (spec.dims, spec.sizes, spec.dtype) for spec in specs}) > 1:
            raise use.mistake("its result must have the same dims and sizes at every scale")
        return Edge(tuple(each[0] for each in slices), scales)

    def _sliced(self, edge: Edge) -> Edge:
        source = edge.refs[0]
        spec = self.probe.specs.get(source)
        if not spec or "scale" not in spec.dims:
            return edge
        count = spec.sizes[spec.dims.index("scale")]
        scales = spec.coords["scale"].values.tolist() if "scale" in spec.coords else range(count)
        picks = [
            Step(
                f"{source}[{i}]", "pick", {"in": source}, {}, {"index": i}, spec.stride, spec.stride
            )
            for i in range(count)
        ]
        return Edge(tuple(map(self._add, picks)), tuple(scales))

    def _whole(self, edge: Edge, grid: int) -> Ref:
        if edge.scales is None:
            return self._on_grid(edge.refs[0], grid)
        slices, coarser = {}, {}
        for port, ref in enumerate(edge.refs):
            stride = self.probe.specs[ref].stride
            if stride > grid and stride % grid == 0:
                slices[str(port)], coarser[str(port)] = ref, stride
            else:
                slices[str(port)] = self._on_grid(ref, grid)
        name, params = f"{edge.refs[0]}+@{grid}", {"scales": edge.scales}
        return self._add(Step(name, "gather", slices, {}, params, grid, grid, coarser=coarser))

    def _on_grid(self, ref: Ref, grid: int) -> Ref:
        # Grids that do not divide one another meet on the one that divides both.
        for target in (math.gcd(self.probe.specs[ref].stride, grid), grid):
            if (own := self.probe.specs[ref].stride) != target:
                name, halo = f"{ref}@{target}", int(target < own)
                ref = self._add(Step(name, "resample", {"in": ref}, {}, {}, own, target, halo))
        return ref


def _scales(use: Use, node: Node, sliced: Mapping[str, Edge]) -> tuple[Any, ...] | None:
    """The scale coordinate that a node runs along, if it has one."""
    own, followed = {}, {}
    for name, parameter in node.signature.parameters.items():
        if parameter.marked(SCALES):
            own[name] = use.params[name]
        elif isinstance(use.params[name], PerScale):
            followed[name] = use.params[name].values
    inputs = {f"'{use.inputs.get(n, n)}'": e.scales for n, e in sliced.items() if e.scales}
    found = own | inputs | followed
    if len({len(scales) for scales in found.values()}) > 1:
        counts = ", ".join(f"{name} has {len(scales)}" for name, scales in found.items())
        raise use.mistake(f"the numbers of scales differ: {counts}")
    if not found:
        return None
    scales = next(iter(found.values()))
    numbers = all(isinstance(each, int | float) for each in scales)
    return (
        tuple(scales) if numbers and len(set(scales)) == len(scales) else tuple(range(len(scales)))
    )


def _params(
    use: Use, node: Node, scales: tuple[Any, ...] | None, index: int | None
) -> dict[str, Any]:
    """The parameters at one scale, in image pixels."""
    params = {}
    for name, parameter in node.signature.parameters.items():
        value = params[name] = use.params[name]
        if index is None or scales is None:
            if isinstance(value, TimesScale):
                raise use.mistake(f"{name} follows the scale, but its input has no scale dim")
        elif isinstance(value, TimesScale):
            where = f"{use.where}: {use.name} ({use.node.name})"
            params[name] = checked(parameter, value.factor * scales[index], where)
        elif isinstance(value, PerScale):
            params[name] = value.values[index]
        elif parameter.marked(SCALES):
            params[name] = (value[index],)
    return params


def _geometry(
    node: Node, params: dict[str, Any], finest: int
) -> tuple[int, int, int, dict[str, Any]]:
    """The input grid, the coarsening, the halo, and the parameters in cells of that grid."""
    grid = follow(node.grid, params)
    if not grid:
        knows_grids = node.lengths or node.signature.window or node.refine
        placed = node.reach(params), follow(node.coarsen, params), follow(node.align, params)
        grid = finest if knows_grids or placed == (0, 1, 1) else 1
    params = params | {name: _in_cells(params[name], grid) for name in node.lengths}
    factor, halo = follow(node.coarsen, params), node.reach(params)
    if not 0 <= halo <= MAX_HALO:
        raise FlowtexError(f"its halo would be {halo:,} cells; the limit is {MAX_HALO:,}")
    if not 1 <= grid * factor <= MAX_STRIDE:
        raise FlowtexError(f"its grid step would be {grid * factor:,}; the limit is {MAX_STRIDE:,}")
    unit = math.lcm(1 if node.crops else factor, follow(node.align, params))
    return int(grid), int(factor), cells(halo, unit) * unit, params


def _in_cells(length: Any, grid: int) -> Any:
    if isinstance(length, tuple | list):
        return type(length)(_in_cells(each, grid) for each in length)
    return length / grid if isinstance(length, int | float) else length
