"""A pass is one piece of a plan's work on some images. This module works out its size."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flowtex.compute.block_statistics import SIDE
from flowtex.contract.window import Box, Size
from flowtex.plan import cost
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.stages import FIT_TILE_BYTES, Stage
from flowtex.plan.steps import AS_STORED, Program, Shape, Step, extent
from flowtex.run.job import Job, largest_of
from flowtex.store import holes

LABEL_COMPRESSION = 4
JobBoxes = Sequence[tuple[int, Box]]
"""Boxes of image pixels, each with the number of its job."""


@dataclass(frozen=True)
class Pass:
    title: str
    work: Stage | Sampling | tuple[Fit, ...] | Callable[[], None] | None
    """The work to do. A tuple of fits is made in parallel, and None is only shown in a forecast."""
    tasks: int
    peak: int
    """The bytes that one task takes."""
    cached: int = 0
    """The number of tasks whose results are in the cache already."""
    held: int = 0
    """The bytes that the pass holds apart from its tasks, as for a table of samples."""
    size: Size | None = None
    """The size of a task's window, if it runs a program."""
    program: Program | None = None
    tiles: JobBoxes = ()
    """The tiles that a stage has yet to make."""
    disk: int = 0
    """The bytes that it will add to the cache."""
    way_out: str = ""
    """What to advise the user if the pass does not fit in memory."""

    @property
    def step(self) -> Step | None:
        """The first of the steps that it fits or samples for, if any."""
        work = self.work[0] if isinstance(self.work, tuple) else self.work
        return work.step if isinstance(work, Fit | Sampling) else None


def copy_passes(jobs: Iterable[Job]) -> list[Pass]:
    """Return the pass that decodes into the cache whatever cannot be read by window, if any."""
    found = [
        (plane, job.region.plane.area / plane.info.box.area if plane.slab else 1)
        for job in jobs
        for each in job.inputs.values()
        for plane in each.planes
        if plane.copies
    ]
    if not found:
        return []
    todo, peaks, disk = [each for each in found if not each[0].is_copied()], {}, 0
    for plane, share in todo or found:
        info = plane.info
        row = info.width * (len(info.channels) * info.dtype.itemsize + info.maskable)
        peaks[info.name] = info.chunk_bytes + 3 * row * min(plane.copies[0].side, info.height)
        disk += int(share * row * info.height) if todo else 0
    name = max(peaks, key=peaks.__getitem__)

    def copy() -> None:
        for plane, _ in todo:
            if not plane.slab:  # A slab is copied by the tasks, and only where they read it.
                plane.copy()

    way_out = "Its format cannot be read by window: convert it to a tiled TIFF"
    title = f"decoding {Path(name).name}"
    return [Pass(title, copy, 1, peaks[name], cached=not todo, disk=disk, way_out=way_out)]


def stage_pass(jobs: Sequence[Job], stage: Stage, regions: Sequence[Box | None]) -> Pass:
    """Return the pass that makes a region of a stage for each job, less what is stored already."""
    plan, targets = jobs[0].plan, stage.program.targets
    outputs = [name for name, ref in plan.outputs.items() if ref in targets]
    title = f"computing {', '.join(outputs)}" if outputs else "filtering the image"
    way_out = "" if stage.for_fits else "Lower --tile"
    if (last := stage.program.steps[-1]).makes_windows:
        title, way_out = f"running {last.slot.node} on its windows", "Set a smaller `window` for it"
    count, todo = 0, list[tuple[int, Box]]()
    for number, (job, region) in enumerate(zip(jobs, regions, strict=True)):
        if region:
            tiles = list((region.aligned(*stage.tile) & extent(job.shape)).tiles(*stage.tile))
            lacking = set()
            for ref in targets:
                cells = {tile.coarsened(*plan.specs[ref].cell): tile for tile in tiles}
                lacking |= {cells[box] for box in job.store(ref).lacking(cells)}
            count += len(tiles)
            todo += [(number, tile) for tile in tiles if tile in lacking]
    specs = [plan.specs[ref] for ref in targets]
    per_pixel = sum(spec.pixel_bytes / (LABEL_COMPRESSION if spec.labels else 1) for spec in specs)
    return Pass(
        title,
        stage,
        count,
        task_bytes(largest_of(jobs), stage.program, stage.tile) if count else 0,
        count - len(todo),
        size=stage.tile,
        program=stage.program,
        tiles=todo,
        disk=int(per_pixel * sum(tile.area for _, tile in todo)),
        way_out=way_out,
    )


def table_bytes(job: Job, work: Sampling) -> int:
    """Return the size of a table's columns, and of the pieces that wait to be put into them."""
    return 2 * work.rows * sum(job.specs[ref].cell_bytes for ref in work.program.targets)


def size_of(windows: JobBoxes) -> Size:
    """Return the size of a tile that would hold any of the windows."""
    sizes = [(max(box.plane.shape), len(box.planes)) for _, box in windows]
    return Size(*map(max, (1, 1), *sizes)) if sizes else Size()


def piece_size(job: Job, program: Program, size: Size) -> Size:
    """Return the size to which windows are cut for computing. It does not depend on `--memory`."""
    if _peak(job, program, size) <= FIT_TILE_BYTES:
        return size
    return cost.size_within(FIT_TILE_BYTES, program, job.specs, size, job.shape)


def task_bytes(job: Job, program: Program, size: Size, *, making: bool = False) -> int:
    """Return the peak of a task that runs `program` on a window of this size.

    With `making`, the task may first have to make the stored tiles that it reads.
    """
    specs, whole = job.specs, extent(job.shape).plane
    boxes, reading = cost.tile_windows(program, specs, size, job.shape), 0
    for ref in program.sources:
        if image := job.inputs.get(ref.name.removesuffix(AS_STORED)):
            info, box, bands = image.info, boxes[ref], len(image.info.channels)
            wider = (box.plane.grown(holes.MARGIN) & whole).area * (bands * 12 + 12)
            reading += info.maskable * wider + info.windowed * info.chunk_bytes
            reading += box.area * bands * (info.dtype.itemsize + 4)
    stages = job.plan.stages if making else {}
    for stage in {stages[ref] for ref in program.sources if ref in stages}:
        reading = max(reading, task_bytes(job, stage.program, stage.tile, making=True))
    if job.skippable and (own := job.plan.stages.get(program.targets[0])) and not own.for_fits:
        # The first task tries the whole model on a few blocks of the background.
        trials = (_peak(job, job.plan.program_for([ref]), Size(SIDE)) for ref in job.skippable)
        reading = max(reading, *trials)
    return max(_peak(job, program, size), reading)


def _peak(job: Job, program: Program, size: Size) -> int:
    if job.specs is job.plan.specs:
        return _planned_peak(job.plan, program, size, job.shape)
    return cost.peak_bytes(program, job.specs, size, job.shape)


@lru_cache(maxsize=32)  # The images of a batch are mostly of one size.
def _planned_peak(plan: Plan, program: Program, size: Size, shape: Shape) -> int:
    return cost.peak_bytes(program, plan.specs, size, shape)
