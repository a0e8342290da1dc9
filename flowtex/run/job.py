"""A plan bound to one image: its cache keys, and the work of a single task."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr

from flowtex.contract.fingerprint import digest, package_digest
from flowtex.contract.window import Box
from flowtex.graph.archive import pack
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.plan.execute import Rasters, Seconds, blank, evaluate
from flowtex.plan.passes import Wave
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Stage
from flowtex.plan.steps import VALID, Program, Shape, Spec, extent
from flowtex.run.cache import Cache
from flowtex.run.inputs import Input
from flowtex.run.store import Store, chunks_in

_making: WeakValueDictionary[tuple[str, Box], threading.Lock] = WeakValueDictionary()
"""So that threads which miss the same tile make it once."""


@cache
def engine_digest() -> str:
    return package_digest("flowtex")


def frozen_keys(frozen: Mapping[Ref, xr.Dataset]) -> dict[str, str]:
    """A trained value's key follows its content, not the images that it was trained on."""
    return {ref.name: digest(pack({}, [value]).hex()) for ref, value in frozen.items()}


@dataclass(eq=False)
class Job:
    plan: Plan
    inputs: Mapping[str, Input]
    cache: Cache
    trained: Mapping[str, str]
    """The keys of the trained values, by step."""
    values: dict[Ref, xr.Dataset]
    """Those known so far."""
    labels: Input | None = None
    specs: dict[Ref, Spec] = field(default_factory=dict)
    """Of the stored rasters, once the values that may size them are known."""
    _stores: dict[Ref, Store] = field(default_factory=dict, init=False)

    @property
    def main(self) -> Input:
        return self.inputs[self.plan.graph.inputs[0]]

    @property
    def shape(self) -> Shape:
        return self.main.info.box.shape

    def __post_init__(self) -> None:
        self.keys = self._keys()

    def _keys(self) -> dict[str, str]:
        """By step: a digest of everything that its results depend on."""
        code = {node: node.fingerprint for node in self.plan.nodes}
        keys = {name: digest(engine_digest(), each.key) for name, each in self.inputs.items()}
        mask = keys[VALID.name] = digest(sorted(keys.items()))
        keys[TRAINING_LABELS.name] = digest(self.labels and self.labels.key)
        keys |= self.trained
        for name, step in self.plan.steps.items():
            if name not in keys:
                own = self.plan.digests[name], step.node and code[step.node]
                read = {**step.inputs, **step.values}
                above = [(port, keys[ref.name], ref.port) for port, ref in read.items()]
                keys[name] = digest(own, above, step.op == "learner" and mask)
        return keys

    def key(self, ref: Ref) -> str:
        stage = self.plan.stage_of.get(ref)
        return digest(self.keys[ref.name], ref.port, stage and stage.tile)

    def table_key(self, wave: Wave, *more: object) -> str:
        columns = [(self.keys[ref.name], ref.port) for ref in wave.program.targets]
        return digest(columns, self.keys[VALID.name], wave.count, self.plan.graph.seed, more)

    def stored_chunks(self, ref: Ref, region: Box) -> int:
        """How many tiles that touch `region` are in the cache."""
        tiles = region.coarsened(self.plan.stage_of[ref].tile)
        rows, columns = range(tiles.top, tiles.bottom), range(tiles.left, tiles.right)
        return sum(y in rows and x in columns for y, x in chunks_in(self.cache, self.key(ref)))

    def store(self, ref: Ref) -> Store:
        if ref not in self._stores:
            spec = self.specs[ref]
            shape = (*spec.sizes, *extent(self.shape, spec.step).shape)
            side = self.plan.stage_of[ref].tile // spec.step
            self._stores[ref] = Store(self.cache, self.key(ref), shape, spec.dtype, side)
        return self._stores[ref]

    def has_tile(self, stage: Stage, tile: Box) -> bool:
        return all(self.store(r).has(box) for r, box in stage.wanted(tile, self.specs).items())

    def valid(self, box: Box) -> np.ndarray:
        masks = [mask for each in self.inputs.values() if (mask := each.valid(box)) is not None]
        return reduce(np.logical_and, masks) if masks else np.ones(box.shape, bool)

    def is_empty(self, box: Box) -> bool:
        """Whether all of `box` is no data. Mostly its first pixel settles that."""
        if not any(each.info.maskable for each in self.inputs.values()):
            return False
        corner = Box(box.top, box.left, box.top + 1, box.left + 1)
        return not (self.valid(corner).any() or self.valid(box).any())

    def compute(
        self, program: Program, wanted: Mapping[Ref, Box], seconds: Seconds, place: str
    ) -> Rasters:
        def fetch(ref: Ref, box: Box) -> xr.DataArray:
            if ref.name in self.inputs:
                return self.plan.specs[ref].wrap(self.inputs[ref.name].pixels(box))
            if ref == VALID:
                return self.plan.specs[ref].wrap(self.valid(box))
            if ref == TRAINING_LABELS:
                assert self.labels
                return self.plan.specs[ref].wrap(self.labels.read(box).pixels[0].astype(np.uint16))
            return self.specs[ref].wrap(self.read(ref, box))

        return evaluate(program, wanted, self.shape, fetch, self.values, seconds, place)

    def make_tile(self, stage: Stage, tile: Box, *, even_empty: bool = False) -> Seconds:
        """Compute and store one tile of one stage.

        A tile of no data is not computed: outputs are blank there, and other rasters are left
        for `read` to make, should a neighbour's halo reach in.
        """
        seconds, wanted = Seconds(), stage.wanted(tile, self.specs)
        if not even_empty and self.is_empty(tile):
            for ref in wanted.keys() & self.plan.outputs.values():
                spec = self.specs[ref]
                nothing = np.full((*spec.sizes, *wanted[ref].shape), blank(spec.dtype))
                self.store(ref).save(wanted[ref], nothing)
            return seconds
        place = f"the tile at {tile}"
        for ref, raster in self.compute(stage.program, wanted, seconds, place).items():
            if (spec := self.specs[ref]).sizes != raster.shape[:-2] or spec.dtype != raster.dtype:
                raise self.plan.graph.uses[self.plan.name_of(ref)].mistake(
                    f"on {place} it returned {raster.dtype} of sizes {raster.shape[:-2]}, but on a "
                    f"dummy image {spec.dtype} of sizes {spec.sizes}. Pixels must not decide these."
                )
            self.store(ref).save(wanted[ref], raster.data)
        return seconds

    def read(self, ref: Ref, box: Box) -> np.ndarray:
        """Cells of a stored raster. A chunk that is absent or damaged is made here and now."""
        return self.store(ref).read(box, partial(self._make_missing, ref))

    def _make_missing(self, ref: Ref, chunk: Box) -> None:
        stage = self.plan.stage_of[ref]
        tile = chunk.refined(self.specs[ref].step) & extent(self.shape, 1)
        with _making.setdefault((self.key(stage.program.targets[0]), tile), threading.Lock()):
            if not self.store(ref).has(chunk):
                self.make_tile(stage, tile, even_empty=ref not in self.plan.outputs.values())
