"""Cutting the steps into stages, by what it costs to keep a raster or to compute it again."""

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
WIDEST = 16
WIDEST_IF_SMALL = 128
"""The most bytes a pixel of a raster that is stored unasked."""
WORTH_A_STAGE = 0.9
"""An unasked stage must cut the estimated work to this share, as disks vary more than CPUs."""

TILES = {512: 1.0, 1024: 1.12, 2048: 1.5}
"""The sides to choose from, and how much slower each works for fitting the CPU's cache worse."""
TILE_BYTES = 450e6
FIT_TILE_BYTES = 300e6
TILE_VOXELS = 2**23
"""The most in a volume's tile, so that even a cheap program gives every worker something to do."""


@dataclass(frozen=True)
class Layout:
    """All that stages take from the size of the images, and from the run's options."""

    tile: int | None = None
    small: bool = False
    stretch: int = 1
    """How many times longer tiles are made, on a strip that is thinner than one."""
    one_tile: bool = False
    """Whether the least tile holds the image, so that halos repeat nothing."""
    volume: Shape | None = None
    """The shape of the largest image, if the images are volumes."""
    early: bool = False
    """Whether fits are made as early as they can be. Where features are kept, tables are cheap."""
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
    cutter = _Cutter(steps, specs, layout)
    cutter.unknown = {ref for fit in fits if isinstance(fit, Fit) for ref in fit.step.outputs}
    needed = dependencies(steps, [*outputs, *cutter.unknown])
    cutter.read = {ref for name in needed for ref in steps[name].inputs.values()}
    reading = [each for each in fits if isinstance(each, Sampling) or each.step.op == "reduce"]
    for each in fits:
        if each in reading:
            each = cutter.feed(each, reading[reading.index(each) + 1 :], outputs)
        cutter.order.append(each)
        if isinstance(each, Fit):
            cutter.unknown -= set(each.step.outputs)
    if outputs and not layout.keeps_features:  # A preview computes crops, and stores none.
        cutter.cut_above(outputs, (), by_cost=True, for_fits=False)
        cutter.add_stage(outputs, for_fits=False)
    return tuple(cutter.order)


