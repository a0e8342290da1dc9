"""Turning a graph's nodes into steps: checking dims, unrolling scales and choosing grids."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import xarray as xr

from flowtex.contract.context import AREA, DROPPED, KEPT
from flowtex.contract.node import Node, evaluate_rule, in_cells, rule_as_size
from flowtex.contract.ports import DIM, SCALES, VALIDITY, LengthWithUnit
from flowtex.contract.signature import Port
from flowtex.contract.window import Size, cells
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import TRAINING_LABELS, Graph, Ref, Use
from flowtex.graph.model import Slot
from flowtex.graph.params import PerScale, TimesScale, validate_value
from flowtex.io.units import Length, StatedArea
from flowtex.plan import windowed
from flowtex.plan.steps import AS_STORED, GROUPS, VALID, AxisGeometry, Op, Spec, Step

MAX_HALO = 2048
MAX_STRIDE = 1024
PIXEL = Size(1, 1)


class Prober(Protocol):
    """A prober tells what each step makes. `compute.probe.Probe` tries it on a tiny image."""

    specs: dict[Ref, Spec]
    values: dict[Ref, xr.Dataset]

    def run(self, step: Step) -> None: ...


@dataclass(frozen=True)
class LoweredEdge:
    """The steps' results that carry one edge of the graph: one in all, or one for each scale."""

    refs: tuple[Ref, ...]
    scales: tuple[Any, ...] | None = None

    def at(self, index: int | None) -> Ref:
        return self.refs[0 if self.scales is None or index is None else index]


