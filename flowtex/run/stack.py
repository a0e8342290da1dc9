"""The planes of a stack as jobs that share their fits, and whose tiles run side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import xarray as xr

from flowtex.compute.evaluate import Seconds
from flowtex.contract.fingerprint import digest
from flowtex.contract.window import BLOCK, Box, cells
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Stage
from flowtex.plan.steps import Step, needs
from flowtex.run import fitting, sampling
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job
from flowtex.run.passes import Pass, Wanted, passes_of, task_bytes
from flowtex.run.session import Session

PLANE_BYTES = 100_000
"""What a plane's headers and keys take, for as long as the stack is open."""


@dataclass(eq=False)
class PlaneJob(Job):
    shared_keys: Mapping[str, str] = field(default_factory=dict)
    shared: dict[Ref, xr.Dataset] = field(default_factory=dict)
    """What has been fitted to the whole stack. All its planes hold the one dict."""

    def __post_init__(self) -> None:
        self.taught_keys = {**self.taught_keys, **self.shared_keys}
        super().__post_init__()
        self.values |= self.shared


def shared_fits(plan: Plan) -> list[Fit]:
    """All fits to the image but those that describe one plane: its places, objects or table."""
    steps, tables = plan.steps, [ref for ref in plan.outputs.values() if ref not in plan.specs]
    placed = (step for step in steps.values() if _takes_window(step) and not step.makes_value)
    counted = _made_from(plan, tables)
    looked_up = _made_from(plan, [ref for step in placed for ref in step.values.values()])
    above = {name: needs(steps, fit.step.outputs, plan.trained) for name, fit in plan.fits.items()}
    own = {
        name
        for name, fit in plan.fits.items()
        if fit.step.op == "reduce"
        and (
            name in counted
            or (name in looked_up and _takes_window(fit.step))
            or any(_numbers_objects(steps[each]) for each in above[name])
        )
    }
    fits = (fit for fit in plan.fits.values() if fit.step.fit != "training")
    return [fit for fit in fits if own.isdisjoint(above[fit.step.name])]


def _made_from(plan: Plan, values: Iterable[Ref]) -> set[str]:
    """The steps that give `values`, and those whose values these only pass through."""
    names = {ref.name for ref in values}
    for name, fit in reversed(plan.fits.items()):
        if name in names and not fit.step.inputs:
            names.update(ref.name for ref in fit.values)
    return names


def _takes_window(step: Step) -> bool:
    return bool(step.node and step.node.signature.window)


def _numbers_objects(step: Step) -> bool:
    ports = step.node.signature.outputs.values() if step.node else ()
    return any(port.dims and port.dims.objects for port in ports)


def as_stack(jobs: Sequence[Job], fits: Iterable[Fit] | None = None) -> list[Job]:
    """The jobs afresh, with `fits` keyed by all the planes."""
    if len(jobs) == 1:
        return list(jobs)
    first, values = jobs[0], dict[Ref, xr.Dataset]()
    planes = digest([[each.key for each in job.inputs.values()] for job in jobs])
    names = (fit.step.name for fit in (shared_fits(first.plan) if fits is None else fits))
    keys = {name: digest(first.keys[name], planes) for name in names}
    stack: list[Job] = [
        PlaneJob(job.plan, job.inputs, job.region, job.files, shared_keys=keys, shared=values)
        for job in jobs
    ]
    for job in stack:
        job.tally = first.tally
    return stack


def passes_by_plane(jobs: Sequence[Job], wanted: Wanted | None = None) -> list[tuple[Pass, ...]]:
    """Each pass, as every plane has it."""
    return list(zip(*(passes_of(job, wanted) for job in jobs), strict=True))


