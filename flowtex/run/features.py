"""Keeping the rasters that no label changes, so that fitting again computes none of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flowtex.compute.evaluate import Cells
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.plan.fits import Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Program, Spec, extent
from flowtex.store.memory import Recent

if TYPE_CHECKING:
    from flowtex.run.job import Job
    from flowtex.run.sampling import Piece

SIDE = 128
"""Of the tiles, in pixels. They can be small, as all that a window lacks are made together."""

Make = Callable[[Program, Mapping[Ref, Box]], dict[Ref, Cells]]
Tiles = dict[Box, np.ndarray]
Columns = dict[Ref, np.ndarray]
Take = Callable[[Program], Columns]


class _Samples(NamedTuple):
    places: np.ndarray
    """In rising order: each pixel's number, counted row by row."""
    columns: Columns

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + sum(each.nbytes for each in self.columns.values())


class KeptFeatures:
    """In memory alone: most take longer to write than to make."""

    def __init__(self, limit: int) -> None:
        self._tiles = Recent[np.ndarray](limit - limit // 4)
        self._samples = Recent[_Samples](limit // 4)

    def clear(self) -> None:
        self._tiles.resize(0)
        self._samples.resize(0)

    def sample(self, job: "Job", work: Sampling, piece: "Piece", take: Take) -> Columns:
        """What `take` would give. Its features are looked up, if the points were among the last.

        As labels grow, an old stroke's points only get fewer, so they mostly are.
        """
        fixed, changing = _parted(job.plan, work.program)
        key = tuple(map(job.key, fixed)), piece.box, work.source, work.count
        places = piece.y.astype(np.int64) * job.shape[1] + piece.x
        kept = self._samples.get(key)
        if kept is None or not np.isin(places, kept.places).all():
            columns, order = take(work.program), np.argsort(places)
            ordered = {ref: columns[ref].take(order, axis=-1) for ref in fixed}
            self._samples.put(key, _Samples(places[order], ordered))
            return columns
        rows = np.searchsorted(kept.places, places)
        return take(changing) | {
            ref: each.take(rows, axis=-1) for ref, each in kept.columns.items()
        }

    def read(
        self, job: "Job", program: Program, wanted: Mapping[Ref, Box], make: Make
    ) -> dict[Ref, Cells]:
        """The features that `program` needs for `wanted`. Those that are missing are made."""
        windows = after_features(job.plan, program).windows(wanted, job.shape)
        keys = {ref: job.key(ref) for ref in features_of(job.plan, program)}
        # Most windows are asked for at every fit, so they are kept as they are too.
        found = {ref: self._tiles.get((key, windows[ref])) for ref, key in keys.items()}
        needed = {ref: _tiles(job, ref, windows[ref]) for ref in keys if found[ref] is None}
        tiles = {ref: self._kept(keys[ref], boxes) for ref, boxes in needed.items()}
        absent = {ref: set(boxes) - tiles[ref].keys() for ref, boxes in needed.items()}
        if missing := {ref: reduce(or_, boxes) for ref, boxes in absent.items() if boxes}:
            made = make(Program.of(job.plan.steps, missing, program.sources), missing)
            job.check_unchanged()
            for ref in missing:
                cells = made.pop(ref)
                for tile in absent[ref]:
                    tiles[ref][tile] = job.as_specified(ref, cells.crop(tile).data).copy()
                    self._tiles.put((keys[ref], tile), tiles[ref][tile])
        given = {}
        for ref, data in found.items():
            if data is None:
                data = _joined(job.specs[ref], tiles.pop(ref), windows[ref])
                self._tiles.put((keys[ref], windows[ref]), data)
            given[ref] = Cells(job.specs[ref].like, data, windows[ref])
        return given

    def _kept(self, key: str, boxes: list[Box]) -> Tiles:
        found = {box: self._tiles.get((key, box)) for box in boxes}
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


@lru_cache(maxsize=16)
def _parted(plan: Plan, program: Program) -> tuple[list[Ref], Program]:
    """The targets that follow no labels, and a program for the others."""
    changing = [ref for ref in program.targets if ref.name in plan.following_labels]
    fixed = [ref for ref in program.targets if ref not in changing]
    return fixed, Program.of(plan.steps, changing, program.sources)


def _tiles(job: "Job", ref: Ref, window: Box) -> list[Box]:
    stride = job.specs[ref].stride
    side = max(SIDE // stride, 1)
    return list((window.aligned(side) & extent(job.shape, stride)).tiles(side))


def _joined(spec: Spec, tiles: Tiles, window: Box) -> np.ndarray:
    data = np.empty((*spec.sizes, *window.shape), spec.dtype)
    for tile, cells in tiles.items():
        shared = tile & window
        data[..., *shared.within(window)] = cells[..., *shared.within(tile)]
    return data
