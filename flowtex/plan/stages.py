"""Cutting the steps into stages, whose results go through the cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx

from flowtex.contract.window import BLOCK, Box, cells
from flowtex.graph.graph import Ref
from flowtex.plan import cost
from flowtex.plan.steps import Program, Spec, Steps

WIDE_PLANES = 16
NARROW_BYTES = 8
"""A pixel's worth of a result that is cheaper to keep than to make again."""

TILES = (512, 1024, 2048)
TILE_REDUNDANCY = 1.15
TILE_BYTES = 450e6
LIGHT_BYTES = 16e6
"""A task smaller than this spends more on its chunks than on its nodes."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A program run tile by tile. Each target is stored in chunks that match the tiles."""

    program: Program
    tile: int

    def wanted(self, tile: Box, specs: Mapping[Ref, Spec]) -> dict[Ref, Box]:
        return {ref: tile.coarsened(specs[ref].step) for ref in self.program.targets}


def cut(
    steps: Steps, specs: Mapping[Ref, Spec], outputs: list[Ref], tile: int | None
) -> tuple[Stage, ...]:
    """The stages in running order. Those that a reduce reads ignore `tile`."""
    flow = nx.DiGraph((ref.name, s.name) for s in steps.values() for ref in s.inputs.values())
    reduces = [name for name, step in steps.items() if step.op == "reduce"]
    for_reduces = {name for each in reduces for name in nx.ancestors(flow, each)}
    live = for_reduces.union(
        reduces, *(nx.ancestors(flow, ref.name) | {ref.name} for ref in outputs)
    )
    cuts = _cut_points(steps, specs, flow.subgraph(live))
    level: dict[str, int] = {}
    for name, step in steps.items():
        above = (*step.inputs.values(), *step.values.values())
        stored_above = cuts if step.op != "learner" else ()  # Samples come from the image itself.
        level[name] = max((level[r.name] + (r.name in stored_above) for r in above), default=0)
    read = (ref for name in steps if name in live for ref in steps[name].inputs.values())
    stored = list(dict.fromkeys([*(ref for ref in read if ref.name in cuts), *outputs]))
    stages = []
    for number in sorted({level[ref.name] for ref in stored}):
        targets = [ref for ref in stored if level[ref.name] == number]
        program = Program.of(steps, targets, (ref for ref in stored if level[ref.name] < number))
        fixed = tile is None or any(ref.name in for_reduces for ref in targets)
        side = tile if tile and not fixed else default_tile(program, specs)
        unit = math.lcm(*(specs[ref].step for ref in targets))
        stages.append(Stage(program, cells(side, unit) * unit))
    return tuple(stages)


def _cut_points(steps: Steps, specs: Mapping[Ref, Spec], flow: nx.DiGraph) -> set[str]:
    """The steps whose results are stored for a later stage to read.

    They are those with `cache: true`; blockwise ones that a halo follows, which would make nine
    blocks for one; and the narrow results that a learned map, or a reduce, gets from a wide stack.
    """

    def wide(name: str) -> bool:
        return any(specs[ref].planes >= WIDE_PLANES for ref in steps[name].outputs if ref in specs)

    def widened(name: str) -> bool:
        return any(steps[each].halo for each in nx.descendants(flow, name))

    asked, narrowing = set(), set()
    for step in map(steps.__getitem__, flow):
        if step.op != "map" or not step.use:
            continue
        size = sum(specs[ref].cell_bytes for ref in step.outputs) / step.step**2
        reduced = any(steps[each].op == "reduce" for each in flow.succ[step.name])
        above = nx.ancestors(flow, step.name) if reduced else flow.pred[step.name]
        narrows = (step.values or reduced) and size <= NARROW_BYTES and any(map(wide, above))
        automatic = step.use.cache is None
        if step.use.cache or (automatic and step.blockwise and widened(step.name)):
            asked.add(step.name)
        elif narrows and automatic and not wide(step.name):
            narrowing.add(step.name)
    uncut = flow.subgraph(flow.nodes - asked - narrowing)

    def worthwhile(name: str) -> bool:
        """Whether a node follows it, and none that follows needs the wide stack again."""
        later = {each for each in nx.descendants(flow, name) if steps[each].node}
        stack = {each for each in nx.ancestors(flow, name) if each in uncut and wide(each)}
        fed = stack.union(*(nx.descendants(uncut, each) for each in stack))
        return bool(later) and not any(each in fed for step in later for each in flow.pred[step])

    return asked | set(filter(worthwhile, narrowing))


def default_tile(program: Program, specs: Mapping[Ref, Spec]) -> int:
    """The smallest tile that wastes little on halos, short of one that takes much memory."""
    if any(step.blockwise for step in program.steps):
        return BLOCK
    for side, larger in pairwise(TILES):
        light = cost.peak_bytes(program, specs, side) < LIGHT_BYTES and side < BLOCK
        if not light and cost.redundancy(program, specs, side) <= TILE_REDUNDANCY:
            return side
        if cost.peak_bytes(program, specs, larger) > TILE_BYTES:
            return side
    return TILES[-1]
