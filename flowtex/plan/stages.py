"""Cutting the steps into stages, by comparing the cost of storing and of recomputing."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowtex.contract.window import BLOCK, CUBE, Box, Size, cells
from flowtex.graph.graph import Ref
from flowtex.plan import cost
from flowtex.plan.cuts import Link, minimum_cut
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.steps import Program, Shape, Spec, Steps, dependencies

SMALL_PIXELS = 4 * BLOCK**2
"""An image up to this size is sampled all over."""
MOST_STORED_BYTES = 16
MOST_STORED_BYTES_IF_SMALL = 128
"""A raster with more bytes for each pixel is stored only if the graph says `cache: true`."""
WORTH_A_STAGE = 0.9
"""A stage is added only if it cuts the estimated time to this share, since disks vary a lot."""

TILES = {512: 1.0, 1024: 1.12, 2048: 1.5}
"""The tile sides to choose from, each with its slowdown from missing the CPU's cache."""
TILE_BYTES = 450e6
FIT_TILE_BYTES = 300e6
TILE_VOXELS = 2**23
"""The most voxels in a tile, so that even a cheap program has a task for every worker."""


@dataclass(frozen=True)
class Layout:
    """The facts about the images' size and the run's options on which the stages depend."""

    tile: int | None = None
    small: bool = False
    stretch: int = 1
    """The factor by which tiles are enlarged if the image is a strip thinner than a tile."""
    one_tile: bool = False
    """Whether the image fits in the smallest tile, so that no halo is computed twice."""
    volume: Shape | None = None
    """The shape of the largest image, if the images are volumes."""
    early: bool = False
    """Whether each fit is made as early as it can be, and not put off to share a sample."""
    keeps_features: bool = False
    """Whether the rasters that no label changes are kept in memory, as a preview needs."""
    skips_background: bool = False
    """Whether a model's labels are filled in, and not computed, on a plain background."""

    @classmethod
    def of(cls, shapes: Sequence[Shape], tile: int | None = None) -> "Layout":
        areas = list(map(math.prod, shapes))
        small = max(areas) <= SMALL_PIXELS and sum(areas) <= 4 * SMALL_PIXELS
        if len(shapes[0]) == 3:
            return cls(tile, small, volume=max(shapes, key=math.prod))
        room = BLOCK // (max(map(min, shapes)) + 64) if max(map(max, shapes)) > 2 * BLOCK else 1
        one_tile = max(map(max, shapes)) <= (tile or min(TILES))
        return cls(tile, small, 2 ** max(room.bit_length() - 1, 0), one_tile)


@dataclass(frozen=True, eq=False)
class Stage:
    """A program that is run tile by tile, and whose targets are stored."""

    program: Program
    tile: Size
    for_fits: bool = False
    """Whether a fit reads it. Fits ignore `--tile`, so such a stage does too."""

    def has_no_window(self, tile: Box, shape: Shape) -> bool:
        """Tell whether it makes fixed windows, and the tile lies past the start of the last."""
        last = self.program.steps[-1]
        indices = tile.coarsened(*last.cell)
        return last.makes_windows and not any(last.lattice_on(shape).among(indices))


Work = Stage | Sampling | Fit


def with_stages(
    steps: Steps,
    specs: Mapping[Ref, Spec],
    fits: Sequence[Sampling | Fit],
    outputs: Sequence[Ref],
    layout: Layout,
) -> tuple[Work, ...]:
    """Return the fits and then the outputs, each after the stages that it reads."""
    images = (specs[step.outputs[0]] for step in steps.values() if step.op == "input")
    builder = _StageBuilder(steps, specs, layout, sum(each.pixel_bytes for each in images))
    builder.unfitted = {ref for fit in fits if isinstance(fit, Fit) for ref in fit.step.outputs}
    needed = dependencies(steps, [*outputs, *builder.unfitted])
    builder.read = {ref for name in needed for ref in steps[name].inputs.values()}
    reading = [each for each in fits if isinstance(each, Sampling) or each.step.op == "reduce"]
    for each in fits:
        if each in reading:
            each = builder.add_stages_for(each, reading[reading.index(each) + 1 :], outputs)
        builder.order.append(each)
        if isinstance(each, Fit):
            builder.unfitted -= set(each.step.outputs)
    if outputs and not layout.keeps_features:  # A preview computes crops, and stores none.
        builder.add_stages_before(outputs, (), by_cost=True, for_fits=False)
        builder.add_stage(outputs, for_fits=False)
    return tuple(builder.order)


