"""A job joins a plan to one image. It holds the fitted values, and makes and reads the tiles."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr

from flowtex.compute.calls import Values
from flowtex.compute.evaluate import Cells, Seconds, blank, evaluate
from flowtex.compute.probe import specs_under
from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box, cells
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.memory import LRUCache
from flowtex.plan.legends import numbered_rasters
from flowtex.plan.local import for_image
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Stage
from flowtex.plan.steps import AS_STORED, VALID, Program, Shape, extent, upstream
from flowtex.run import background
from flowtex.store.cache import Cache
from flowtex.store.keys import step_keys, value_keys
from flowtex.store.tiles import TileStore
from flowtex.store.volumes import AnyInput

TINY_PIXELS = 150**2
"""An image of up to this many pixels keeps its intermediate stages in memory if there is room,
because writing their files would take longer than computing them."""
FEATURE_SIDE = 128
"""The side of a preview's feature tiles. It can be small, as missing tiles are made together."""
_making: WeakValueDictionary[tuple[str, Box], threading.Lock] = WeakValueDictionary()
"""A lock for each missing tile, so that only one of the threads that need it makes it."""
_specs = LRUCache(16)
"""Images that share their values also share the specs that follow from them."""


class Ids(Protocol):
    """A raster of ids that is computed and not read from a file, such as training's groups."""

    @property
    def key(self) -> str: ...

    def read(self, box: Box) -> np.ndarray: ...


