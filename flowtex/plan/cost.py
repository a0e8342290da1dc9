"""What a program costs on one tile: its reach, its redundant work and its peak memory."""

from collections.abc import Mapping

from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Program, Shape, Spec, asked_of, extent

_ENDLESS = (2**24, 2**24)


def _middle_tile(side: int, shape: Shape) -> Box:
    """A tile as far from the edges as any, which therefore has the widest windows."""
    row, column = ((size // side) // 2 for size in shape)
    return Box(row, column, row + 1, column + 1).refined(side) & extent(shape, 1)


def tile_windows(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape
) -> dict[Ref, Box]:
    tile = _middle_tile(side, shape)
    if shape[0] < 2 * side or shape[1] < 2 * side:  # The middle one is partial; the first is not.
        tile = Box(0, 0, side, side) & extent(shape, 1)
    return program.windows({r: tile.coarsened(specs[r].step) for r in program.targets}, shape)


def reach(program: Program, specs: Mapping[Ref, Spec], side: int) -> dict[Ref, int]:
    """How far beyond a tile each raster is needed, in image pixels."""
    tile, boxes = _middle_tile(side, _ENDLESS), tile_windows(program, specs, side, _ENDLESS)
    return {ref: tile.top - box.top * specs[ref].step for ref, box in boxes.items()}


def redundancy(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape = _ENDLESS
) -> float:
    """Numbers computed for a tile, over those that lie within it."""
    boxes = tile_windows(program, specs, side, shape)
    tile = boxes[program.targets[0]].refined(specs[program.targets[0]].step)
    tile = Box(0, 0, min(side, tile.shape[0]), min(side, tile.shape[1]))
    made = sum(specs[ref].planes * box.area for ref, box in boxes.items())
    return made / sum(specs[ref].planes * tile.coarsened(specs[ref].step).area for ref in boxes)


def peak_bytes(
    program: Program, specs: Mapping[Ref, Spec], side: int, shape: Shape = _ENDLESS
) -> int:
    """The most that a task holds at once: live rasters, padded copies, results and scratch."""
    boxes = tile_windows(program, specs, side, shape)
    live = {ref: specs[ref].cell_bytes * boxes[ref].area for ref in program.sources}
    peak = 2 * sum(live.values())
    for step in program.steps:
        made = step.computes(asked_of(step, boxes), shape)
        read = step.reads(made)
        if step.node and not (step.node.crops or step.node.refine):
            made = read.coarsened(step.step // step.grid)
        given = sum(specs[ref].cell_bytes for ref in step.inputs.values()) * read.area
        results = {ref: specs[ref].cell_bytes * made.area for ref in step.outputs}
        padded = given if step.halo or step.step != step.grid else 0
        scratch = (step.node.scratch if step.node else 0) * max(given, sum(results.values()))
        peak = max(peak, int(sum(live.values()) + padded + sum(results.values()) + scratch))
        live |= {ref: size for ref, size in results.items() if ref in boxes}
        for ref in program.frees[step.name]:
            del live[ref]
    # Storing a target takes a whole chunk and its compressed copy.
    return max(peak, 3 * sum(live.values()))
