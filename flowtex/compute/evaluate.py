"""Running a program on a window of an image."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from flowtex.compute import blend, calls, resample
from flowtex.compute.calls import Values
from flowtex.contract.arrays import first_plane, rewrap, with_z
from flowtex.contract.lattice import WINDOW_DIMS, WindowResults, box_like, spans_of
from flowtex.contract.window import Box, Cuboid, mirrored
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Shape, Step, extent

Rasters = dict[Ref, xr.DataArray]
Seconds = Counter[str]
"""This maps the name of each node to the CPU time that it took."""
Gather = tuple[Step, Mapping[Ref, "Cells"]]
"""A step that gathers scales, with its inputs. It is deferred until its result is read."""

STRIP = 2**17
"""The cells in a strip. Fewer would cost more in calls than they save."""


class Cells(NamedTuple):
    """Some cells of a raster. They become a DataArray only for a node, as that is slow."""

    like: xr.DataArray
    """A template with the raster's dims and coordinates, and no z axis."""
    data: np.ndarray
    """The values, which have a z axis ahead of y if `box` is a cuboid."""
    box: Box

    def crop(self, box: Box) -> "Cells":
        if box == self.box:
            return self
        return Cells(self.like, self.data[..., *box.within(self.box)], box)

    def view(self, box: Box, whole: Box) -> "Cells":
        """Crop to a box that may reach beyond the image, where it shows a mirror."""
        if box & self.box == box:
            return self.crop(box)
        return Cells(self.like, mirrored(self.data, self.box, box, whole), box)

    def raster(self) -> xr.DataArray:
        return (with_z if isinstance(self.box, Cuboid) else rewrap)(self.like, self.data)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes of the dims ahead of z, y and x."""
        return self.data.shape[: -len(self.box.shape)]

    def plane(self, z: int) -> "Cells":
        """Return one plane of a volume as a 2-D image."""
        return Cells(self.like, self.data[..., z - self.box.planes.start, :, :], self.box.plane)

    def as_plane(self, z: int) -> "Cells":
        """Return a 2-D image as the plane `z` of a volume."""
        return Cells(self.like, self.data[..., None, :, :], self.box.through(z, z + 1))


def evaluate(
    program: Program,
    wanted: Mapping[Ref, Box],
    shape: Shape,
    fetch: Callable[[Ref, Box], Cells],
    values: Values,
    seconds: Seconds,
    place: str,
) -> dict[Ref, Cells]:
    """Make the `wanted` cells of the targets. Each raster is freed after its last use."""
    boxes, padded = program.windows(wanted, shape), program.padded_windows(wanted, shape)
    held = {ref: fetch(ref, boxes[ref]) for ref in program.sources}
    deferred: dict[Ref, Gather] = {}
    for step in program.steps:
        started = time.thread_time()
        for port, ref in step.inputs.items():
            if padded[ref] is not boxes[ref]:  # Mirrored once, for all that read it.
                held[ref] = held[ref].view(padded[ref], extent(shape, *step.grid_of(port)))
        if step in program.in_strips:
            deferred[step.outputs[0]] = step, {ref: held[ref] for ref in step.inputs.values()}
        else:
            gathers = [deferred.pop(ref) for ref in step.inputs.values() if ref in deferred]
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
    """Run a step and the gathers that it alone reads, on strips that fit the CPU's cache."""

    def on(box: Box) -> dict[Ref, Cells]:
        inputs = dict(held)
        for gather, slices in gathers:
            inputs |= run_step(gather, slices, box, shape, values, place)
        return run_step(step, inputs, box, shape, values, place)

    if isinstance(wanted, Cuboid):
        strips = list(wanted.tiles(2**31, max(STRIP // wanted.plane.area, 1)))
    elif wanted.shape[0] >= 2 * (rows := max(STRIP // wanted.shape[1], 1)):
        tops = range(wanted.top, wanted.bottom, rows)
        strips = [Box(top, wanted.left, top + rows, wanted.right) & wanted for top in tops]
    else:
        return on(wanted)
    return _joined(map(on, strips), wanted)


def run_step(
    step: Step, held: Mapping[Ref, Cells], wanted: Box, shape: Shape, values: Values, place: str
) -> dict[Ref, Cells]:
    """Make at least the `wanted` cells of a step's results, from the inputs that are `held`."""
    inputs = {ref: held[ref] for ref in step.inputs.values()}
    if isinstance(wanted, Cuboid) and step.by_plane:
        return _plane_by_plane(step, inputs, wanted, shape, values, place)
    if step.takes_z and not isinstance(wanted, Cuboid):
        inputs = {ref: cells.as_plane(0) for ref, cells in inputs.items()}
        one = run_step(step.on_one_plane, inputs, wanted.through(0, 1), (1, *shape), values, place)
        return {ref: cells.plane(0) for ref, cells in one.items()}
    made = step.computes(wanted, shape)
    if step.blockwise and len(blocks := list(made.tiles(*step.block(shape)))) > 1:
        return _joined((run_step(step, held, b, shape, values, place) for b in blocks), wanted)
    if step.makes_windows and made.area > 1:
        indices = step.lattice_on(shape).among(made)
        boxes = (box_like(made, [range(n, n + 1) for n in index]) for index in indices)
        return _joined((run_step(step, held, box, shape, values, place) for box in boxes), wanted)
    given = {
        port: held[ref].view(step.reads(made, shape, port), extent(shape, *step.grid_of(port)))
        for port, ref in step.inputs.items()
    }
    if step.op == "blend":
        return {step.outputs[0]: _blended(step, given["in"], made, shape, values)}
    if not step.node:
        return {step.outputs[0]: rearranged(step, given, made)}
    with step.blamed(place):
        rasters = {port: cells.raster() for port, cells in given.items()}
        results = calls.call(step, rasters, values, step.window(step.reads(made, shape), shape))
        if step.lattice:
            return {ref: _as_window(step, ref, each, made, shape) for ref, each in results.items()}
        inside = made & extent(shape, *step.cell)  # Beyond it, readers must see a mirror.
        return {ref: _trimmed(step, each, made).crop(inside) for ref, each in results.items()}


def _plane_by_plane(
    step: Step, inputs: Mapping[Ref, Cells], wanted: Box, shape: Shape, values: Values, place: str
) -> dict[Ref, Cells]:
    """Run a node on each plane of a cuboid. A pointwise node gets them as one tall plane."""
    if step.pointwise:
        tall = Box(0, 0, len(wanted.planes) * wanted.shape[1], wanted.shape[2])
        folded = {ref: _reshaped(cells.crop(wanted), tall) for ref, cells in inputs.items()}
        flat = tall.refined(step.grid).shape
        made = run_step(step, folded, tall, flat, values, place)
        return {ref: _reshaped(cells, wanted) for ref, cells in made.items()}

    def on(z: int) -> dict[Ref, Cells]:
        plane = {ref: cells.plane(z) for ref, cells in inputs.items()}
        made = run_step(step, plane, wanted.plane, shape[1:], values, place)
        return {ref: cells.as_plane(z) for ref, cells in made.items()}

    planes = wanted.planes
    return on(planes[0]) if len(planes) == 1 else _joined(map(on, planes), wanted)


def _reshaped(cells: Cells, box: Box) -> Cells:
    return Cells(cells.like, cells.data.reshape(*cells.sizes, *box.shape), box)


def rearranged(step: Step, given: Mapping[str, Cells], made: Box) -> Cells:
    """Return the result of a step that has no node: a resample, pick, gather or mask."""
    like, data, read = first = next(iter(given.values()))
    if step.op == "resample" and step.z.stride != step.z.grid:
        data = resample.along_z(data, read, step.z.grid, step.z.stride, made)
    elif step.op == "resample" and step.stride > step.grid:
        data = resample.coarsened(data, step.stride // step.grid)
    elif step.op == "resample":
        data = resample.refined(data, read.plane, step.grid // step.stride, made.plane)
    elif step.op == "pick":
        data = np.moveaxis(data, like.dims.index("scale"), 0)[step.params["index"]]
        like = _like(like, data, [dim for dim in like.dims if dim != "scale"])
    elif step.op == "gather":
        data = np.empty((len(given), *first.sizes, *made.shape), data.dtype)
        for out, (port, cells) in zip(data, given.items(), strict=True):
            if port in step.coarser:
                factor = step.coarser[port] // step.grid
                resample.refined(cells.data, cells.box.plane, factor, made.plane, out)
            else:
                out[...] = cells.data
        like = _like(like, data, ("scale", *like.dims), {"scale": step.params["scales"]})
    elif not given["valid"].data.all():
        data = np.where(given["valid"].data, data, blank(data.dtype))
    return Cells(like, data, made)


def _like(
    old: xr.DataArray,
    data: np.ndarray,
    dims: Sequence[Hashable],
    coords: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Return a template for `Cells.like`, with the new `dims` and the leading sizes of `data`."""
    return rewrap(old, np.zeros((*data.shape[: len(dims) - 2], 1, 1), data.dtype), dims, coords)


def blank(dtype: np.dtype) -> np.generic:
    """Return what stands for no data in an output."""
    return dtype.type(np.nan if dtype.kind == "f" else 0)


def _trimmed(step: Step, raster: xr.DataArray, made: Box) -> Cells:
    """Check the size of a node's result, and cut off any halo that it still has."""
    given = made
    if not step.trims:
        z = step.z
        given = made.grown(step.halo * step.grid // step.stride, z.halo * z.grid // z.stride)
    _check_size(raster, given)
    return Cells(first_plane(raster) if step.takes_z else raster, raster.data, given).crop(made)


def _check_size(raster: xr.DataArray, box: Box) -> None:
    if (found := raster.shape[-len(box.shape) :]) != box.shape:
        returned, due = (" x ".join(map(str, each)) for each in (found, box.shape))
        raise FlowtexError(
            f"it returned {returned} cells where {due} were due. A node keeps its window's size, "
            "unless it declares `crops` or `coarsen`."
        )


def _as_window(step: Step, ref: Ref, raster: xr.DataArray, index: Box, shape: Shape) -> Cells:
    """Return a node's result for one fixed window as a cell of the raster of its windows."""
    assert step.node
    lattice, dims = step.lattice_on(shape), step.node.signature.outputs[ref.port].dims
    _check_size(raster, made := lattice.made_by(index))
    ahead = raster.ndim - len(made.shape)
    # Libraries choose the type of their ids by how many objects they have found.
    data = raster.data.astype(np.uint32) if dims and dims.objects else raster.data
    data = data.reshape(*raster.shape[:ahead], *map(len, spans_of(made)))
    if data.shape[ahead:] != lattice.shape:
        lacking = np.subtract((*data.shape[:ahead], *lattice.shape), data.shape)
        data = np.pad(data, [(0, each) for each in lacking])
    like = rewrap(raster, data[..., None, None], (*raster.dims[:ahead], *WINDOW_DIMS, "y", "x"))
    return Cells(like, data.reshape(*data.shape, *index.shape), index)


def _blended(step: Step, windows: Cells, made: Box, shape: Shape, values: Values) -> Cells:
    if not isinstance(made, Cuboid):
        return _blended(step, windows.as_plane(0), made.through(0, 1), shape, values).plane(0)
    results = WindowResults(step.lattice_on(shape), windows.data, windows.box)
    if step.values:
        data = blend.stitched(results, made, values[step.values["pieces"]])
    else:
        data = blend.blended(results, made)
    dims = [dim for dim in windows.like.dims if dim not in WINDOW_DIMS]
    return Cells(_like(windows.like, data, dims), data, made)


def _joined(blocks: Iterable[dict[Ref, Cells]], wanted: Box) -> dict[Ref, Cells]:
    joined: dict[Ref, Cells] = {}
    for block in blocks:
        for ref, cells in block.items():
            if ref not in joined:
                empty = np.zeros((*cells.sizes, *wanted.shape), cells.data.dtype)
                joined[ref] = Cells(_like(cells.like, empty, cells.like.dims), empty, wanted)
            kept = cells.box & wanted
            joined[ref].data[..., *kept.within(wanted)] = cells.crop(kept).data
    return joined