class Lowering:
    """This turns a graph into steps, node by node, and probes each for the dims of its result.

    `aspect` is a voxel's depth divided by its width, and is infinite for a picture.
    """

    def __init__(
        self,
        graph: Graph,
        probe: Prober,
        learned: Mapping[Slot, xr.Dataset],
        aspect: float = math.inf,
    ) -> None:
        self.steps: dict[str, Step] = {}
        self._aspect = aspect
        self.probe, self._graph, self._learned = probe, graph, learned
        self.edges = {ref: LoweredEdge((ref,)) for ref in probe.values}
        for ref in (*map(Ref, graph.inputs), TRAINING_LABELS, VALID, GROUPS):
            self.edges[ref] = LoweredEdge((self._add(Step(ref.name, "input")),))

    def add_use(self, use: Use) -> None:
        node = use.node
        edges = {port: self.edges[ref] for port, ref in use.live_inputs.items()}
        for port, ref in use.live_inputs.items():
            measures = port in node.ports and node.ports[port].intensities
            if measures and ref.name in self._graph.inputs:
                edges[port] = LoweredEdge((self._add(Step(ref.name + AS_STORED, "input")),))
            elif use.pixel > 1 and ref.name in self._graph.inputs:
                edges[port] = LoweredEdge((self._coarser_input(use, ref),))
        if node.kind == "augment":  # Its function runs only in training, on whole examples.
            self.edges[Ref(use.name)] = edges["image"]
            return
        if node.fit and node.learned_port:
            fitted = self._add_call(use, node.fit, edges)["out"]
            edges[node.learned_port] = self.edges[Ref(use.name, node.learned_port)] = fitted
        made = self._add_call(use, node, edges)
        self.edges |= {Ref(use.name, port): edge for port, edge in made.items()}

    def add_output(self, name: str, source: Ref, *, own_grid: bool = False) -> Ref:
        """Add the step that blanks an output's no data, and return its result.

        The output has full resolution, unless its node chose a grid or `own_grid` is set.
        """
        edge, use = self.edges[source], self._graph.uses.get(source.name)
        if edge.refs[0] not in self.probe.specs:
            if use and use.node.outputs[source.port].table and edge.scales is None:
                return edge.refs[0]
            raise FlowtexError(f"{self._graph.name}: '{name}' is a learned value, not an image")
        placed = use and any(
            step.use is use and step.op == "map" and evaluate_rule(use.node.grid, step.params)
            for step in self.steps.values()
        )
        grid = self._finest([edge]) if placed or own_grid else PIXEL
        if use and grid.side == use.pixel and not own_grid:  # That is its model's full resolution.
            grid = Size(1, grid.depth)
        inputs = {"in": self._gathered(edge, grid), "valid": self._on_grid(VALID, grid)}
        return self._add(
            _engine_step(f"<output {source}@{_grid_name(grid)}>", "mask", inputs, grid)
        )

    def dims(self, source: Ref) -> dict[str, int] | None:
        """Return the dims on one of the graph's edges, ahead of y and x. None for a value."""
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

    def _coarser_input(self, use: Use, ref: Ref) -> Ref:
        """Return an input resampled to a model's pixel size.

        It is stored, as its halos are wide.
        """
        name, stored = f"{ref} at {use.pixel}", replace(use, cache=True)
        step = _engine_step(name, "resample", {"in": ref}, PIXEL, use=stored)
        return self._add(replace(step, stride=use.pixel))

    def _add_call(
        self, use: Use, node: Node, edges: Mapping[str, LoweredEdge]
    ) -> dict[str, LoweredEdge]:
        """Add the step for a node's function or for its `fit`, or one such step for each scale."""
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
            inputs = {n: e if n in whole else LoweredEdge((e.at(index),)) for n, e in given.items()}
            step = self._step(use, node, inputs, index, _params(use, node, scales, index))
            self._add(step)
            steps.append(step)
        return {
            port: self._joined(use, [self._result(step, port) for step in steps], scales)
            for port in node.signature.outputs
        }

    def _result(self, step: Step, port: str) -> Ref:
        """Return one of a step's results. If it was made in fixed windows, they are joined."""
        ref = Ref(step.name, port)
        if not (step.node and step.lattice):
            return ref
        blend, dims = windowed.blending(step, ref), step.node.signature.outputs[port].dims
        if dims and dims.objects:
            stitch = windowed.stitching(step, ref, self._on_grid(VALID, blend.cell))
            blend = replace(blend, values={"pieces": self._add(stitch)})
        return self._add(blend)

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
        spatial = ["sample"] if "sample" in port.dims.names else ["z", "y", "x"]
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
        given: Mapping[str, LoweredEdge],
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
        name = use.name + ("" if index is None else f"[{index}]") + ":fit" * (node is not use.node)
        op: Any = node.kind
        aspect = self._aspect if use.sees_depth(node) else math.inf
        with use.blamed("its parameters"):
            step = Step(name, op, {}, values, params, node=node, use=use, scale=index)
            # The node's rules count in its model's pixels, each of which may be several.
            side, depth = self._finest(rasters.values())
            step = _with_geometry(
                step, node, Size(cells(side, use.pixel), depth), aspect / use.pixel
            )
            step = replace(step, grid=step.grid * use.pixel, stride=step.stride * use.pixel)
            step = windowed.on_windows(step, node) if node.window else step
        rasters |= {port: LoweredEdge((ref,)) for port, ref in self._supplied(use, node).items()}
        # A sampled pixel keeps its own label and group, where a coarse cell would have another's.
        exact = (TRAINING_LABELS, GROUPS) if node.kind == "learner" else ()
        inputs = {
            port: self._gathered(edge, PIXEL if edge.refs[0] in exact else step.grid_of())
            for port, edge in rasters.items()
        }
        return replace(step, inputs=inputs)

    def _finest(self, edges: Iterable[LoweredEdge]) -> Size:
        sizes = [self.probe.specs[ref].cell for edge in edges for ref in edge.refs] or [PIXEL]
        return Size(*map(min, zip(*sizes, strict=True)))

    def _supplied(self, use: Use, node: Node) -> dict[str, Ref]:
        """Return the ports that the engine wires."""
        training = not self._learned and use.fit != "image"
        ports = {VALID.name: VALID} if node.kind == "reduce" else {}
        for name, port in node.signature.ports.items():
            if port.supplied is VALIDITY:
                ports[name] = VALID
            elif port.supplied and (training or not port.optional):
                ports[name] = GROUPS
        return ports

    def _joined(self, use: Use, refs: list[Ref], scales: tuple[Any, ...] | None) -> LoweredEdge:
        """Join a node's results for each scale into one edge, without a scale dim of their own."""
        if scales is None:
            return LoweredEdge(tuple(refs))
        slices = [self._sliced(LoweredEdge((ref,))).refs for ref in refs]
        if any(len(each) > 1 for each in slices):
            raise use.mistake("it runs once per scale, yet returns several scales each time")
        specs = [self.probe.specs.get(each[0]) for each in slices]
        if len({spec and (spec.dims, spec.sizes, spec.dtype) for spec in specs}) > 1:
            raise use.mistake("its result must have the same dims and sizes at every scale")
        return LoweredEdge(tuple(each[0] for each in slices), scales)

    def _sliced(self, edge: LoweredEdge) -> LoweredEdge:
        source = edge.refs[0]
        spec = self.probe.specs.get(source)
        if not spec or "scale" not in spec.dims:
            return edge
        count = spec.sizes[spec.dims.index("scale")]
        scales = spec.coords["scale"].values.tolist() if "scale" in spec.coords else range(count)
        picks = [
            _engine_step(f"{source}[{i}]", "pick", {"in": source}, spec.cell, params={"index": i})
            for i in range(count)
        ]
        return LoweredEdge(tuple(map(self._add, picks)), tuple(scales))

    def _gathered(self, edge: LoweredEdge, grid: Size) -> Ref:
        if edge.scales is None:
            return self._on_grid(edge.refs[0], grid)
        slices, coarser = {}, {}
        for port, ref in enumerate(edge.refs):
            stride = self.probe.specs[ref].stride
            if stride > grid.side and stride % grid.side == 0:
                coarser[str(port)] = stride
            slices[str(port)] = self._on_grid(ref, Size(coarser.get(str(port), grid[0]), grid[1]))
        name, params = f"{edge.refs[0]}+@{_grid_name(grid)}", {"scales": edge.scales}
        return self._add(_engine_step(name, "gather", slices, grid, params=params, coarser=coarser))

    def _on_grid(self, ref: Ref, grid: Size) -> Ref:
        """Resample along z and then in the plane, by way of a grid that divides both if need be."""
        own = self.probe.specs[ref].cell
        side, depth = map(math.gcd, own, grid)
        for target in (Size(own[0], depth), Size(own[0], grid[1]), Size(side, grid[1]), grid):
            if own != target:
                halo, z_halo = (int(new < old) for new, old in zip(target, own, strict=True))
                step = _engine_step(
                    f"{ref}@{_grid_name(target)}", "resample", {"in": ref}, own, halo=halo
                )
                z = AxisGeometry(own.depth, target.depth, z_halo)
                ref, own = self._add(replace(step, stride=target.side, z=z)), target
        return ref