@dataclass
class _StageBuilder:
    steps: Steps
    specs: Mapping[Ref, Spec]
    layout: Layout
    image_bytes: float
    """The bytes that the inputs take for each pixel."""
    order: list[Work] = field(default_factory=list)
    stored: set[Ref] = field(default_factory=set)
    unfitted: set[Ref] = field(default_factory=set)
    """The values that are yet to be fitted."""
    read: set[Ref] = field(default_factory=set)
    """The rasters that any pass reads."""

    def add_stages_for(
        self, fit: Sampling | Fit, later: Sequence[Sampling | Fit], outputs: Sequence[Ref]
    ) -> Sampling | Fit:
        """Add the stages that a fit reads, and return the fit with a program that reads them."""
        own, stored = fit.program.targets, self.stored
        # Only a pass that sees all of the image can store a raster for the others.
        sees_all = self.layout.small or (isinstance(fit, Fit) and fit.step.fit == "image")
        wanted = [*(ref for each in later for ref in each.program.targets), *outputs]
        self.add_stages_before(own, wanted if sees_all else (), by_cost=sees_all, for_fits=True)
        by_plane = self.layout.volume and isinstance(fit, Fit) and fit.step.by_plane
        if by_plane and (program := Program.of(self.steps, own, stored)).reaches_in_z:
            # Each plane that the reduce is given would compute its neighbours again.
            self.add_stage([ref for ref in own if ref not in program.sources], for_fits=True)
        if sees_all:
            kept = self._worth_sharing(own, wanted)
            self.add_stages_before(kept, [*own, *wanted], by_cost=True, for_fits=True)
            self.add_stage([ref for ref in kept if ref not in stored], for_fits=True)
        return replace(fit, program=Program.of(self.steps, own, stored))

    def add_stages_before(
        self, targets: Sequence[Ref], later: Sequence[Ref], *, by_cost: bool, for_fits: bool
    ) -> None:
        """Add the stages on the way to `targets` that are required, or that save time."""
        refused: set[Ref] = set()
        while True:
            targets = [ref for ref in targets if ref not in self.stored]
            program = Program.of(self.steps, targets, self.stored)
            required = self._required_cuts(program)
            optional = self._bottlenecks(program) - refused if by_cost else set()
            first = self._earliest(program, required | optional)
            # Required cuts come first, or an optional one would be stored with them unexamined.
            if not (first := [ref for ref in first if ref in required] or first):
                return
            if windows := [s for s in (self.steps[ref.name] for ref in first) if s.makes_windows]:
                made = [ref for ref in windows[0].outputs if ref in self.read]
                self.add_stage(made, for_fits=for_fits)
                continue
            kept = [*first, *self._worth_sharing(first, [*targets, *later], first)]
            rest = [ref for ref in targets if ref not in kept]
            halves = (kept, self.stored), (rest, {*self.stored, *kept})
            apart = sum(self._work(Program.of(self.steps, *half)) for half in halves)
            if first[0] in required or apart < WORTH_A_STAGE * self._work(program):
                self.add_stage(kept, for_fits=for_fits)
            else:
                refused.update(first)

    def add_stage(self, targets: Sequence[Ref], *, for_fits: bool) -> None:
        if not targets:
            return
        program = Program.of(self.steps, targets, self.stored)
        limit, layout = FIT_TILE_BYTES if for_fits else TILE_BYTES, self.layout
        side, depth = default_tile(program, self.specs, limit, layout.volume)
        side *= layout.stretch if side >= min(TILES) else 1
        # A task gets only a few windows, whatever `--tile` is.
        if (last := program.steps[-1]).makes_windows:
            most = Size(min(TILES), 1) if last.by_plane else Size(CUBE, CUBE)
            side, depth = (max(a // b, 1) * b for a, b in zip(most, last.cell, strict=True))
        elif layout.tile and not for_fits:
            side, depth = layout.tile, min(layout.tile, depth)
        across, deep = map(math.lcm, *(self.specs[ref].cell for ref in targets), (1, 1))
        tile = Size(cells(side, across) * across, cells(depth, deep) * deep)
        self.order.append(Stage(program, tile, for_fits))
        self.stored.update(targets)

    def _work(self, program: Program) -> float:
        """Return the time for one pixel, on a usual tile or the largest that fits."""
        if volume := self.layout.volume:
            size = default_tile(program, self.specs, TILE_BYTES, volume)
        else:
            size = cost.size_within(TILE_BYTES, program, self.specs, Size(BLOCK))
        return cost.pixel_work(program, self.specs, size, volume or cost.HUGE_IMAGE)

    def _required_cuts(self, program: Program) -> set[Ref]:
        """Return the rasters that must be stored.

        Those have `cache: true`, or else neighbouring tiles would repeat much of their work: the
        results of fixed windows, and of blockwise steps that a later halo reaches into.
        """
        required, widened = set[Ref](), set[Ref]()
        read = {*program.targets, *(ref for step in program.steps for ref in step.inputs.values())}
        for step in reversed(program.steps):
            wide = widened.intersection(step.outputs)
            grows = step.halo or step.along_z.halo or step.coarser or step.lattice
            widened.update(step.inputs.values() if grows or wide else ())
            if step.use and step.op in ("map", "blend", "resample"):
                repeats = step.makes_windows or (step.blockwise and wide)
                automatic = step.use.cache is None and repeats
                required |= (
                    read.intersection(step.outputs) if step.use.cache or automatic else set()
                )
        return required

    def _bottlenecks(self, program: Program) -> set[Ref]:
        """Return the results of nodes that take at most half the bytes of their inputs.

        Storing one, like class scores made from many features, makes later halos cheap. Only fitted
        nodes count, unless the program is so wide that its tiles must be small.
        """
        crowded = cost.peak_bytes(program, self.specs, Size(min(TILES))) > TILE_BYTES
        read = {ref for step in program.steps if step.node for ref in step.inputs.values()}
        return {
            ref
            for step in program.steps
            if crowded or (step.values and not self.layout.one_tile)
            for ref in read.intersection(step.outputs)
            if self._may_store(ref, MOST_STORED_BYTES)
            and 2 * self.specs[ref].pixel_bytes
            <= sum(self.specs[each].pixel_bytes for each in step.inputs.values())
        }

    def _earliest(self, program: Program, cuts: Collection[Ref]) -> list[Ref]:
        """Return those of the `cuts` that do not depend on any of the others."""
        first, below = [], set[Ref]()
        for step in program.steps:
            if below.intersection(step.inputs.values()):
                below.update(step.outputs)
            elif own := [ref for ref in program.makes[step] if ref in cuts]:
                first += own
                below.update(own)
        return first

    def _may_store(self, ref: Ref, most_bytes: float) -> bool:
        """Tell whether a raster is within `most_bytes` a pixel, or half as large as the image."""
        use, most_bytes = self.steps[ref.name].use, max(most_bytes, self.image_bytes / 2)
        return self.specs[ref].pixel_bytes <= most_bytes and not (use and use.cache is False)

    def _worth_sharing(
        self, now: Sequence[Ref], later: Sequence[Ref], kept: Collection[Ref] = ()
    ) -> list[Ref]:
        """Choose rasters to store, so that the targets `later` repeat little of the work for `now`.

        `kept` are stored in any case. The choice is a minimum cut, in which a step that both need
        costs its time, and a raster costs the time to store it.
        """
        once, stored = set(Program.of(self.steps, now, self.stored).steps), {*self.stored, *kept}
        twice = once.intersection(Program.of(self.steps, later, stored).steps)
        if not twice:
            return []
        program = Program.of(self.steps, [*now, *later], stored)
        links: list[Link] = [(ref, "later", math.inf) for ref in program.targets]
        waiting = {*self.unfitted, *kept}
        most_bytes = MOST_STORED_BYTES_IF_SMALL if self.layout.small else MOST_STORED_BYTES
        for step in program.steps:
            links += [(ref, step, math.inf) for ref in step.inputs.values()]
            work = cost.work(step, self.specs)
            if step.op == "mask" or step.makes_windows or waiting.intersection(step.needs):
                waiting.update(step.outputs)
                links.append((step, "later", math.inf))
                continue
            # Other things being equal, a step stays where it is needed.
            links.append(("now", step, work) if step in twice else (step, "later", work / 100))
            for ref in program.makes[step]:
                storable = self._may_store(ref, most_bytes)
                links.append(
                    (step, ref, cost.storage_cost(self.specs[ref]) if storable else math.inf)
                )
        early = minimum_cut(links, "now", "later")
        made = (ref for step in program.steps if step in early for ref in program.makes[step])
        return [ref for ref in made if ref not in early]


def default_tile(
    program: Program, specs: Mapping[Ref, Spec], limit: float, volume: Shape | None = None
) -> Size:
    """Return the tile size that is quickest among those that take at most `limit` bytes."""
    if blockwise := [step for step in program.steps if step.blockwise]:
        return Size(CUBE, CUBE) if not all(step.by_plane for step in blockwise) else Size(BLOCK)
    if volume:
        side = min(2 ** (max(volume[1:]) - 1).bit_length(), BLOCK)
        # Without a halo in z, planes share a tile only where one alone would be a small task.
        depth = CUBE if program.reaches_in_z else max(min(TILES) ** 2 // side**2, 1)
        size = Size(side, min(depth, volume[0]))
        while size.side**2 * size.depth > TILE_VOXELS:
            size = cost.halve_tile(program, specs, size, volume)
        return cost.size_within(limit, program, specs, size, volume)
    fitting = [Size(side) for side in TILES if cost.peak_bytes(program, specs, Size(side)) <= limit]
    times = {size: TILES[size.side] * cost.pixel_work(program, specs, size) for size in fitting}
    if times:
        return min(times, key=times.__getitem__)
    return cost.size_within(limit, program, specs, Size(min(TILES)))
