"""Running a program on windows of an image, or on a table of sampled cells."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex.contract.arrays import as_samples, rewrap
from flowtex.contract.window import Box, Window, mirrored
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan import resample
from flowtex.plan.calls import Values, call, finished
from flowtex.plan.steps import VALID, Program, Shape, Step, asked_of, block_side, extent

Rasters = dict[Ref, xr.DataArray]
Seconds = Counter[str]
"""CPU time by node."""


class Held(NamedTuple):
    """Some cells of a raster."""

    raster: xr.DataArray
    box: Box

    def crop(self, box: Box) -> xr.DataArray:
        if box == self.box:
            return self.raster
        return rewrap(self.raster, self.raster.data[..., *box.within(self.box)])

    def view(self, box: Box, whole: Box) -> xr.DataArray:
        """Like `crop`, for a box that may reach beyond the image."""
        if box & whole == box:
            return self.crop(box)
        return rewrap(self.raster, mirrored(self.raster.data, self.box, box, whole))


def evaluate(
    program: Program,
    wanted: Mapping[Ref, Box],
    shape: Shape,
    fetch: Callable[[Ref, Box], xr.DataArray],
    values: Values,
    seconds: Seconds,
    place: str,
) -> Rasters:
    """The `wanted` cells of the targets. Nothing is held longer or wider than it is needed."""
    boxes = program.windows(wanted, shape)
    held = {ref: Held(fetch(ref, boxes[ref]), boxes[ref]) for ref in program.sources}
    for step in program.steps:
        started = time.thread_time()
        made = run_step(step, held, asked_of(step, boxes), shape, values, place)
        held |= {ref: each for ref, each in made.items() if ref in boxes}
        del made
        for ref in program.frees[step.name]:
            del held[ref]
        seconds[step.use.name if step.use else step.op] += time.thread_time() - started  # type: ignore[assignment]
    return {ref: held[ref].crop(box) for ref, box in wanted.items()}


def run_step(
    step: Step, held: Mapping[Ref, Held], wanted: Box, shape: Shape, values: Values, place: str
) -> dict[Ref, Held]:
    made, whole = step.computes(wanted, shape), extent(shape, step.grid)

    def run(box: Box) -> Rasters:
        read = step.reads(box)
        rasters = {port: held[ref].view(read, whole) for port, ref in step.inputs.items()}
        if step.op == "resample":
            return {Ref(step.name): _resampled(step, rasters["in"], read, box)}
        if not step.node:
            return {Ref(step.name): _rearranged(step, rasters)}
        with step.blamed(place):
            results = call(step, rasters, values, Window(read, step.grid, whole))
            return {ref: _trimmed(step, raster, box) for ref, raster in results.items()}

    if not step.blockwise:
        return {ref: Held(raster, made) for ref, raster in run(made).items()}
    joined: dict[Ref, Held] = {}
    for block in made.tiles(block_side(step.step)):
        for ref, raster in run(block).items():
            if ref not in joined:
                empty = np.empty((*raster.shape[:-2], *wanted.shape), raster.dtype)
                joined[ref] = Held(rewrap(raster, empty), wanted)
            kept = block & wanted
            joined[ref].raster.data[..., *kept.within(wanted)] = raster.data[
                ..., *kept.within(block)
            ]
    return joined


def _resampled(step: Step, raster: xr.DataArray, read: Box, made: Box) -> xr.DataArray:
    if step.step > step.grid:
        return rewrap(raster, resample.coarsened(raster.data, step.step // step.grid))
    return rewrap(raster, resample.refined(raster.data, read, step.grid // step.step, made))


def _rearranged(step: Step, rasters: Mapping[str, xr.DataArray]) -> xr.DataArray:
    first = next(iter(rasters.values()))
    if step.op == "pick":
        data = np.moveaxis(first.data, first.dims.index("scale"), 0)[step.params["index"]]
        return rewrap(first, data, [dim for dim in first.dims if dim != "scale"])
    if step.op == "gather":
        coords = {**first.coords.variables, "scale": list(step.params["scales"])}
        stacked = np.stack([raster.data for raster in rasters.values()])
        return xr.DataArray(stacked, coords, ("scale", *first.dims))
    valid = rasters["valid"].data
    if step.op == "mask" and not valid.all():
        return rewrap(first, np.where(valid, first.data, blank(first.dtype)))
    return first


def blank(dtype: np.dtype) -> np.generic:
    """What stands for no data in an output."""
    return dtype.type(np.nan if dtype.kind == "f" else 0)


def _trimmed(step: Step, raster: xr.DataArray, made: Box) -> xr.DataArray:
    assert step.node
    margin = 0 if step.node.crops or step.node.refine else step.halo * step.grid // step.step
    given = made.grown(margin)
    if raster.shape[-2:] != given.shape:
        raise FlowtexError(
            f"it returned {raster.shape[-2]} x {raster.shape[-1]} cells where {given.shape[0]} x "
            f"{given.shape[1]} were due. A node keeps its window's size, unless it declares "
            "`crops` or `coarsen`."
        )
    return Held(raster, given).crop(made)


def on_table(step: Step, table: Rasters, values: Values) -> Rasters:
    """A pointwise step on sampled cells, which lie in one row of a raster."""
    rasters = {port: table[ref] for port, ref in step.inputs.items()}
    if step.op == "resample":
        return {Ref(step.name): rasters["in"]}
    if not step.node:
        return {Ref(step.name): _rearranged(step, rasters)}
    with step.blamed("the sampled pixels"):
        return call(step, rasters, values)


def value_of(step: Step, table: Rasters, values: Values) -> dict[Ref, xr.Dataset]:
    """Run a learner on its sampled cells, or a step from values to values."""
    samples = {port: as_samples(table[ref]) for port, ref in step.inputs.items()}
    with step.blamed("the sampled pixels" if samples else "its values"):
        return {ref: finished(value) for ref, value in call(step, samples, values).items()}


def partial_of(step: Step, block: Rasters, window: Window, values: Values) -> xr.Dataset | None:
    """A reduce on one block, or None if the block has no data."""
    assert step.node
    valid = block[step.inputs[VALID.name]].data
    if not valid.any():
        return None
    rasters = {}
    for name, ref in step.inputs.items():
        port = step.node.signature.ports.get(name)
        flat = port and port.dims and "sample" in port.dims.names
        rasters[name] = (
            as_samples(block[ref], None if valid.all() else valid) if flat else block[ref]
        )
    with step.blamed(f"the block at {window.box.refined(window.step)}"):
        return call(step, rasters, values, window)[Ref(step.name)]