def summed(jobs: Sequence[Job], passes: Sequence[tuple[Pass, ...]]) -> list[Pass]:
    """The passes as the whole stack has them, for its forecast."""
    if len(jobs) == 1:
        return [first for (first,) in passes]

    counts = "tasks", "cached", "disk"

    def total(planes: tuple[Pass, ...]) -> Pass:
        first = replace(planes[0], held=planes[0].held + PLANE_BYTES * len(jobs))
        if isinstance(first.work, Sampling):
            blocks = sum(count for _, count in _sampled_planes(jobs))
            return replace(first, tasks=blocks, cached=blocks * bool(first.cached))
        if _is_shared(jobs[0], first) and not first.side:
            return first
        tasks, cached, disk = (sum(getattr(p, key) for p in planes) for key in counts)
        return replace(first, tasks=tasks, cached=cached, disk=disk)

    return list(map(total, passes))


def run(session: Session, jobs: Sequence[Job], passes: Sequence[tuple[Pass, ...]]) -> None:
    if len(jobs) == 1:
        session.run(jobs[0], [first for (first,) in passes])
        return
    tables: dict[Sampling, SampleTable] = {}

    def together(planes: tuple[Pass, ...]) -> bool:
        return isinstance(planes[0].work, Stage) or _is_shared(jobs[0], planes[0])

    done = 0
    for is_together, group in groupby(passes, together):
        batch = list(group)
        done += len(batch)
        if not is_together:
            _plane_by_plane(session, jobs, batch, [planes[0] for planes in passes[done:]])
            continue
        for planes in batch:
            if isinstance(work := planes[0].work, Stage):
                _stage(session, jobs, work, planes)
            elif isinstance(work, Fit):
                _share(session, jobs, work, tables, planes[0].title.replace("image", "stack"))


def fit_shared(session: Session, jobs: Sequence[Job], fits: Iterable[Fit]) -> None:
    passes = passes_by_plane(jobs, {ref: None for fit in fits for ref in fit.step.outputs})
    session.admit(session.forecast(jobs[0], summed(jobs, passes)), jobs)
    run(session, jobs, passes)


def check_unchanged(jobs: Sequence[Job]) -> None:
    if shared := jobs[0].main.info.shared:
        shared.forget()
    for job in jobs:
        job.check_unchanged(thorough=True)


def has_data(job: Job) -> bool:
    return not all(map(job.is_empty, job.main.info.box.tiles(BLOCK)))


def value_of(job: Job, ref: Ref) -> xr.Dataset:
    """A plane's tables wait in the cache, as a stack may have any number of them."""
    if ref in job.values:
        return job.values[ref]
    stored = job.cache.load(job.keys[ref.name])
    if stored is None:
        raise FlowtexError(f"{job.cache.root}: a table is gone from the cache. Run again.")
    return stored[job.plan.steps[ref.name].outputs.index(ref)]


def _is_shared(job: Job, each: Pass) -> bool:
    keys = job.shared_keys if isinstance(job, PlaneJob) else {}
    if isinstance(each.work, Sampling):
        return any(step.name in keys for step in each.work.learners)
    return isinstance(each.work, Fit) and each.work.step.name in keys


def _stage(session: Session, jobs: Sequence[Job], stage: Stage, planes: Sequence[Pass]) -> None:
    for job, each in zip(jobs, planes, strict=True):
        session.run(job, [replace(each, tiles=())])
    if tiles := [(n, tile) for n, each in enumerate(planes) for tile in each.tiles]:
        shared = jobs, [each.work for each in planes]
        peak, tally = task_bytes(jobs[0], stage.program, stage.tile), jobs[0].tally
        held = PLANE_BYTES * len(jobs)
        for seconds in session.map(planes[0].title, _make_tile, shared, tiles, peak, held):
            tally.seconds.update(seconds)
            tally.tiles += 1


def _make_tile(jobs: Sequence[Job], stages: Sequence[Stage], item: tuple[int, Box]) -> Seconds:
    plane, tile = item
    return jobs[plane].make_tile(stages[plane], tile)


