"""Estimating a program's halos, time and peak memory on one tile.

Time is counted in copies: one unit is the time that it takes to copy one float32.
"""

import math
from collections.abc import Mapping

from flowtex.contract.lattice import WINDOW_DIMS
from flowtex.contract.node import evaluate_rule
from flowtex.contract.window import Box, Size, cells
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Shape, Spec, Step, extent

Specs = Mapping[Ref, Spec]
HUGE_IMAGE = (2**24, 2**24)
"""The shape of a picture so large that its edges do not matter."""
CALL_COST = 300_000
"""The overhead of calling one step."""
STORE_COST = 10
"""The time to write one float32 to the store and read it back."""


def _inner_tile(size: Size, shape: Shape) -> Box:
    """Return a whole tile from the middle of the image, where the edges cut no halo short."""
    whole = extent(shape)
    row, column = ((length // size.side) // 2 for length in shape[-2:])
    if min(shape[-2:]) < 2 * size.side:  # The middle one is partial, and the first is not.
        row = column = 0
    layer = max(len(whole.planes) // size.depth - 1, 0) // 2
    first = whole.coarsened(2**31, 2**31)
    return first.moved(row, column, layer).refined(*size) & whole


def tile_windows(
    program: Program, specs: Specs, size: Size, shape: Shape, *, padded: bool = False
) -> Mapping[Ref, Box]:
    """Return the window of each raster that an inner tile needs, with mirrors if `padded`."""
    wanted = program.cells_of(_inner_tile(size, shape), specs)
    return (program.padded_windows if padded else program.windows)(wanted, shape)


def reach(program: Program, specs: Specs, size: Size) -> Size:
    """Return how far beyond a tile of this size a program may read, in pixels and in planes.

    Some steps compute whole squares of their own, such as a network's windows. The distance then
    depends on where the tile lies among those, so a diagonal row of tiles is examined.
    """
    shape, side, depth = (2**24, *HUGE_IMAGE), 0, 0
    squares = ((s.block(shape).side if s.blockwise else s.align) * s.stride for s in program.steps)
    # A raster of stored windows is read by the whole window, which is no halo.
    sources = [ref for ref in program.sources if not set(WINDOW_DIMS) <= set(specs[ref].dims)]
    for shift in range(0, min(math.lcm(size.side, *squares), 256 * size.side), size.side):
        tile = _inner_tile(size, shape).moved(shift, shift)
        windows = program.windows(program.cells_of(tile, specs), shape)
        for read in (windows[ref].refined(*specs[ref].cell) for ref in sources):
            before = tile.top - read.top, tile.left - read.left
            side = max(side, *before, read.bottom - tile.bottom, read.right - tile.right)
            depth = max(depth, tile.planes.start - read.planes.start)
    return Size(side, depth)


def work(step: Step, specs: Specs) -> float:
    """Return the time that a step takes for each pixel of the image."""
    if not step.node:
        weight = 1.0
    elif step.node.standard:
        weight = step.node.cost or (4 if step.halo or step.values else 1)
    else:
        # An unknown node may be slow, so its results are stored rather than computed twice.
        weight = step.node.cost or STORE_COST + 2
    sides = (step.inputs.values(), step.outputs)
    return weight * max(sum(specs[ref].pixel_bytes for ref in side) for side in sides) / 4


def storage_cost(spec: Spec) -> float:
    return STORE_COST * spec.pixel_bytes / 4 + 1  # Each raster has files of its own, too.


def pixel_work(program: Program, specs: Specs, size: Size, shape: Shape = HUGE_IMAGE) -> float:
    """Return the time for one pixel of a tile, with its halos, and for storing the targets."""
    boxes, tile = tile_windows(program, specs, size, shape), _inner_tile(size, shape)
    # A stored tile takes as long as ten calls, and each further plane's file as two.
    total = CALL_COST * len(program.targets) * (8 + 2 * len(tile.planes))
    for step in program.steps:
        made = program.asked_of(step, boxes)
        calls = len(made.planes) if step.by_plane and not step.pointwise else 1
        pixels = made.refined(*step.cell).area
        if step.node and (step.halo or step.along_z.halo):  # Its first passes cover its halo too.
            pixels = (pixels + step.reads(made, shape).refined(*step.grid_of()).area) // 2
        total += CALL_COST * calls + int(work(step, specs) * pixels)
    if len(shape) == 3:
        total += sum(specs[ref].cell_bytes * boxes[ref].area for ref in program.sources)
    return total / tile.area + sum(storage_cost(specs[ref]) for ref in program.targets)


def redundancy(program: Program, specs: Specs, size: Size, shape: Shape) -> float:
    """Return how many times more values a tile computes, with its halos, than it keeps."""
    boxes, tile = tile_windows(program, specs, size, shape), _inner_tile(size, shape)
    made = sum(specs[ref].planes * box.area for ref, box in boxes.items())
    return made / sum(specs[ref].planes * tile.coarsened(*specs[ref].cell).area for ref in boxes)


def peak_bytes(program: Program, specs: Specs, size: Size, shape: Shape = HUGE_IMAGE) -> int:
    """Return the most that a task holds: live rasters, padded copies, results and scratch."""
    boxes = tile_windows(program, specs, size, shape)
    mirrored = tile_windows(program, specs, size, shape, padded=True)
    live = {ref: specs[ref].cell_bytes * boxes[ref].area for ref in program.sources}
    peak = 2 * sum(live.values())
    for step in program.steps:
        for ref in step.inputs.values():
            live[ref] = max(live[ref], specs[ref].cell_bytes * mirrored[ref].area)
        made, z = step.computes(program.asked_of(step, boxes), shape), step.along_z
        reads = {port: step.reads(made, shape, port).area for port in step.inputs}
        given = sum(specs[ref].cell_bytes * reads[port] for port, ref in step.inputs.items())
        if step.node and not (step.trims or step.lattice):
            made = step.reads(made, shape).coarsened(step.stride // step.grid, z.stride // z.grid)
        results = {ref: specs[ref].cell_bytes * made.area for ref in step.outputs}
        padded = given if step.halo or step.coarser or step.cell != step.grid_of() else 0
        scratch = evaluate_rule(step.node.scratch, step.params) if step.node else 0
        scratch *= max(given, sum(results.values()))
        if step.makes_windows:
            scratch /= max(len(list(step.lattice_on(shape).among(made))), 1)
        elif step.by_plane and len(made.planes) > 1:  # Each call has one plane, or all as a copy.
            scratch = scratch + given if step.pointwise else scratch / len(made.planes)
        peak = max(peak, int(sum(live.values()) + padded + sum(results.values()) + scratch))
        live |= {ref: results[ref] for ref in program.makes[step]}
        for ref in program.frees[step.name]:
            del live[ref]
    # Storing a target takes a whole chunk and its compressed copy.
    return max(peak, 3 * sum(live.values()))


def halve_tile(program: Program, specs: Specs, size: Size, shape: Shape) -> Size:
    """Return `size` with its side or its depth halved, whichever adds less work to a pixel."""
    narrower, thinner = Size(size.side // 2, size.depth), Size(size.side, cells(size.depth, 2))
    if size.depth == 1 or size.side <= 64:
        return narrower if size.depth == 1 else thinner
    # Halving the side quarters a tile, so it is weighed against a quarter of the depth.
    wide, flat = (
        pixel_work(program, specs, each, shape)
        for each in (narrower, Size(size.side, cells(size.depth, 4)))
    )
    return narrower if wide <= flat else thinner


def size_within(
    limit: float, program: Program, specs: Specs, size: Size, shape: Shape = HUGE_IMAGE
) -> Size:
    """Halve `size` until a task takes at most `limit` bytes, or halos leave little to gain."""
    peak = peak_bytes(program, specs, size, shape)
    while peak > limit and (size.side > 64 or size.depth > 1):
        smaller = halve_tile(program, specs, size, shape)
        less = peak_bytes(program, specs, smaller, shape)
        if size.depth == 1 and size.side <= max(shape) and less > 0.8 * peak:
            break
        size, peak = smaller, less
    return size