@dataclass(eq=False)
class Job:
    """A plan for one 2-D image or volume. It is sent to workers, so it never holds pixels."""

    plan: Plan
    inputs: Mapping[str, AnyInput]
    """The images, by the names of the plan's input steps. In training, they include the labels."""
    region: Box
    """The part of the result that is wanted."""
    files: tuple[Path, ...] = ()
    supplied: Mapping[str, Ids] = field(default_factory=dict)
    """Further inputs, which take the place of any that has the same name."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """This maps each step that is fitted to more than this image to the key of its value."""
    values: dict[Ref, xr.Dataset] = field(default_factory=dict)
    made_from: Mapping[str, ImageInfo] = field(default_factory=dict)
    """A synthetic training image takes its pixel size and its type from these real inputs."""

    def __post_init__(self) -> None:
        infos = {name: each.info for name, each in self.inputs.items()}
        self.plan = for_image(self.plan, {**infos, **self.made_from}, self._legends)
        self.specs = self.plan.specs
        self._specified: set[Ref] = set()
        # A copy of a job may have another plan or other labels, so only shared values stay valid.
        kept = {ref: value for ref, value in self.values.items() if ref.name in self.shared}
        self.values = {**kept, **self.plan.trained}

    @cached_property
    def keys(self) -> dict[str, str]:
        given: dict[str, Any] = {**self.inputs, **self.supplied}
        keys = {name: each.key for name, each in given.items()}
        images = {name: keys.pop(name) for name in self.plan.graph.inputs}
        return step_keys(self.plan, images, {**keys, **self.shared})

    @property
    def main(self) -> AnyInput:
        return self.inputs[self.plan.graph.inputs[0]]

    @property
    def images(self) -> list[AnyInput]:
        """The inputs that the graph names, in its order."""
        return [self.inputs[name] for name in self.plan.graph.inputs]

    @property
    def cache(self) -> Cache:
        return self.main.cache

    @cached_property
    def shape(self) -> Shape:
        return self.main.info.box.shape

    @property
    def skippable(self) -> Mapping[Ref, int]:
        """The outputs whose plain background is filled in, each with the model's reach."""
        large = self.main.info.box.area >= background.FEWEST_PIXELS
        return background.skippable_outputs(self.plan) if large and len(self.inputs) == 1 else {}

    def legend_of(self, ref: Ref) -> Legend:
        return self.plan.legend_of(ref, self._legends)

    def is_numbered(self, ref: Ref) -> bool:
        """Tell whether a raster's ids are known to number objects."""
        inputs = (name for name, each in self.inputs.items() if each.info.numbered)
        return ref in numbered_rasters(self.plan.steps, inputs)

    @property
    def _legends(self) -> dict[str, Legend]:
        return {name: each.legend for name, each in self.inputs.items()}

    def key(self, ref: Ref, *more: object) -> str:
        return digest(self.keys[ref.name], ref.port, more)

    def update_specs(self, program: Program) -> None:
        """Find the real sizes of a program's targets, once the values that they need are fitted."""
        refs = tuple(ref for ref in program.targets if ref not in self._specified)
        self._specified.update(refs)
        steps = upstream(self.plan.steps, refs, lambda ref: True)
        if fitted := {r for step in steps for r in step.values.values()} - self.plan.trained.keys():
            key = self.plan, refs, frozenset(self.keys[ref.name] for ref in fitted)
            if (changed := _specs.get(key)) is None:
                _specs.put(key, changed := specs_under(self.plan, self.values, steps, fitted), 1)
            self.specs = {**self.specs, **changed} if changed else self.specs

    def check_unchanged(self, *, thorough: bool = False) -> None:
        for each in self.inputs.values():
            each.check_unchanged(thorough=thorough)

    @property
    def _masking(self) -> list[AnyInput]:
        """Return the inputs whose missing pixels are also missing in the result."""
        graph = self.plan.graph
        return [self.inputs[name] for name in graph.inputs if name not in graph.measured_inputs]

    def valid(self, box: Box) -> np.ndarray:
        masks = [mask for each in self._masking if (mask := each.valid(box)) is not None]
        return reduce(np.logical_and, masks) if masks else np.ones(box.shape, bool)

    def is_empty(self, box: Box) -> bool:
        """Tell whether all of `box` is no data. Its first pixel is tried first, for speed."""
        if not any(each.info.maskable for each in self._masking):
            return False
        return not (self.valid(next(box.tiles(1))).any() or self.valid(box).any())

    def input(self, ref: Ref, box: Box) -> np.ndarray:
        """Return a window of one of the plan's input steps."""
        spec = self.specs[ref]
        if ref == VALID:
            return self.valid(box)
        if ref.name in self.supplied:
            return self.supplied[ref.name].read(box)
        if ref.name.endswith(AS_STORED):
            return self.inputs[ref.name.removesuffix(AS_STORED)].intensities(box)
        if image := self.inputs.get(ref.name):
            return image.labels(box, spec.dtype) if spec.labels else image.pixels(box)
        return np.zeros(box.shape, spec.dtype)  # Outside training, no pixel is in a group.

    def make_tile(
        self, stage: Stage, tile: Box, *, compute_all: bool = False
    ) -> tuple[Seconds, int]:
        """Compute and store one tile of one stage. Return the time, and the pixels of background.

        No data and plain background are not computed, unless `compute_all` is set. Outputs are
        filled in there. Other rasters are left for `read` to make if a neighbour's halo needs them.
        """
        seconds, wanted = Seconds(), stage.program.cells_of(tile, self.specs)
        skipped, no_window = 0, stage.has_no_window(tile, self.shape)
        if no_window or (not compute_all and self.is_empty(tile)):
            made = {r: self._blank(r, wanted[r]) for r in wanted if no_window or self._is_output(r)}
        elif stage.for_fits or not self.skippable or compute_all:
            made = self._evaluate(stage.program, wanted, seconds, f"the tile at {tile}")
        else:
            made, skipped = self._around_background(stage, tile, seconds)
        self.check_unchanged()
        for ref, each in made.items():
            self.store(ref).put(each.box, self.as_specified(ref, each))
        return seconds, skipped

    def compute(
        self, program: Program, box: Box, seconds: Seconds | None = None
    ) -> dict[Ref, Cells]:
        """Return the program's targets on any box of image pixels, without storing them."""
        rest, wanted = after_features(self.plan, program), program.cells_of(box, self.specs)
        place = f"the block at {box} of {self.main.info.name}"
        return self._evaluate(rest, wanted, Seconds() if seconds is None else seconds, place)

    def keep_features(self, program: Program, box: Box) -> None:
        """Compute and keep those rasters of a program that do not depend on the training labels."""
        rest = after_features(self.plan, program)
        windows = rest.windows(program.cells_of(box, self.specs), self.shape)
        self._features(rest, windows, Seconds(), f"the block at {box} of {self.main.info.name}")

    def read(self, ref: Ref, box: Box, seconds: Seconds | None = None) -> np.ndarray:
        """Return cells of a stored raster. A tile that is absent or damaged is made at once."""
        return self.store(ref).read(box, partial(self._make_missing, ref, seconds))

    def store(self, ref: Ref) -> TileStore:
        spec, use = self.specs[ref], self.plan.steps[ref.name].use
        place: Any = "disk"
        if ref in self.plan.features:
            side, place = FEATURE_SIDE, "features"
        else:
            side = self.plan.stages[ref].tile.side
            must_keep = self._is_output(ref) or (use and use.cache)
            if not must_keep and extent(self.shape).area <= TINY_PIXELS:
                place = "either"
        shape = (*spec.sizes, *extent(self.shape, *spec.cell).shape)
        key = self.key(ref, side, ref in self.skippable)
        side, has_z = cells(side, spec.stride), len(self.shape) == 3
        return TileStore(self.cache, key, shape, spec.dtype, side, place, has_z)

    def as_specified(self, ref: Ref, made: Cells) -> np.ndarray:
        """Return a node's result, or raise if its type or sizes are not the planned ones."""
        spec, data = self.specs[ref], made.data
        if (spec.sizes, spec.dtype) != (made.sizes, data.dtype):
            raise self.plan.graph.uses[self.plan.name_of(ref)].mistake(
                f"it returned {data.dtype} of sizes {made.sizes}, but {spec.dtype} of sizes "
                f"{spec.sizes} were planned. Pixels must not decide these."
            )
        return data

    def _evaluate(
        self, program: Program, wanted: Mapping[Ref, Box], seconds: Seconds, place: str
    ) -> dict[Ref, Cells]:
        """Run a program. Its missing stored tiles are made first, while little memory is in use."""
        stages, windows = self.plan.stages, program.windows(wanted, self.shape)
        for ref in (ref for ref in program.sources if ref in stages):
            store = self.store(ref)
            for chunk in store.chunks(windows[ref]):
                if not store.has(chunk):
                    self._make_missing(ref, seconds, chunk)
        features = self._features(program, windows, seconds, place) if self.plan.features else {}

        def fetch(ref: Ref, box: Box) -> Cells:
            if ref in features:
                data = features.pop(ref)
            else:
                data = self.read(ref, box, seconds) if ref in stages else self.input(ref, box)
            return Cells(self.specs[ref].like, data, box)

        return evaluate(program, wanted, self.shape, fetch, self.values, seconds, place)

    def _predict(self, ref: Ref, box: Box) -> np.ndarray:
        self.update_specs(program := self.plan.program_for([ref]))
        return self.compute(program, box)[ref].data

    def _around_background(
        self, stage: Stage, tile: Box, seconds: Seconds
    ) -> tuple[dict[Ref, Cells], int]:
        """Compute as little of a tile as the outputs need, and fill in their background.

        Also return how many of the outputs' pixels were not computed.
        """
        outputs = {ref for ref in self.plan.outputs.values() if ref in self.specs}
        program, image, found = stage.program, self.main.planes[0], {}
        for ref, reach in self.skippable.items():
            if own := background.background_of(
                self.key(ref), image, reach, partial(self._predict, ref)
            ):
                found[ref] = own
        skipped, boxes = {ref: each.skipped(image, tile) for ref, each in found.items()}, [tile]
        if found.keys() == outputs:
            margin = max(each.margin for each in found.values())
            boxes = background.boxes_to_compute(
                tile, np.all(list(skipped.values()), axis=0), margin
            )
        if outputs.isdisjoint(program.targets):  # An earlier stage is stored in whole tiles.
            found, boxes = {}, [tile] if boxes else []
        parts = [
            self._evaluate(
                program, program.cells_of(box, self.specs), seconds, f"the tile at {tile}"
            )
            for box in boxes
        ]
        made = dict(parts[0]) if parts else {}
        for ref in (ref for ref in found if skipped[ref].any()):
            own_parts = [(part[ref].box, self.as_specified(ref, part[ref])) for part in parts]
            plain = self._blank(ref, tile, found[ref].label)
            made[ref] = found[ref].filled(plain, skipped[ref], own_parts)
        return made, (tile.area - sum(box.area for box in boxes)) * bool(found)

    def _make_missing(self, ref: Ref, seconds: Seconds | None, chunk: Box) -> None:
        stage = self.plan.stages[ref]
        tile = chunk.refined(*self.specs[ref].cell).aligned(*stage.tile) & extent(self.shape)
        with _making.setdefault((self.keys[stage.program.targets[0].name], tile), threading.Lock()):
            if self.store(ref).get(chunk) is None:
                took, _ = self.make_tile(stage, tile, compute_all=not self._is_output(ref))
                if seconds is not None:
                    seconds.update(took)

    def _features(
        self, program: Program, windows: Mapping[Ref, Box], seconds: Seconds, place: str
    ) -> dict[Ref, np.ndarray]:
        """Return the features that a program reads. All their missing tiles are made together."""
        memory = self.cache.features
        assert memory
        stores = {ref: self.store(ref) for ref in program.sources if ref in self.plan.features}
        # The same windows are asked for after every stroke, so they are also kept whole.
        found = {ref: memory.get((store.key, windows[ref])) for ref, store in stores.items()}
        parts: dict[Ref, list[tuple[Box, np.ndarray]]] = {r: [] for r in found if found[r] is None}
        missing: dict[Ref, Box] = {}
        for ref in parts:
            for chunk in stores[ref].chunks(windows[ref]):
                if (data := stores[ref].get(chunk)) is not None:
                    parts[ref].append((chunk, data))
                else:
                    missing[ref] = missing.get(ref, chunk) | chunk
        if missing:
            making = Program.of(self.plan.steps, missing, self.plan.stages)
            made = self._evaluate(making, missing, seconds, place)
            self.check_unchanged()
            for ref, each in made.items():
                stores[ref].put(each.box, self.as_specified(ref, each))
                parts[ref].insert(0, (each.box, each.data))
        for ref in list(parts):
            found[ref] = data = stores[ref].joined(windows[ref], parts.pop(ref)).copy()
            memory.put((stores[ref].key, windows[ref]), data, data.nbytes)
        return found

    def _is_output(self, ref: Ref) -> bool:
        return self.plan.steps[ref.name].op == "mask"

    def _blank(self, ref: Ref, box: Box, value: np.generic | None = None) -> Cells:
        """Return cells that all hold one value, by default that of no data. They take no memory."""
        spec = self.specs[ref]
        value = blank(spec.dtype) if value is None else value
        return Cells(spec.like, np.broadcast_to(value, (*spec.sizes, *box.shape)), box)


@lru_cache(maxsize=32)
def after_features(plan: Plan, program: Program) -> Program:
    """Return what is left of a program once the plan's features are at hand."""
    if not plan.features:
        return program
    return Program.of(plan.steps, program.targets, [*program.sources, *plan.features])


def largest_of(jobs: Iterable[Job]) -> Job:
    """Return the job with most pixels, by which the tasks of all of them are sized."""
    return max(jobs, key=lambda job: job.main.info.box.area)


def with_shared_fits(
    jobs: Sequence[Job], fits: Collection[str], more: Mapping[str, Any]
) -> list[Job]:
    """Return copies of the jobs that share `fits`.

    The key of each fit depends on all the jobs, and on that fit's entry in `more`.
    """
    keys = {name: digest([job.keys[name] for job in jobs], more.get(name)) for name in fits}
    return [replace(job, shared={**job.shared, **keys}) for job in jobs]


def with_values(jobs: Iterable[Job], values: Values) -> list[Job]:
    """Return copies of the jobs with values that were learned elsewhere, keyed by their content."""
    keys = value_keys(values)
    return [replace(j, shared={**j.shared, **keys}, values={**j.values, **values}) for j in jobs]