def _engine_step(name: str, op: Op, inputs: Mapping[str, Ref], grid: Size, **fields: Any) -> Step:
    """Return one of the engine's own steps, whose inputs and result lie on one grid."""
    z = AxisGeometry(grid.depth, grid.depth)
    return Step(name, op, inputs, grid=grid.side, stride=grid.side, z=z, **fields)


def _grid_name(grid: Size) -> str:
    return str(grid.side) if grid.depth == 1 else f"{grid.depth}x{grid.side}"


def _scales(use: Use, node: Node, sliced: Mapping[str, LoweredEdge]) -> tuple[Any, ...] | None:
    """Return the scale coordinate that a node runs along, if it has one."""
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
    """Return the parameters at one scale, in image pixels."""
    params = {}
    for name, parameter in node.signature.parameters.items():
        value = params[name] = use.params[name]
        if index is None or scales is None:
            if isinstance(value, TimesScale):
                raise use.mistake(f"{name} follows the scale, but its input has no scale dim")
        elif isinstance(value, TimesScale):
            where = f"{use.where}: {use.name} ({use.node.name})"
            params[name] = validate_value(parameter, value.factor * scales[index], where)
        elif isinstance(value, PerScale):
            params[name] = value.values[index]
        elif parameter.marked(SCALES):
            params[name] = (value[index],)
    return params


def _with_geometry(step: Step, node: Node, finest: Size, aspect: float) -> Step:
    """Give a node's step its grids and halos, and its lengths in cells of the input grid."""
    # Units and classes depend on the image, so placeholders are used for planning.
    params = {**step.params, **dict.fromkeys((*node.marked(KEPT), *node.marked(DROPPED)), ())}
    params |= {name: StatedArea.parse(params[name]).value for name in node.marked(AREA)}
    for name in node.lengths:
        if isinstance(params[name], LengthWithUnit):
            params[name] = min(Length.parse(params[name]).value, 1.0)
    by_plane = aspect == math.inf
    takes_z = node.takes_z(not by_plane)
    if side := evaluate_rule(node.grid, params):
        depth = min(finest.depth if by_plane else max(int(side / aspect + 1e-9), 1), side)
        grid = Size(int(side), int(depth))
    else:
        knows_grids = node.lengths or node.signature.window or node.refine
        rules = [
            rule_as_size(rule, params, not by_plane)
            for rule in (node.halo, node.coarsen, node.align)
        ]
        anywhere = knows_grids or (rules == [(0, 0), PIXEL, PIXEL] and not node.window)
        grid = finest if anywhere else Size(1, finest.depth if by_plane else 1)
    cell_depth = aspect * grid.depth if takes_z else None
    params |= {name: in_cells(params[name], grid.side, cell_depth) for name in node.lengths}
    rules = [
        rule_as_size(rule, params, not by_plane) for rule in (node.coarsen, node.halo, node.align)
    ]
    crops = evaluate_rule(node.crops, params)
    plane, z = (_along_axis(node, crops, *each) for each in zip(grid, *rules, strict=True))
    return replace(
        step,
        params=params,
        grid=plane.grid,
        stride=plane.stride,
        halo=plane.halo,
        align=plane.align,
        z=z._replace(aspect=aspect * grid.depth / grid.side) if takes_z else AxisGeometry(z.grid),
        by_plane=by_plane,
    )


def _along_axis(
    node: Node, crops: bool, grid: int, factor: int, halo: int, align: int
) -> AxisGeometry:
    if not 0 <= halo <= MAX_HALO:
        raise FlowtexError(f"its halo would be {halo:,} cells; the limit is {MAX_HALO:,}")
    if not 1 <= grid * factor <= MAX_STRIDE:
        raise FlowtexError(f"its grid step would be {grid * factor:,}; the limit is {MAX_STRIDE:,}")
    unit = math.lcm(1 if crops else factor, align)
    if node.refine:
        return AxisGeometry(grid, 1, cells(halo, unit) * unit, align * grid)
    return AxisGeometry(
        grid, grid * factor, cells(halo, unit) * unit, math.lcm(align, factor) // factor
    )
