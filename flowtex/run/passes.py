"""A job's passes: the plan's list, sized for the image, less what the store already has.

This one list is what `flowtex plan` prints, what a job is refused by, and what a session runs.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_
from pathlib import Path

from flowtex.contract.window import BLOCK, Box
from flowtex.graph.graph import Ref
from flowtex.plan import cost
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.stages import FIT_TILE_BYTES, Stage, Work
from flowtex.plan.steps import AS_STORED, VALID, Program, Shape, extent
from flowtex.run import sampling
from flowtex.run.job import Job
from flowtex.store import holes
from flowtex.store.inputs import Input
from flowtex.store.tiles import tiles_in

LABEL_COMPRESSION = 4
Wanted = Mapping[Ref, Box | None]
"""Values, and stored rasters with the cells to make now. With None, readers make what they need."""


@dataclass(frozen=True)
class Pass:
    title: str
    work: Work | Input | None
    """An `Input` is copied. None is left to whoever added it, as writing is."""
    tasks: int
    peak: int
    """Bytes, of one task."""
    cached: int = 0
    """Tasks that the cache makes needless."""
    held: int = 0
    """Bytes beside the tasks', such as a table's."""
    side: int | None = None
    tiles: Sequence[Box] = ()
    """Of a stage: those to make."""
    disk: int = 0
    """What it will add to the cache."""
    way_out: str = ""


def passes_of(job: Job, wanted: Wanted | None = None) -> list[Pass]:
    """In running order. By default they make the job's region of all its outputs."""
    plan = job.plan
    needed = dict(_outputs(job) if wanted is None else wanted)

    def need(refs: Iterable[Ref], boxes: Mapping[Ref, Box]) -> None:
        for ref in refs:
            asked = [box for box in (needed.get(ref), boxes.get(ref)) if box]
            needed[ref] = reduce(or_, asked) if asked else None

    found: list[Pass] = []
    for work in reversed(plan.passes):
        program = work.program
        if isinstance(work, Stage):
            if work.margin is not None or not needed.keys() & program.targets:
                continue
            each = _stage(job, work, [(r, b) for r in program.targets if (b := needed.get(r))])
            read = reduce(or_, each.tiles) if each.tiles else None
        elif isinstance(work, Sampling):
            learners = {step.name for step in work.learners}
            fits = [p for p in found if isinstance(p.work, Fit) and p.work.step.name in learners]
            if not fits:
                continue
            each = _sampling(job, work, all(fit.cached for fit in fits))
            read = extent(job.shape, 1) if plan.layout.small and not each.cached else None
        else:
            if not needed.keys() & work.step.outputs or work.step.outputs[0] in job.values:
                continue
            each = _fit(job, work)
            need(work.values, {})
            if work.step.op != "reduce":
                found.append(each)
                continue
            read = None if each.cached else extent(job.shape, 1)
        cells = {ref: read.coarsened(plan.specs[ref].stride) for ref in program.targets if read}
        need(plan.needs_of(program), program.windows(cells, job.shape) if read else {})
        found.append(each)
    return [*(copying(each) for each in job.images if each.copies), *reversed(found)]


def _outputs(job: Job) -> Wanted:
    refs, specs = job.plan.outputs.values(), job.plan.specs
    return {ref: job.region.coarsened(specs[ref].stride) if ref in specs else None for ref in refs}


def copying(image: Input) -> Pass:
    info = image.info
    row = info.width * (len(info.channels) * info.dtype.itemsize + info.maskable)
    cached = image.is_copied()
    return Pass(
        f"decoding {Path(info.name).name}",
        image,
        tasks=1,
        peak=info.chunk_bytes + 3 * row * min(image.copies[0].side, info.height),
        cached=cached,
        disk=0 if cached else row * info.height,
        way_out="Its format cannot be read by window: convert it to a tiled TIFF",
    )


