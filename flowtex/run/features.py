"""Keeping the rasters that no label changes, so that fitting again computes none of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from flowtex.compute.evaluate import Cells
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Program, extent
from flowtex.store.memory import Recent

if TYPE_CHECKING:
    from flowtex.run.job import Job

SIDE = 128
"""Of the tiles, in pixels. They can be small, as all that a window lacks are made together."""

Make = Callable[[Program, Mapping[Ref, Box]], dict[Ref, Cells]]
Tiles = dict[Box, np.ndarray]


class KeptFeatures:
    """In memory alone: they take longer to write than to make, unless they say `cache: true`."""

    def __init__(self, limit: int) -> None:
        self._recent = Recent(limit)

    def clear(self) -> None:
        self._recent = Recent(self._recent.limit)

    def read(
        self, job: "Job", program: Program, wanted: Mapping[Ref, Box], make: Make
    ) -> dict[Ref, Cells]:
        """The features that `program` needs for `wanted`. Those that are missing are made."""
        windows = after_features(job.plan, program).windows(wanted, job.shape)
        needed = {ref: _tiles(job, ref, windows[ref]) for ref in features_of(job.plan, program)}
        tiles = {ref: self._kept(job.key(ref), boxes) for ref, boxes in needed.items()}
        absent = {ref: set(boxes) - tiles[ref].keys() for ref, boxes in needed.items()}
        if missing := {ref: reduce(or_, boxes) for ref, boxes in absent.items() if boxes}:
            made = make(Program.of(job.plan.steps, missing, program.sources), missing)
            job.check_unchanged()
            for ref in missing:
                cells, key = made.pop(ref), job.key(ref)
                for tile in absent[ref]:
                    tiles[ref][tile] = job.as_specified(ref, cells.crop(tile).data).copy()
                    self._recent.put((key, tile), tiles[ref][tile])
        return {ref: _joined(job, ref, tiles.pop(ref), windows[ref]) for ref in needed}

    def _kept(self, key: str, boxes: list[Box]) -> Tiles:
        found = {box: self._recent.get((key, box)) for box in boxes}
        return {box: data for box, data in found.items() if data is not None}


def features_of(plan: Plan, program: Program) -> list[Ref]:
    return [ref for ref in after_features(plan, program).sources if ref not in program.sources]


def after_features(plan: Plan, program: Program) -> Program:
    """What is left of a program once its features are at hand."""
    return _after_features(plan, program.targets, program.sources)


@lru_cache(maxsize=16)
def _after_features(plan: Plan, targets: tuple[Ref, ...], sources: tuple[Ref, ...]) -> Program:
    """Pointwise steps run again: they mostly widen their input, and on samples they cost little."""
    free = (step for name, step in plan.steps.items() if name not in plan.following_labels)
    features = (ref for step in free if not step.pointwise for ref in step.outputs)
    return Program.of(plan.steps, targets, [*sources, *features])


def _tiles(job: "Job", ref: Ref, window: Box) -> list[Box]:
    stride = job.specs[ref].stride
    side = max(SIDE // stride, 1)
    return list((window.aligned(side) & extent(job.shape, stride)).tiles(side))


def _joined(job: "Job", ref: Ref, tiles: Tiles, window: Box) -> Cells:
    spec = job.specs[ref]
    data = np.empty((*spec.sizes, *window.shape), spec.dtype)
    for tile, cells in tiles.items():
        shared = tile & window
        data[..., *shared.within(window)] = cells[..., *shared.within(tile)]
    return Cells(spec.like, data, window)
