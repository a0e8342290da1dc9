"""What each node of a run made, on a window of the image, ready for a page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx
import numpy as np
import xarray as xr

from flowtex.api.run import Run
from flowtex.contract.window import Box
from flowtex.graph.graph import Graph, Ref, Use
from flowtex.io.image import Legend
from flowtex.plan.plan import Plan
from flowtex.view.diagram import dims_text
from flowtex.view.lattice import Lattice, lattices
from flowtex.view.sheet import Sheet, sheet

_BATCH_BYTES = 100_000_000
"""Of rasters held at once. Each batch computes again what lies above it."""
_SHOWN_NUMBERS = 8


@dataclass(frozen=True)
class Part:
    """One output of a node."""

    title: str
    sheet: Sheet | None = None
    lattices: Sequence[Lattice] = ()
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class Stage:
    use: Use
    anchor: str
    parts: list[Part] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return (self.use.node.__doc__ or "").partition("\n\n")[0]


def affordable(run: Run, name: str) -> dict[str, Ref]:
    """The output `name`, and those others that need no fit beyond the ones that it did."""
    graph = run.model.graph
    chosen = graph.select([name])
    done = {use.name for use in graph.needed_for(chosen.values())}
    for other, ref in graph.outputs.items():
        if all(use.name in done or not use.node.learns for use in graph.needed_for([ref])):
            chosen[other] = ref
    return chosen


def stages(run: Run, plan: Plan, window: Box) -> list[Stage]:
    """Of every node behind the outputs of `plan`."""
    graph = plan.graph
    uses = _branch_by_branch(graph, graph.select(list(plan.outputs)).values())
    found = {use.name: Stage(use, f"stage-{number}") for number, use in enumerate(uses)}
    rasters = {
        str(ref): ref for use in uses for port in use.node.outputs
        if plan.dims.get(ref := Ref(use.name, port)) is not None
    }  # fmt: skip
    for batch in _batches(rasters, plan, window):
        for name, raster in run.peek(batch, window).items():
            ref = rasters[name]
            sizes = dict(zip(map(str, raster.dims[:-2]), raster.shape, strict=False))
            title = ("" if ref.port == "out" else f"{ref.port}: ") + dims_text(sizes)
            found[ref.name].parts.append(Part(title, sheet(raster, _legend(run, name))))
    for slot, value in run.values().items():
        title = "value" if slot.scale is None else f"value at scale {slot.scale + 1}"
        maps = lattices(value, run.model.legend)
        found[slot.node].parts.append(Part(title, None, maps, list(_described(value))))
    return list(found.values())


def _branch_by_branch(graph: Graph, ends: Iterable[Ref]) -> list[Use]:
    """Each node after those that it reads, and next to them where it can be."""
    reads = {use.name: list(use.live_inputs.values()) for use in graph.uses.values()}
    links = {name: [ref.name for ref in refs] for name, refs in {**reads, "": ends}.items()}
    order = nx.dfs_postorder_nodes(nx.DiGraph(links), "")
    return [graph.uses[name] for name in order if name in graph.uses]


def _batches(rasters: Mapping[str, Ref], plan: Plan, window: Box) -> Iterator[list[str]]:
    batch: list[str] = []
    held = 0
    for name, ref in rasters.items():
        size = 4 * window.area * int(np.prod(list((plan.dims[ref] or {}).values())))
        if batch and held + size > _BATCH_BYTES:
            yield batch
            batch, held = [], 0
        batch.append(name)
        held += size
    if batch:
        yield batch


def _legend(run: Run, name: str) -> Legend:
    return run.model.legend if run.model.gives_classes(name) else {}


def _described(value: xr.Dataset) -> Iterator[str]:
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
