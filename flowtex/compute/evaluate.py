"""Running a program on a window of an image."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex.compute import calls, resample
from flowtex.compute.calls import Values
from flowtex.contract.arrays import rewrap
from flowtex.contract.window import Box, Window, mirrored
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Shape, Step, block_side, extent

Rasters = dict[Ref, xr.DataArray]
Seconds = Counter[str]
"""CPU time by node."""
Gather = tuple[Step, Mapping[Ref, "Cells"]]
"""One that is put off until it is read, with its inputs."""

STRIP = 2**17
"""In cells. Fewer would cost more in calls than they save."""


class Cells(NamedTuple):
    """Some cells of a raster. They become a DataArray only for a node, as that is slow."""

    like: xr.DataArray
    """Has the raster's dims and coordinates."""
    data: np.ndarray
    box: Box

    def crop(self, box: Box) -> "Cells":
        if box == self.box:
            return self
        return Cells(self.like, self.data[..., *box.within(self.box)], box)

    def view(self, box: Box, whole: Box) -> "Cells":
        """Like `crop`, for a box that may reach beyond the image."""
        if box & self.box == box:
            return self.crop(box)
        return Cells(self.like, mirrored(self.data, self.box, box, whole), box)

    def raster(self) -> xr.DataArray:
        return rewrap(self.like, self.data)


def evaluate(
    program: Program,
    wanted: Mapping[Ref, Box],
    shape: Shape,
    fetch: Callable[[Ref, Box], Cells],
    values: Values,
    seconds: Seconds,
    place: str,
) -> dict[Ref, Cells]:
    """The `wanted` cells of the targets. Nothing is held longer or wider than it is needed."""
    boxes, padded = program.windows(wanted, shape), program.padded_windows(wanted, shape)
    held = {ref: fetch(ref, boxes[ref]) for ref in program.sources}
    put_off: dict[Ref, Gather] = {}
    for step in program.steps:
        started = time.thread_time()
        for port, ref in step.inputs.items():
            if padded[ref] is not boxes[ref]:  # Mirrored once, for all that read it.
                held[ref] = held[ref].view(padded[ref], extent(shape, step.grid_of(port)))
        if step in program.in_strips:
            put_off[step.outputs[0]] = step, {ref: held[ref] for ref in step.inputs.values()}
        else:
            gathers = [put_off.pop(ref) for ref in step.inputs.values() if ref in put_off]
            run = partial(_in_strips, gathers) if gathers else run_step
            made = run(step, held, program.asked_of(step, boxes), shape, values, place)
            held |= {ref: made[ref] for ref in program.makes[step]}
            del made, gathers, run
        for ref in program.frees[step.name]:
            held.pop(ref, None)
        seconds[step.use.name if step.use else step.op] += time.thread_time() - started  # type: ignore[assignment]
    return {ref: held[ref].crop(box) for ref, box in wanted.items()}


def _in_strips(
    gathers: Sequence[Gather],
    step: Step,
    held: Mapping[Ref, Cells],
    wanted: Box,
    shape: Shape,
    values: Values,
    place: str,
) -> dict[Ref, Cells]:
    """A step and the gathers that it alone reads, on strips that fit the CPU's cache."""

    def on(box: Box) -> dict[Ref, Cells]:
        inputs = dict(held)
        for gather, slices in gathers:
            inputs |= run_step(gather, slices, box, shape, values, place)
        return run_step(step, inputs, box, shape, values, place)

    rows = max(STRIP // wanted.shape[1], 1)
    if wanted.shape[0] < 2 * rows:
        return on(wanted)
    tops = range(wanted.top, wanted.bottom, rows)
    strips = (Box(top, wanted.left, top + rows, wanted.right) & wanted for top in tops)
    return _joined(map(on, strips), wanted)


def run_step(
    step: Step, held: Mapping[Ref, Cells], wanted: Box, shape: Shape, values: Values, place: str
) -> dict[Ref, Cells]:
    made, whole = step.computes(wanted, shape), extent(shape, step.grid)
    if step.blockwise and len(blocks := list(made.tiles(block_side(step.stride)))) > 1:
        return _joined((run_step(step, held, b, shape, values, place) for b in blocks), wanted)
    given = {
        port: held[ref].view(step.reads(made, port), extent(shape, step.grid_of(port)))
        for port, ref in step.inputs.items()
    }
    if not step.node:
        return {step.outputs[0]: rearranged(step, given, made)}
    with step.blamed(place):
        rasters = {port: cells.raster() for port, cells in given.items()}
        arguments = calls.arguments(
            step, rasters, values, Window(step.reads(made), step.grid, whole)
        )
        results = calls.checked(step, step.node.function(**arguments))
        inside = made & extent(shape, step.stride)  # Beyond it, readers must see a mirror.
        return {ref: _trimmed(step, each, made).crop(inside) for ref, each in results.items()}


def rearranged(step: Step, given: Mapping[str, Cells], made: Box) -> Cells:
    """The result of one of the engine's own steps."""
    like, data, read = next(iter(given.values()))
    if step.op == "resample" and step.stride > step.grid:
        data = resample.coarsened(data, step.stride // step.grid)
    elif step.op == "resample":
        data = resample.refined(data, read, step.grid // step.stride, made)
    elif step.op == "pick":
        data = np.moveaxis(data, like.dims.index("scale"), 0)[step.params["index"]]
        like = rewrap(like, data, [d for d in like.dims if d != "scale"])
    elif step.op == "gather":
        data = np.empty((len(given), *data.shape[:-2], *made.shape), data.dtype)
        for out, (port, cells) in zip(data, given.items(), strict=True):
            if port in step.coarser:
                resample.refined(cells.data, cells.box, step.coarser[port] // step.grid, made, out)
            else:
                out[...] = cells.data
        like = rewrap(like, data, ("scale", *like.dims), {"scale": step.params["scales"]})
    elif not given["valid"].data.all():
        data = np.where(given["valid"].data, data, blank(data.dtype))
    return Cells(like, data, made)


def blank(dtype: np.dtype) -> np.generic:
    """What stands for no data in an output."""
    return dtype.type(np.nan if dtype.kind == "f" else 0)


def _trimmed(step: Step, raster: xr.DataArray, made: Box) -> Cells:
    assert step.node
    margin = 0 if step.node.crops or step.node.refine else step.halo * step.grid // step.stride
    given = made.grown(margin)
    if raster.shape[-2:] != given.shape:
        raise FlowtexError(
            f"it returned {raster.shape[-2]} x {raster.shape[-1]} cells where {given.shape[0]} x "
            f"{given.shape[1]} were due. A node keeps its window's size, unless it declares "
            "`crops` or `coarsen`."
        )
    return Cells(raster, raster.data, given).crop(made)


def _joined(blocks: Iterable[dict[Ref, Cells]], wanted: Box) -> dict[Ref, Cells]:
    joined: dict[Ref, Cells] = {}
    for block in blocks:
        for ref, cells in block.items():
            if ref not in joined:
                empty = np.empty((*cells.data.shape[:-2], *wanted.shape), cells.data.dtype)
                joined[ref] = Cells(rewrap(cells.like, empty), empty, wanted)
            kept = cells.box & wanted
            joined[ref].data[..., *kept.within(wanted)] = cells.crop(kept).data
    return joined
