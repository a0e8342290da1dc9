"""A plan on one image: its keys, its values, and the making and reading of its tiles."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr

from flowtex.compute.evaluate import Cells, Seconds, blank, evaluate
from flowtex.compute.probe import specs_under
from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.io.image import Legend
from flowtex.plan.local import for_image
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Stage
from flowtex.plan.steps import AS_STORED, GROUPS, VALID, Program, Shape, Spec, extent, upstream
from flowtex.run.features import KeptFeatures, after_features
from flowtex.run.progress import Tally
from flowtex.store.cache import Cache
from flowtex.store.inputs import Input
from flowtex.store.keys import step_keys, value_keys
from flowtex.store.tiles import TileStore

TINY_PIXELS = 150**2
"""On an image up to this size, files cost more than the steps between them."""
_making: WeakValueDictionary[tuple[str, Box], threading.Lock] = WeakValueDictionary()
"""So that threads which miss the same tile make it once."""
_specs: dict[object, dict[Ref, Spec]] = {}


class Grouping(Protocol):
    """Which group each pixel of a training image is held out with."""

    @property
    def key(self) -> str: ...

    def read(self, box: Box) -> np.ndarray:
        """`(y, x)` uint16 ids."""


class Holding(Protocol):
    """Which labels a fit must not see."""

    @property
    def key(self) -> str: ...

    def mask(self, job: "Job", box: Box, labels: np.ndarray) -> np.ndarray: ...


@dataclass(eq=False)
class Job:
    """It travels to workers, so it holds paths and windows, and never pixels."""

    plan: Plan
    inputs: Mapping[str, Input]
    region: Box
    """The part of the result that is wanted."""
    files: tuple[Path, ...] = ()
    labels: Input | None = None
    groups: Grouping | None = None
    """With `labels`: in training."""
    held: Holding | None = None
    taught: Mapping[Ref, xr.Dataset] = field(default_factory=dict)
    """What training has learned so far."""
    taught_keys: Mapping[str, str] = field(default_factory=dict)
    features: KeptFeatures | None = None
    """In a preview, whose jobs stay in this process."""

    def __post_init__(self) -> None:
        self.plan = for_image(self.plan, self.main.info, self._legends)
        self.values = {**self.plan.trained, **self.taught}
        self.specs = self.plan.specs
        self.tally = Tally()
        self._specified: set[Ref] = set()
        inputs = {name: each.key for name, each in self.inputs.items()}
        given = {TRAINING_LABELS: self.labels, GROUPS: self.groups}
        training = {ref.name: each.key for ref, each in given.items() if each}
        if self.held:
            training[TRAINING_LABELS.name] += self.held.key
        self.keys = step_keys(self.plan, inputs, {**training, **self.taught_keys})

    @property
    def main(self) -> Input:
        return self.inputs[self.plan.graph.inputs[0]]

    @property
    def images(self) -> list[Input]:
        return [*self.inputs.values(), *filter(None, [self.labels])]

    @property
    def cache(self) -> Cache:
        return self.main.cache

    @property
    def shape(self) -> Shape:
        return self.main.info.box.shape

    def legend_of(self, ref: Ref) -> Legend:
        return self.plan.legend_of(ref, self._legends)

    @property
    def _legends(self) -> dict[str, Legend]:
        return {name: each.legend for name, each in self.inputs.items()}

    def key(self, ref: Ref, *more: object) -> str:
        return digest(self.keys[ref.name], ref.port, more)

    def stored_key(self, ref: Ref) -> str:
        return self.key(ref, self.plan.stages[ref].tile)

    def update_specs(self, refs: Iterable[Ref]) -> None:
        """Learn the sizes of `refs`, once the values above them are known."""
        refs = tuple(ref for ref in refs if ref not in self._specified)
        self._specified.update(refs)
        steps = upstream(self.plan.steps, refs, lambda ref: True)
        fitted = {ref for step in steps for ref in step.values.values()} - self.plan.trained.keys()
        if not fitted:
            return
        # Training's images share their values, and so their specs.
        key = self.plan, refs, frozenset(self.keys[ref.name] for ref in fitted)
        if (changed := _specs.get(key)) is None:
            changed = _specs[key] = specs_under(self.plan, self.values, steps, fitted)
            for old in list(_specs)[:-16]:
                _specs.pop(old, None)
        if changed:
            self.specs = {**self.specs, **changed}

    def check_unchanged(self, *, thorough: bool = False) -> None:
        for each in self.images:
            each.check_unchanged(thorough=thorough)

    @property
    def _masking(self) -> list[Input]:
        """The inputs whose no data is no data in the result."""
        measured = self.plan.graph.measured_inputs
        return [each for name, each in self.inputs.items() if name not in measured]

    def valid(self, box: Box) -> np.ndarray:
        masks = [mask for each in self._masking if (mask := each.valid(box)) is not None]
        return reduce(np.logical_and, masks) if masks else np.ones(box.shape, bool)

    def is_empty(self, box: Box) -> bool:
        """Whether all of `box` is no data. Mostly its first pixel settles that."""
        if not any(each.info.maskable for each in self._masking):
            return False
        corner = Box(box.top, box.left, box.top + 1, box.left + 1)
        return not (self.valid(corner).any() or self.valid(box).any())

    def make_tile(self, stage: Stage, tile: Box, *, even_empty: bool = False) -> Seconds:
        """A task: compute one tile of one stage, and store it.

        A tile of no data is not computed: outputs are blank there, and other rasters are left
        for `read` to make, should a neighbour's halo reach in.
        """
        seconds, wanted = Seconds(), stage.wanted(tile, self.specs)
        if not even_empty and self.is_empty(tile):
            made = {
                ref: self._blank(ref, box) for ref, box in wanted.items() if self._is_output(ref)
            }
        else:
            fetch = self._fetcher(stage.program, wanted, seconds, None, {})
            place = f"the tile at {tile}"
            made = evaluate(stage.program, wanted, self.shape, fetch, self.values, seconds, place)
        self.check_unchanged()
        for ref, cells in made.items():
            self.store(ref).put(cells.box, self.as_specified(ref, cells.data))
        return seconds

    def compute(
        self, program: Program, box: Box, seconds: Seconds | None = None
    ) -> dict[Ref, Cells]:
        """The program's targets on any window, given in image pixels. They are not stored."""
        seconds = Seconds() if seconds is None else seconds
        return self._compute(program, box, seconds, box)

    def keep_features(self, program: Program, box: Box) -> None:
        """The part of `compute` that follows no labels."""
        assert self.features
        run = partial(self._run, Seconds(), None, box)
        self.features.read(self, program, self._wanted(program, box), run)

    def read(self, ref: Ref, box: Box, seconds: Seconds | None = None) -> np.ndarray:
        """Cells of a stored raster. A tile that is absent or damaged is made here and now."""
        return self.store(ref).read(box, partial(self._make_missing, ref, seconds))

    def _make_missing(self, ref: Ref, seconds: Seconds | None, cells: Box) -> None:
        stage = self.plan.stages[ref]
        tile = cells.refined(self.specs[ref].stride) & extent(self.shape, 1)
        with _making.setdefault(
            (self.stored_key(stage.program.targets[0]), tile), threading.Lock()
        ):
            if self.store(ref).get(cells) is None:
                took = self.make_tile(stage, tile, even_empty=not self._is_output(ref))
                if seconds is not None:
                    seconds.update(took)

    def _fetcher(
        self,
        program: Program,
        wanted: Mapping[Ref, Box],
        seconds: Seconds,
        block: Box | None,
        given: Mapping[Ref, Cells],
    ) -> Callable[[Ref, Box], Cells]:
        """Missing tiles are made first, while the task holds nothing else."""
        around = self.plan.stages_around_blocks if block else {}
        stored = self.plan.stages.keys() - around.keys() - given.keys()
        for ref in (ref for ref in program.sources if ref in stored):
            store = self.store(ref)
            for tile in store.tiles(program.windows(wanted, self.shape)[ref]):
                if not store.has(tile):
                    self._make_missing(ref, seconds, tile)
        return lambda ref, box: (
            given[ref] if ref in given else self._fetch(seconds, block, ref, box)
        )

    def store(self, ref: Ref) -> TileStore:
        spec = self.specs[ref]
        shape = (*spec.sizes, *extent(self.shape, spec.stride).shape)
        side = self.plan.stages[ref].tile // spec.stride
        use = self.plan.steps[ref.name].use
        asked = self._is_output(ref) or (use and use.cache)
        fleeting = not asked and self.main.info.box.area <= TINY_PIXELS
        return TileStore(self.cache, self.stored_key(ref), shape, spec.dtype, side, fleeting)

    def as_specified(self, ref: Ref, data: np.ndarray) -> np.ndarray:
        spec = self.specs[ref]
        if (spec.sizes, spec.dtype) != (data.shape[:-2], data.dtype):
            raise self.plan.graph.uses[self.plan.name_of(ref)].mistake(
                f"it returned {data.dtype} of sizes {data.shape[:-2]}, but {spec.dtype} of sizes "
                f"{spec.sizes} were planned. Pixels must not decide these."
            )
        return data

    def _is_output(self, ref: Ref) -> bool:
        return self.plan.steps[ref.name].op == "mask"

    def _blank(self, ref: Ref, box: Box) -> Cells:
        spec = self.specs[ref]
        return Cells(spec.like, np.full((*spec.sizes, *box.shape), blank(spec.dtype)), box)

    def _compute(
        self, program: Program, box: Box, seconds: Seconds, block: Box
    ) -> dict[Ref, Cells]:
        wanted = self._wanted(program, box)
        around = block if program in self.plan.programs_on_blocks else None
        run = partial(self._run, seconds, around, box)
        if not self.features:
            return run(program, wanted)
        given = self.features.read(self, program, wanted, run)
        return run(after_features(self.plan, program), wanted, given)

    def _wanted(self, program: Program, box: Box) -> dict[Ref, Box]:
        return {ref: box.coarsened(self.specs[ref].stride) for ref in program.targets}

    def _run(
        self,
        seconds: Seconds,
        block: Box | None,
        box: Box,
        program: Program,
        wanted: Mapping[Ref, Box],
        given: Mapping[Ref, Cells] | None = None,
    ) -> dict[Ref, Cells]:
        fetch = self._fetcher(program, wanted, seconds, block, given or {})
        place = f"the block at {box} of {self.main.info.name}"
        return evaluate(program, wanted, self.shape, fetch, self.values, seconds, place)

    def _fetch(self, seconds: Seconds, block: Box | None, ref: Ref, box: Box) -> Cells:
        spec = self.specs[ref]
        if ref == VALID:
            data = self.valid(box)
        elif ref == GROUPS:
            data = self.groups.read(box) if self.groups else np.zeros(box.shape, spec.dtype)
        elif ref.name.endswith(AS_STORED):
            data = self.inputs[ref.name.removesuffix(AS_STORED)].intensities(box)
        elif image := self.labels if ref == TRAINING_LABELS else self.inputs.get(ref.name):
            data = image.labels(box, spec.dtype) if spec.labels else image.pixels(box)
            if ref == TRAINING_LABELS and self.held:
                data[self.held.mask(self, box, data)] = 0
        elif block and ref in self.plan.stages_around_blocks:
            return self._around(block, ref, box, seconds).crop(box)
        else:
            data = self.read(ref, box, seconds)
        return Cells(spec.like, data, box)

    def _around(self, block: Box, ref: Ref, box: Box, seconds: Seconds) -> Cells:
        """A raster around a sampled block, widely enough for every table that samples it."""
        stage, spec = self.plan.stages_around_blocks[ref], self.specs[ref]
        window = (block.grown(stage.margin or 0) | box.refined(spec.stride)) & extent(self.shape, 1)
        cells = window.coarsened(spec.stride)
        if (data := self.whole(ref, cells.shape, window).get(Box.of(cells.shape))) is not None:
            return Cells(spec.like, data, cells)
        made = self._compute(stage.program, window, seconds, block)
        self.check_unchanged()
        for each, (_, data, _) in made.items():
            data = self.as_specified(each, data)
            self.whole(each, data.shape[-2:], window).put(Box.of(data.shape), data)
        return made[ref]

    def whole(self, ref: Ref, shape: tuple[int, ...], place: object) -> TileStore:
        """A store of one tile, for the cells of a raster that `place` stands for."""
        spec = self.specs[ref]
        return TileStore(self.cache, self.key(ref, place), (*spec.sizes, *shape), spec.dtype, 2**31)


def largest_of(jobs: Iterable[Job]) -> Job:
    """The job with most pixels, by which the tasks of all of them are sized."""
    return max(jobs, key=lambda job: job.main.info.box.area)


def with_taught(jobs: Iterable[Job], taught: Mapping[Ref, xr.Dataset]) -> list[Job]:
    """The jobs afresh, with the values that training has learned so far."""
    keys = value_keys(taught)
    return [replace(job, taught=dict(taught), taught_keys=keys) for job in jobs]