def _stage(job: Job, stage: Stage, asked: Sequence[tuple[Ref, Box]]) -> Pass:
    specs, targets, side = job.plan.specs, stage.program.targets, stage.tile
    outputs = [name for name, ref in job.plan.outputs.items() if ref in targets]
    title = f"computing {', '.join(outputs)}" if outputs else "filtering the image"
    if not asked:
        return Pass(title, stage, 0, 0)
    pixels = reduce(or_, (box.refined(specs[ref].stride) for ref, box in asked))
    tiles = list((pixels.aligned(side) & extent(job.shape, 1)).tiles(side))
    made = set.intersection(*(tiles_in(job.cache, job.stored_key(ref)) for ref in targets))
    todo = [tile for tile in tiles if (tile.top // side, tile.left // side) not in made]
    per_pixel = sum(
        specs[ref].pixel_bytes / (LABEL_COMPRESSION if specs[ref].labels else 1) for ref in targets
    )
    return Pass(
        title,
        stage,
        len(tiles),
        task_bytes(job, stage.program, side),
        len(tiles) - len(todo),
        side=side,
        tiles=todo,
        disk=int(per_pixel * sum(tile.area for tile in todo)),
        way_out="" if stage.for_fits else "Lower --tile",
    )


def _sampling(job: Job, work: Sampling, fitted: bool) -> Pass:
    strata, side = sampling.strata(job.shape)
    side = piece_side(job, work.program, side)
    peak = task_bytes(job, work.program, side, making=not job.plan.layout.small)
    peak = max(peak, sampling.PICKING_BYTES * min(BLOCK**2, math.prod(job.shape)))
    stored = all(
        tiles_in(job.cache, job.key(r, table_place(job, work))) for r in work.program.targets
    )
    cached = len(strata) * (fitted or stored)
    return Pass("sampling the image", work, len(strata), peak, cached, table_bytes(job, work), side)


def _fit(job: Job, fit: Fit) -> Pass:
    cached = job.cache.has(job.keys[fit.step.name])
    if fit.step.op == "reduce":
        count, peak = extent(job.shape, BLOCK).area, task_bytes(job, fit.program, BLOCK)
        return Pass("measuring the image", fit, count, peak, count * cached, side=BLOCK)
    table = job.plan.samplings.get(fit.step.name)
    return Pass("fitting to the image", fit, 1, table.peak if table else 0, cached)


def table_place(job: Job, work: Sampling) -> object:
    """What settles the pixels in an image's table."""
    return job.keys[VALID.name], job.plan.graph.seed, work.count


def table_bytes(job: Job, work: Sampling) -> int:
    """Of a table's columns, and of the pieces of them that wait to be put in."""
    return 2 * work.rows * sum(job.specs[ref].cell_bytes for ref in work.program.targets)


def piece_side(job: Job, program: Program, side: int) -> int:
    """The side of the windows that samples are computed on. It never follows `--memory`."""
    if _peak(job, program, side) <= FIT_TILE_BYTES:
        return side
    return cost.side_within(FIT_TILE_BYTES, program, job.specs, side, job.shape)


def task_bytes(job: Job, program: Program, side: int, *, making: bool = False) -> int:
    """The peak of a task that runs `program` on a square of `side` pixels.

    With `making`, the task may first have to make the stored tiles that it reads.
    """
    specs, whole = job.specs, extent(job.shape, 1)
    boxes, reading = cost.tile_windows(program, specs, side, job.shape), 0
    for ref in program.sources:
        if not (image := job.inputs.get(ref.name.removesuffix(AS_STORED))):
            continue
        info, box = image.info, boxes[ref]
        wider = (box.grown(holes.MARGIN) & whole).area * (len(info.channels) * 12 + 12)
        reading += info.maskable * wider + info.windowed * info.chunk_bytes
        reading += box.area * len(info.channels) * (info.dtype.itemsize + 4)
    stages = job.plan.stages | job.plan.stages_around_blocks if making else {}
    for stage in {stages[ref] for ref in program.sources if ref in stages}:
        if stage.margin is None:
            reading = max(reading, task_bytes(job, stage.program, stage.tile, making=True))
        else:
            fetched = sum(specs[ref].cell_bytes * boxes[ref].area for ref in program.sources)
            around = task_bytes(job, stage.program, side + 2 * stage.margin, making=True)
            reading = max(reading, fetched + around)
    return max(_peak(job, program, side), reading)


def _peak(job: Job, program: Program, side: int) -> int:
    if job.specs is job.plan.specs:
        return _planned_peak(job.plan, program, side, job.shape)
    return cost.peak_bytes(program, job.specs, side, job.shape)


@lru_cache(maxsize=32)  # The images of a batch are mostly of one size.
def _planned_peak(plan: Plan, program: Program, side: int, shape: Shape) -> int:
    return cost.peak_bytes(program, plan.specs, side, shape)