@dataclass
class _Cutter:
    steps: Steps
    specs: Mapping[Ref, Spec]
    layout: Layout
    order: list[Work] = field(default_factory=list)
    stored: set[Ref] = field(default_factory=set)
    unknown: set[Ref] = field(default_factory=set)
    """The values that are yet to be fitted."""
    read: set[Ref] = field(default_factory=set)
    """The rasters that any pass reads."""

    def feed(
        self, fit: Sampling | Fit, later: Sequence[Sampling | Fit], outputs: Sequence[Ref]
    ) -> Sampling | Fit:
        """Add the stages that a fit reads, and give it the program that reads them."""
        own, stored = fit.program.targets, self.stored
        # Only a pass that sees all of the image can store a raster for the others.
        sees_all = self.layout.small or (isinstance(fit, Fit) and fit.step.fit == "image")
        wanted = [*(ref for each in later for ref in each.program.targets), *outputs]
        self.cut_above(own, wanted if sees_all else (), by_cost=sees_all, for_fits=True)
        by_plane = self.layout.volume and isinstance(fit, Fit) and fit.step.by_plane
        if by_plane and Program.of(self.steps, own, stored).reaches_in_z:
            # Each plane that the reduce is given would compute its neighbours again.
            self.add_stage(
                [ref for ref in own if ref not in {*stored, *self._images}], for_fits=True
            )
        if sees_all:
            kept = self._shared(own, wanted, stored, self._widest)
            self.cut_above(kept, [*own, *wanted], by_cost=True, for_fits=True)
            self.add_stage([ref for ref in kept if ref not in stored], for_fits=True)
        return replace(fit, program=Program.of(self.steps, own, stored))

    def cut_above(
        self, targets: Sequence[Ref], later: Sequence[Ref], *, by_cost: bool, for_fits: bool
    ) -> None:
        """Add the stages that the graph asks for on the way to `targets`, and those that pay."""
        refused: set[Ref] = set()
        while True:
            targets = [ref for ref in targets if ref not in self.stored]
            program = Program.of(self.steps, targets, self.stored)
            asked = self._asked(program)
            # What is asked for comes first, lest a narrow raster be stored with it unjudged.
            narrow = set() if self.layout.one_tile or asked else self._narrow(program)
            widest = self._widest
            if cost.peak_bytes(program, self.specs, Size(min(TILES))) > TILE_BYTES:
                # Many bands: tiles must be small, so nothing pays like ending the halos early.
                widest = max(widest, sum(self.specs[r].pixel_bytes for r in self._images) / 2)
                narrow |= self._after_wide(program, widest)
            if not (
                first := self._first(program, asked | (narrow - refused if by_cost else set()))
            ):
                return
            if windows := [s for s in (self.steps[ref.name] for ref in first) if s.makes_windows]:
                made = [ref for ref in windows[0].outputs if ref in self.read]
                self.add_stage(made, for_fits=for_fits)
                continue
            kept = [*first, *self._shared(first, [*targets, *later], self.stored, widest, first)]
            rest = [ref for ref in targets if ref not in kept]
            halves = (kept, self.stored), (rest, {*self.stored, *kept})
            apart = sum(self._work(Program.of(self.steps, *half)) for half in halves)
            if asked.intersection(first) or apart < WORTH_A_STAGE * self._work(program):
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
        if (last := program.steps[-1]).makes_windows:  # Few to a task, and whatever `--tile` is.
            most = Size(min(TILES), 1) if last.by_plane else Size(CUBE, CUBE)
            side, depth = (max(a // b, 1) * b for a, b in zip(most, last.cell, strict=True))
        elif layout.tile and not for_fits:
            side, depth = layout.tile, min(layout.tile, depth)
        across, deep = map(math.lcm, *(self.specs[ref].cell for ref in targets), (1, 1))
        tile = Size(cells(side, across) * across, cells(depth, deep) * deep)
        self.order.append(Stage(program, tile, for_fits))
        self.stored.update(targets)

    @property
    def _widest(self) -> float:
        return WIDEST_IF_SMALL if self.layout.small else WIDEST

    def _work(self, program: Program) -> float:
        """Return the time for one pixel, on a usual tile or the largest that fits."""
        if volume := self.layout.volume:
            size = default_tile(program, self.specs, TILE_BYTES, volume)
        else:
            size = cost.size_within(TILE_BYTES, program, self.specs, Size(BLOCK))
        return cost.pixel_work(program, self.specs, size, volume or cost.ENDLESS)

    @property
    def _images(self) -> list[Ref]:
        return [step.outputs[0] for step in self.steps.values() if step.op == "input"]

    def _after_wide(self, program: Program, widest: float) -> set[Ref]:
        """Return the rasters that can be stored, and are made from one that is too wide."""
        read = {ref for step in program.steps for ref in step.inputs.values()}
        return {
            ref
            for step in program.steps
            for ref in read.intersection(program.makes[step])
            if self._may_store(ref, widest)
            and any(self.specs[each].pixel_bytes > widest for each in step.inputs.values())
        }

    def _asked(self, program: Program) -> set[Ref]:
        """Find `cache: true`, and the steps that neighbouring tiles would run again.

        Those are the ones that make fixed windows, and blockwise ones under a halo.
        """
        asked, widened = set[Ref](), set[Ref]()
        read = {*program.targets, *(ref for step in program.steps for ref in step.inputs.values())}
        for step in reversed(program.steps):
            wide = widened.intersection(step.outputs)
            grows = step.halo or step.along_z.halo or step.coarser or step.lattice
            widened.update(step.inputs.values() if grows or wide else ())
            if step.use and step.op in ("map", "blend", "resample"):
                repeats = step.makes_windows or (step.blockwise and wide)
                automatic = step.use.cache is None and repeats
                asked |= read.intersection(step.outputs) if step.use.cache or automatic else set()
        return asked

    def _narrow(self, program: Program) -> set[Ref]:
        """Return what a learned map makes of a wider stack: past it, halos are cheap."""
        read = {ref for step in program.steps if step.node for ref in step.inputs.values()}
        return {
            ref
            for step in program.steps
            for ref in read.intersection(step.outputs if step.values else ())
            if self._may_store(ref, WIDEST)
            and 2 * self.specs[ref].pixel_bytes
            <= sum(self.specs[each].pixel_bytes for each in step.inputs.values())
        }

    def _first(self, program: Program, cuts: Collection[Ref]) -> list[Ref]:
        """Return those of the `cuts` that have none of the others above them."""
        first, below = [], set[Ref]()
        for step in program.steps:
            if below.intersection(step.inputs.values()):
                below.update(step.outputs)
            elif own := [ref for ref in program.makes[step] if ref in cuts]:
                first += own
                below.update(own)
        return first

    def _may_store(self, ref: Ref, widest: float) -> bool:
        use = self.steps[ref.name].use
        return self.specs[ref].pixel_bytes <= widest and not (use and use.cache is False)

    def _shared(
        self,
        now: Sequence[Ref],
        later: Sequence[Ref],
        stored: Collection[Ref],
        widest: float,
        kept: Collection[Ref] = (),
    ) -> list[Ref]:
        """Choose what to store, besides what is `kept`, so that `later` repeats little of `now`.

        This is a minimum cut, between the steps that both need and the rasters that are wanted.
        """
        once = set(Program.of(self.steps, now, stored).steps)
        twice = once.intersection(Program.of(self.steps, later, {*stored, *kept}).steps)
        if not twice:
            return []
        program = Program.of(self.steps, [*now, *later], {*stored, *kept})
        links: list[Link] = [(ref, "later", math.inf) for ref in program.targets]
        waiting = {*self.unknown, *kept}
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
                storable = self._may_store(ref, widest)
                links.append(
                    (step, ref, cost.storage_cost(self.specs[ref]) if storable else math.inf)
                )
        early = minimum_cut(links, "now", "later")
        made = (ref for step in program.steps if step in early for ref in program.makes[step])
        return [ref for ref in made if ref not in early]


def default_tile(
    program: Program, specs: Mapping[Ref, Spec], limit: float, volume: Shape | None = None
) -> Size:
    """Return the quickest tile, short of one that takes over `limit` bytes."""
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
