"""A job's passes with their memory and disk, known before any work, and refusing what won't fit."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowtex.contract.window import BLOCK, Box
from flowtex.errors import FlowtexError, size_text
from flowtex.graph.graph import Ref
from flowtex.plan import cost
from flowtex.plan.stages import Stage
from flowtex.plan.steps import Program, extent
from flowtex.run import holes, sampling
from flowtex.run.budget import Budget
from flowtex.run.inputs import CHUNK, Input
from flowtex.run.job import Job

PICKING_BYTES = 40
"""A pixel, while a block's hashes are sorted."""
LABEL_COMPRESSION = 4


@dataclass(frozen=True)
class Pass:
    title: str
    tasks: int
    peak: int
    """Of one task."""
    side: int | None = None
    halo: int | None = None
    redundancy: float | None = None
    disk: int = 0
    """What it will add to the cache."""
    cached: int = 0
    """Tasks that the cache makes needless."""
    way_out: str = ""
    reach: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each of its nodes' steps: the halo in image pixels, and the grid step."""


def task_bytes(job: Job, program: Program, side: int) -> int:
    """The peak memory of a task that runs `program` on a square of `side` pixels."""
    specs, whole = {**job.plan.specs, **job.specs}, extent(job.shape, 1)
    if not program.targets:
        return PICKING_BYTES * (Box(0, 0, side, side) & whole).area
    boxes, reading = cost.tile_windows(program, specs, side, job.shape), 0
    for name in job.inputs.keys() & {ref.name for ref in program.sources}:
        info, box = job.inputs[name].info, boxes[Ref(name)]
        wider = (box.grown(holes.MARGIN) & whole).area * (len(info.channels) * 12 + 12)
        reading += info.maskable * wider + info.windowed * info.chunk_bytes
        reading += box.area * len(info.channels) * (info.dtype.itemsize + 4)
    return max(cost.peak_bytes(program, specs, side, job.shape), reading)


def passes(job: Job, region: Box) -> list[Pass]:
    """Everything that making `region` of the job's outputs may take, roughly in order."""
    plan, found = job.plan, [_copying(each) for each in job.inputs.values() if each.copies]
    pending = [each for each in plan.fittings if each.step.outputs[0] not in job.values]
    strata, side = sampling.strata(job.shape)
    for fitting in pending:
        step, wave = fitting.step, fitting.wave
        fellows = [each.step for each in pending if wave and each.wave is wave]
        if wave and step is fellows[0]:
            fitted = all(job.cache.has(job.keys[each.name]) for each in fellows)
            cached = len(strata) * (fitted or job.cache.has(job.table_key(wave)))
            title = f"fitting {wave.title}"
            found.append(_pass(job, title, wave.program, side, len(strata), cached))
        elif step.op == "reduce":
            count = math.prod(extent(job.shape, BLOCK).shape)
            cached = count * job.cache.has(job.keys[step.name])
            title = f"gathering {step.slot.node}"
            found.append(_pass(job, title, plan.program_for(step), BLOCK, count, cached))
    return found + [_stage(job, stage, region) for stage in plan.stages]


def training_passes(jobs: Sequence[Job], side: int) -> list[Pass]:
    """The passes that decide how much memory training takes."""
    job = max(jobs, key=lambda each: each.main.info.box.area)
    inputs = (each for job in jobs for each in (*job.inputs.values(), job.labels))
    found = [_copying(each) for each in inputs if each and each.copies]
    waves = {each.wave for each in job.plan.fittings if each.wave and each.step.fit == "training"}
    programs = [Program.of(job.plan.steps, job.plan.outputs.values()), *(w.program for w in waves)]
    return found + [_pass(job, job.plan.title(p.targets), p, side, len(jobs), 0) for p in programs]


def _copying(image: Input) -> Pass:
    info = image.info
    row = info.width * (len(info.channels) * info.dtype.itemsize + info.maskable)
    cached = all(copy.has(chunk) for copy in image.copies for chunk in copy.chunks(info.box))
    return Pass(
        f"copying {Path(info.name).name}",
        tasks=1,
        peak=info.chunk_bytes + 3 * row * min(CHUNK, info.height),
        disk=0 if cached else row * info.height,
        cached=cached,
        way_out="Its format cannot be read by window: convert it to a tiled TIFF",
    )


def _stage(job: Job, stage: Stage, region: Box) -> Pass:
    specs, targets = job.plan.specs, stage.program.targets
    count = region.coarsened(stage.tile).area
    cached = min(job.stored_chunks(ref, region) for ref in targets)
    per_pixel = sum(
        specs[ref].cell_bytes
        / specs[ref].step ** 2
        / (LABEL_COMPRESSION if specs[ref].labels else 1)
        for ref in targets
    )
    area = (region.aligned(stage.tile) & extent(job.shape, 1)).area
    disk = int(per_pixel * area * (1 - cached / count))
    return _pass(
        job,
        f"computing {job.plan.title(targets)}",
        stage.program,
        stage.tile,
        count,
        cached,
        disk,
        "Lower --tile",
    )


def _pass(
    job: Job,
    title: str,
    program: Program,
    side: int,
    tasks: int,
    cached: int,
    disk: int = 0,
    way_out: str = "",
) -> Pass:
    specs = job.plan.specs
    reach = cost.reach(program, specs, side)
    halo = max(reach[ref] for ref in program.sources)
    steps = {s.name: (s.halo * s.grid, s.step) for s in program.steps if s.node}
    redundancy = cost.redundancy(program, specs, side, job.shape)
    peak = task_bytes(job, program, side)
    return Pass(title, tasks, peak, side, halo, redundancy, disk, cached, way_out, steps)


def peak_memory(found: list[Pass], budget: Budget) -> int:
    todo = (each for each in found if each.cached < each.tasks)
    return max((budget.needs(e.peak, e.tasks - e.cached) for e in todo), default=budget.base)


def check_memory(found: list[Pass], budget: Budget, image: str) -> None:
    if (needed := peak_memory(found, budget)) > budget.memory:
        worst = max(
            (each for each in found if each.cached < each.tasks), key=lambda e: e.peak, default=None
        )
        worst = worst if budget.base < budget.memory else None
        cause = f" for {worst.title}" if worst else ""
        way_out = f"{worst.way_out}, or raise" if worst and worst.way_out else "Raise"
        raise FlowtexError(
            f"{image}: this job needs {size_text(needed * 1.005)} of memory{cause}, and may use "
            f"{size_text(budget.memory)}. {way_out} --memory."
        )


def check_disk(needs: Mapping[Path, int]) -> None:
    """Refuse a job whose cache and outputs, some perhaps on the same disk, will not fit."""
    disks: dict[int, tuple[Path, int]] = {}
    for path, size in needs.items():
        folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
        device = folder.stat().st_dev
        disks[device] = (folder, size + disks.get(device, (folder, 0))[1])
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free):
            raise FlowtexError(
                f"this job needs {size_text(size)} on the disk of {folder}, where "
                f"{size_text(free)} are free. Make room (`flowtex cache clear` may help), move the "
                "output or --cache to another disk, or take a part with --roi."
            )