def _plane_by_plane(
    session: Session, jobs: Sequence[Job], batch: Sequence[tuple[Pass, ...]], later: Sequence[Pass]
) -> None:
    """A plane with no data has nothing to be fitted to, and any values will do for its blanks."""
    plan, fits = jobs[0].plan, [p[0].work for p in batch if isinstance(p[0].work, Fit)]
    read = {ref for work in plan.passes for ref in work.program.values}
    read |= {ref for each in later if isinstance(each.work, Fit) for ref in each.work.values}
    made = [ref for fit in fits for ref in fit.step.outputs]
    spare: dict[Ref, xr.Dataset] = {}
    empty = []
    with session.progress.task(batch[-1][0].title.replace("image", "planes"), len(jobs)) as done:
        for job, passes in zip(jobs, zip(*batch, strict=True), strict=True):
            if fits and not has_data(job):
                empty.append(job)
            else:
                session.run(job, [replace(each, title="") for each in passes])
                spare = {ref: job.values.pop(ref) for ref in made}
                job.values |= {ref: spare[ref] for ref in read.intersection(made)}
            done()
    if len(empty) == len(jobs):
        raise fitting.no_data(jobs[0])
    for job in empty:
        job.values |= spare


def _share(
    session: Session, jobs: Sequence[Job], fit: Fit, tables: dict[Sampling, SampleTable], title: str
) -> None:
    first, step = jobs[0], fit.step
    assert isinstance(first, PlaneJob)
    session.hold([key := first.keys[step.name]])
    if (found := first.cache.load(key)) is not None:
        made = dict(zip(step.outputs, found, strict=True))
        first.tally.fits_reused += 1
    else:
        if step.op == "reduce":
            made = fitting.reduced(session, jobs, fit, title)
        elif work := first.plan.samplings.get(step.name):
            if work not in tables:
                tables.clear()
                tables[work] = _table(session, jobs, work)
            made = fitting.fitted(session, first, [fit], tables[work])
        else:
            made = fitting.fitted(session, first, [fit], None)
        for job in jobs:
            job.check_unchanged()
        first.cache.save(key, list(made.values()))
        first.tally.fitted += 1
    first.shared |= made
    for job in jobs:
        job.values |= made
    for notice in {value.attrs.get("notice") or "" for value in made.values()} - {""}:
        first.tally.notices.append(notice)
        session.progress.warn(f"{first.main.info.name}: {notice}")


def _sampled_planes(jobs: Sequence[Job]) -> list[tuple[int, int]]:
    """Evenly spread planes, and how many blocks each gives: in all, as much as a large image."""
    whole, side = jobs[0].main.info.box, sampling.SPREAD_SIDE
    wanted = sampling.SPREAD_BLOCKS * side**2 // (whole & Box(0, 0, side, side)).area
    planes = np.linspace(0, len(jobs) - 1, min(wanted, len(jobs))).round().astype(int).tolist()
    return [(n, min(cells(wanted, len(planes)), whole.coarsened(side).area)) for n in planes]


def _table(session: Session, jobs: Sequence[Job], work: Sampling) -> SampleTable:
    planes, peak = _sampled_planes(jobs), sampling.PICKING_BYTES * sampling.SPREAD_SIDE**2
    windows: list[tuple[int, Box]] = []

    def candidates() -> Iterable[np.ndarray]:
        picks = session.map("", _pick, (jobs, work.count), planes, peak)
        for (plane, _), blocks in zip(planes, picks, strict=True):
            windows.extend((plane, block) for block, _ in blocks)
            yield from (points for _, points in blocks)

    if not len(points := sampling.lowest(candidates(), work.count)):
        raise fitting.no_data(jobs[0])
    return fitting.sampled(session, jobs, work, points, windows, "sampling the stack")


def _pick(jobs: Sequence[Job], count: int, item: tuple[int, int]) -> list[tuple[Box, np.ndarray]]:
    """A task: candidates from the plane's first blocks, by hash, that have any data."""
    (plane, wanted), found = item, list[tuple[Box, np.ndarray]]()
    job, seed = jobs[plane], jobs[plane].plan.graph.seed
    blocks = list(job.main.info.box.tiles(sampling.SPREAD_SIDE))
    for index in np.argsort(sampling.hashed(seed, plane, np.arange(len(blocks)))):
        if (valid := job.valid(block := blocks[index])).any():
            points = sampling.points_in(block, valid.astype(np.uint8), count, seed, plane)
            found.append((block, points))
        if len(found) == wanted:
            break
    return found
