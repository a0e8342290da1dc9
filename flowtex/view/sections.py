"""Make the sections of a run's report, which show each node's result on a window of the image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np
import xarray as xr

from flowtex.compute.probe import channels_of, planned
from flowtex.contract.window import Box, Size
from flowtex.graph.graph import Graph, Ref, Use
from flowtex.plan.steps import Program
from flowtex.run.budget import SLACK
from flowtex.run.job import Job
from flowtex.run.passes import task_bytes
from flowtex.run.run import Run
from flowtex.run.session import Session
from flowtex.view.diagram import dims_text
from flowtex.view.lattice import HexagonMap, lattices
from flowtex.view.result import middle_plane
from flowtex.view.sheet import ContactSheet, sheet

_BATCH_BYTES = 250_000_000
"""Rasters are computed together in batches of at most this many bytes. Each batch computes the
steps upstream of it again."""
_LEAST_BYTES = 30_000_000
_DRAWING_BYTES = 100_000_000
_SHOWN_NUMBERS = 8


@dataclass(frozen=True)
class NodeOutput:
    """This holds the pictures and text that show one output of a node."""

    title: str
    sheet: ContactSheet | None = None
    lattices: Sequence[HexagonMap] = ()
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class NodeSection:
    use: Use
    anchor: str
    parts: list[NodeOutput] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return (self.use.node.__doc__ or "").partition("\n\n")[0]


def outputs_without_further_fits(graph: Graph, name: str) -> dict[str, Ref]:
    """Return the output `name`, and any others that need no further fit."""
    chosen = graph.select([name])
    done = {use.name for use in graph.needed_for(chosen.values())}
    for other, ref in graph.outputs.items():
        if all(use.name in done or not use.node.learns for use in graph.needed_for([ref])):
            chosen[other] = ref
    return chosen


def with_views(session: Session, job: Job, outputs: Mapping[str, Ref]) -> Job:
    """Return a copy of a finished job that can also compute every raster behind `outputs`."""
    ran, graph = job.plan, job.plan.graph
    views = {
        str(Ref(use.name, name)): Ref(use.name, name)
        for use in _depth_first(graph, outputs.values())
        for name, port in use.node.outputs.items()
        if port.dims
    }
    refs = graph.select(list(ran.outputs))
    plan = planned(ran.model, channels_of(ran), refs, views=views, aspect=ran.aspect)
    job = replace(job, plan=replace(plan, layout=ran.layout))
    values = (ref for fit in job.plan.fits.values() for ref in fit.step.outputs)
    Run(session, [job], quiet=True).make([*values, *job.plan.stages])
    job.update_specs(Program.of(plan.steps, plan.views.values()))
    return job


def sections(
    session: Session, job: Job, outputs: Mapping[str, Ref], window: Box
) -> list[NodeSection]:
    """Return a section for each node behind `outputs`, with pictures of `window`."""
    plan = job.plan
    uses = _depth_first(plan.graph, outputs.values())
    found = {use.name: NodeSection(use, f"stage-{number}") for number, use in enumerate(uses)}
    sources = plan.graph.select(list(plan.views))
    for name, raster in _rasters(session, job, window):
        ref, view = sources[name], plan.views[name]
        sizes = dict(zip(map(str, raster.dims[:-2]), raster.shape, strict=False))
        title = ("" if ref.port == "out" else f"{ref.port}: ") + dims_text(sizes)
        legend = job.legend_of(view)
        found[ref.name].parts.append(
            NodeOutput(title, sheet(raster, legend, job.specs[view].stride))
        )
        del raster  # Or it would be held while the next are computed.
    for step in plan.steps.values():
        if step.outputs[0] in job.values and step.slot.node in found:
            value = job.values[step.outputs[0]]
            title = "value" if step.scale is None else f"value at scale {step.scale + 1}"
            maps = lattices(value, plan.model.legend)
            found[step.slot.node].parts.append(
                NodeOutput(title, None, maps, list(_value_lines(value)))
            )
    return list(found.values())


def _depth_first(graph: Graph, ends: Iterable[Ref]) -> list[Use]:
    """Sort the nodes so that each follows those that it reads, directly if it can."""
    reads = {use.name: list(use.live_inputs.values()) for use in graph.uses.values()}
    links = {name: [ref.name for ref in refs] for name, refs in {**reads, "": ends}.items()}
    order = nx.dfs_postorder_nodes(nx.DiGraph(links), "")
    return [graph.uses[name] for name in order if name in graph.uses]


def _rasters(session: Session, job: Job, window: Box) -> Iterator[tuple[str, xr.DataArray]]:
    """Yield each node's raster on the window, or on a part of it if memory is short."""
    plan, budget = job.plan, session.budget
    held = session.make_room(_BATCH_BYTES, held=_DRAWING_BYTES)
    room = min(max((budget.memory - budget.base - held) / SLACK, _LEAST_BYTES), _BATCH_BYTES)

    def program(names: Sequence[str]) -> Program:
        return Program.of(plan.steps, (plan.views[name] for name in names), plan.stages)

    waiting, z = list(plan.views), middle_plane(job)
    while waiting:
        count, side = len(waiting), max(window.shape)
        while (peak := task_bytes(job, program(waiting[:count]), Size(side))) > room and side > 32:
            count, side = (count // 2, side) if count > 1 else (1, side // 2)
        batch, waiting = waiting[:count], waiting[count:]
        session.make_room(peak, held=_DRAWING_BYTES)
        box = Box(0, 0, side, side).moved(window.top, window.left) & window
        made = job.compute(program(batch), job.main.info.box & box.through(z, z + 1))
        if plan.in_volume:
            made = {ref: cells.plane(cells.box.planes.start) for ref, cells in made.items()}
        yield from ((name, made[plan.views[name]].raster()) for name in batch)
        del made


def _value_lines(value: xr.Dataset) -> Iterator[str]:
    for name, variable in value.items():
        dims = ", ".join(f"{dim} {size}" for dim, size in variable.sizes.items())
        numbers = variable.values.ravel()
        if numbers.size <= _SHOWN_NUMBERS:
            text = ", ".join(
                f"{n:.4g}" if isinstance(n, float) else str(n) for n in numbers.tolist()
            )
        elif numbers.dtype.kind in "iuf":
            text = f"{np.fmin.reduce(numbers):.4g} to {np.fmax.reduce(numbers):.4g}"
        else:
            text = numbers.dtype.name
        yield f"{name} ({dims}): {text}" if dims else f"{name}: {text}"
