"""What a program costs on one tile: its reach, its work and its peak memory."""

from collections.abc import Mapping

from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Shape, Spec, Step, extent

_ENDLESS = (2**24, 2**24)
CALL = 300_000
"""What a step takes before any arithmetic, in plain copies of one number. A chunk takes ten."""
STORING = 10
"""Writing a float32 plane to the store and reading it back, in plain copies of one."""


def _middle_tile(side: int, shape: Shape) -> Box:
    """A tile as far from the edges as any, which therefore has the widest windows."""
    row, column = ((size // side) // 2 for size in shape)
    return Box(row, column, row + 1, column + 1).refined(side) & extent(shape, 1)


def _tile_cells(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape
) -> dict[Ref, Box]:
    tile = _middle_tile(side, shape)
    if shape[0] < 2 * side or shape[1] < 2 * side:  # The middle one is partial; the first is not.
        tile = Box(0, 0, side, side) & extent(shape, 1)
    return {ref: tile.coarsened(specs[ref].stride) for ref in program.targets}


def tile_windows(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape
) -> Mapping[Ref, Box]:
    return program.windows(_tile_cells(program, specs, side, shape), shape)


def reach(program: Program, specs: Mapping[Ref, Spec], side: int) -> dict[Ref, int]:
    """How far beyond a tile each raster is needed, in image pixels."""
    tile, boxes = _middle_tile(side, _ENDLESS), tile_windows(program, specs, side, _ENDLESS)
    return {ref: tile.top - box.top * specs[ref].stride for ref, box in boxes.items()}


def work(step: Step, specs: Mapping[Ref, Spec]) -> float:
    """A step's time for one pixel of the image, in plain copies of one number."""
    if not step.node:
        weight = 1.0
    elif step.node.standard:
        weight = step.node.cost or (4 if step.halo or step.values else 1)
    else:
        weight = step.node.cost or STORING + 2  # It may do anything, so it is not run twice.
    sides = (step.inputs.values(), step.outputs)
    return weight * max(sum(specs[ref].pixel_bytes for ref in side) for side in sides) / 4


def storing(spec: Spec) -> float:
    return STORING * spec.pixel_bytes / 4 + 1  # Each raster has files of its own, too.


def tile_work(program: Program, specs: Mapping[Ref, Spec], side: int) -> float:
    """The time for one tile, with its halos, and for storing its targets."""
    boxes = tile_windows(program, specs, side, _ENDLESS)
    steps = (work(s, specs) * program.asked_of(s, boxes).area * s.stride**2 for s in program.steps)
    stored = side**2 * sum(storing(specs[ref]) for ref in program.targets)
    return sum(steps) + stored + CALL * (len(program.steps) + 10 * len(program.targets))


def redundancy(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape = _ENDLESS
) -> float:
    """Numbers computed for a tile, over those that lie within it."""
    boxes = tile_windows(program, specs, side, shape)
    tile = boxes[program.targets[0]].refined(specs[program.targets[0]].stride)
    tile = Box(0, 0, min(side, tile.shape[0]), min(side, tile.shape[1]))
    made = sum(specs[ref].planes * box.area for ref, box in boxes.items())
    return made / sum(specs[ref].planes * tile.coarsened(specs[ref].stride).area for ref in boxes)


def peak_bytes(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape = _ENDLESS
) -> int:
    """The most that a task holds at once: live rasters, padded copies, results and scratch."""
    boxes = tile_windows(program, specs, side, shape)
    mirrored = program.padded_windows(_tile_cells(program, specs, side, shape), shape)
    live = {ref: specs[ref].cell_bytes * boxes[ref].area for ref in program.sources}
    peak = 2 * sum(live.values())
    for step in program.steps:
        for ref in step.inputs.values():
            live[ref] = max(live[ref], specs[ref].cell_bytes * mirrored[ref].area)
        made = step.computes(program.asked_of(step, boxes), shape)
        read = step.reads(made)
        given = sum(specs[r].cell_bytes * step.reads(made, p).area for p, r in step.inputs.items())
        if step.node and not (step.node.crops or step.node.refine):
            made = read.coarsened(step.stride // step.grid)
        results = {ref: specs[ref].cell_bytes * made.area for ref in step.outputs}
        padded = given if step.halo or step.coarser or step.stride != step.grid else 0
        scratch = (step.node.scratch if step.node else 0) * max(given, sum(results.values()))
        peak = max(peak, int(sum(live.values()) + padded + sum(results.values()) + scratch))
        live |= {ref: results[ref] for ref in program.makes[step]}
        for ref in program.frees[step.name]:
            del live[ref]
    # Storing a target takes a whole chunk and its compressed copy.
    return max(peak, 3 * sum(live.values()))


def side_within(
    limit: float, program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape = _ENDLESS
) -> int:
    """`side`, halved until a task takes at most `limit` bytes or halos leave little to gain."""
    while side > 64 and (peak := peak_bytes(program, specs, side, shape)) > limit:
        if side <= max(shape) and peak_bytes(program, specs, side // 2, shape) > 0.8 * peak:
            break
        side //= 2
    return side
