"""Making values: sampling tables for learners, and reducing blocks."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import xarray as xr

from flowtex.compute.calls import Values
from flowtex.compute.evaluate import Rasters, Seconds
from flowtex.compute.values import combine_partials, compute_value, on_table, partial_of
from flowtex.contract.arrays import rewrap
from flowtex.contract.fingerprint import digest
from flowtex.contract.node import evaluate_rule
from flowtex.contract.progress import progress_shown_by
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, size_text
from flowtex.graph.graph import Ref
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Program, Step
from flowtex.run import passes, sampling
from flowtex.run.job import Job, largest_of
from flowtex.run.passes import JobBoxes
from flowtex.run.sampling import SampledWindow, Stratum
from flowtex.run.session import Session
from flowtex.store.tiles import TileStore

NEAR_LABELS_BYTES = 100_000_000
"""The memory that the partial results of a reduce with `near_labels` may take."""
SampledColumns = dict[Ref, np.ndarray]


class SampleTable:
    """The values of rasters at sampled `points`. Pointwise steps add further columns as needed."""

    def __init__(self, columns: Rasters, points: np.ndarray) -> None:
        self.columns, self.points = columns, points
        self._ranks = sampling.ranks(points)

    def samples_for(self, fit: Fit, values: Values) -> Rasters:
        for step in fit.chain:
            if not all(ref in self.columns for ref in step.outputs):
                self.columns |= on_table(step, self.columns, values)
        labelled = self.points["label"] > 0
        rows: slice | np.ndarray = slice(np.count_nonzero(labelled & (self._ranks < fit.count)))
        if fit.unlabelled:
            rows = np.r_[rows, np.flatnonzero(~labelled)[: fit.unlabelled]]
        columns = {ref: self.columns[ref] for ref in fit.step.inputs.values()}
        return {ref: rewrap(each, each.data[..., rows]) for ref, each in columns.items()}


def pick_points(
    session: Session, jobs: Sequence[Job], strata: Sequence[Stratum], count: int
) -> tuple[np.ndarray, JobBoxes]:
    """Return a fair sample of the valid pixels in the strata, and the blocks that it lies in."""
    peak = sampling.PICKING_BYTES * max(each.first_block[1].area for each in strata)
    windows: list[tuple[int, Box]] = []

    def candidates() -> Iterator[np.ndarray]:
        picks = session.map("", sampling.pick_in_stratum, (jobs, count), strata, peak)
        for stratum, (block, points) in zip(strata, picks, strict=True):
            windows.append((stratum.image, block))
            yield points

    if not len(points := sampling.lowest_hashes(candidates(), count)):
        raise no_data_error(jobs[0])
    return points, windows


def sample_table(
    session: Session,
    jobs: Sequence[Job],
    work: Sampling,
    points: np.ndarray,
    windows: JobBoxes,
    title: str,
    seconds: Seconds,
) -> SampleTable:
    """Compute the columns of `work` at `points`, which lie in `windows`.

    The table is cached, unless it is quick to make again.
    """
    first, program, row = jobs[0], work.program, Box(0, 0, 1, len(points))
    for job in jobs:
        job.update_specs(program)
    keys = [job.keys[ref.name] for job in jobs for ref in program.targets]
    place = digest(keys, windows, hashlib.sha256(points.tobytes()).hexdigest())
    specs = {ref: first.specs[ref] for ref in program.targets}
    stores = {
        ref: TileStore(first.cache, first.key(ref, place), (*s.sizes, *row.shape), s.dtype, 2**31)
        for ref, s in specs.items()
    }
    layout = first.plan.layout
    quick = layout.keeps_features or (work.step.source == "image" and layout.small)
    kept = stores if session.cache.limit is not None and not quick else {}
    session.hold(store.key for store in kept.values())
    columns = {ref: data for ref, store in kept.items() if (data := store.get(row)) is not None}
    if len(columns) < len(stores):
        size = passes.piece_size(largest := largest_of(jobs), program, passes.size_of(windows))
        pieces = list(sampling.pieces_for(points, windows, size))
        columns = {ref: np.empty(store.shape, store.dtype) for ref, store in stores.items()}
        peak = passes.task_bytes(largest, program, size, making=True)
        parts = session.map(
            title, _sample, (jobs, work), pieces, peak, passes.table_bytes(first, work)
        )
        for piece, (part, took) in zip(pieces, parts, strict=True):
            seconds.update(took)
            for ref, data in part.items():
                columns[ref][..., 0, piece.rows] = data
        for job in jobs:
            job.check_unchanged()
        for ref, store in kept.items():
            store.put(row, columns[ref])
    return SampleTable({r: rewrap(specs[r].like, c) for r, c in columns.items()}, points)


def _sample(
    jobs: Sequence[Job], work: Sampling, piece: SampledWindow
) -> tuple[SampledColumns, Seconds]:
    """Return a table's columns at a piece's points. This is a task."""
    job, seconds = jobs[piece.image], Seconds()
    take = partial(_at_points, job, piece, seconds)
    made_up = job.main.planes[0].local  # No later fit will ask for it.
    if job.cache.samples and work.step.source != "image" and not made_up:
        return _with_cached_columns(job, work, piece, take), seconds
    return take(work.program), seconds


def _at_points(
    job: Job, piece: SampledWindow, seconds: Seconds, program: Program
) -> SampledColumns:
    part = {}
    for ref, cells in job.compute(program, piece.box, seconds).items():
        side, depth = job.specs[ref].cell
        axes = zip(
            piece.places, (depth, side, side)[-len(job.shape) :], cells.box.slices, strict=True
        )
        index = [at // step - span.start for at, step, span in axes]
        part[ref] = job.as_specified(ref, cells)[..., *index]
    return part


def _with_cached_columns(
    job: Job, work: Sampling, piece: SampledWindow, take: Callable[[Program], SampledColumns]
) -> SampledColumns:
    """Return what `take` would, reusing the label-independent columns of an earlier fit.

    As labels are added, fewer points are taken from each old stroke. So they are mostly among those
    that the last fit took.
    """
    assert job.cache.samples
    fixed, changing = _split_by_labels(job.plan, work.program)
    key = tuple(map(job.key, fixed)), piece.box, work.step.source, work.count
    places = np.ravel_multi_index(tuple(piece.places), job.shape)
    known, columns = job.cache.samples.get(key) or ((), {})
    if not np.isin(places, known).all():
        made, order = take(work.program), np.argsort(places)
        columns = {ref: made[ref].take(order, axis=-1) for ref in fixed}
        size = places.nbytes + sum(each.nbytes for each in columns.values())
        job.cache.samples.put(key, (places[order], columns), size)
        return made
    rows = np.searchsorted(known, places)
    return take(changing) | {ref: each.take(rows, axis=-1) for ref, each in columns.items()}


@lru_cache(maxsize=16)
def _split_by_labels(plan: Plan, program: Program) -> tuple[list[Ref], Program]:
    """Return the targets that do not depend on the labels, and a program for the others."""
    changing = [ref for ref in program.targets if ref.name in plan.following_labels]
    fixed = [ref for ref in program.targets if ref not in changing]
    return fixed, Program.of(plan.steps, changing, program.sources)


def run_reduce(
    session: Session,
    jobs: Sequence[Job],
    fit: Fit,
    blocks: JobBoxes,
    title: str,
    seconds: Seconds,
) -> dict[Ref, xr.Dataset]:
    """Return a reduce's value over some blocks of the images."""
    for job in jobs:
        job.update_specs(fit.program)
    step, size = fit.step, passes.size_of(blocks)
    peak = passes.task_bytes(largest_of(jobs), fit.program, size, making=step.fit == "training")
    keeps, held = step.node.keeps if step.node else 0, NEAR_LABELS_BYTES if step.near_labels else 0
    base, memory = session.budget.needs(peak, 1, _held_by(jobs[0])), session.budget.memory

    def partials() -> Iterator[xr.Dataset]:
        empty, kept = True, 0.0
        results = session.map(title, _reduce, (jobs, fit), blocks, peak, held)
        for done, (made, took) in enumerate(results, 1):
            seconds.update(took)
            if made is not None:
                empty = False
                yield made
                kept += keeps * made.nbytes + made.attrs.get("keeps", 0)
                if keeps and base + kept > memory:
                    raise _too_many(jobs[0], memory, base + kept * len(blocks) / done)
        if empty:
            raise no_data_error(jobs[0])
        if keeps:  # Tiles must give way to the table that `combine` now makes.
            session.make_room(int(kept))
        if step.near_labels:
            session.progress.note("learning from the examples")

    with progress_shown_by(session.task):
        return {Ref(step.name): combine_partials(step, partials())}


def _reduce(
    jobs: Sequence[Job], fit: Fit, item: tuple[int, Box]
) -> tuple[xr.Dataset | None, Seconds]:
    """Return a reduce's partial for one block of one of the images. This is a task."""
    job, block, seconds = jobs[item[0]], item[1], Seconds()
    if not fit.step.takes_zones and job.is_empty(block):
        return None, seconds
    cells = job.compute(fit.program, block, seconds)
    return partial_of(fit.step, cells, job.shape, job.values), seconds


def run_fits(
    session: Session,
    job: Job,
    fits: Sequence[Fit],
    table: SampleTable | None,
    title: str,
    seconds: Seconds,
) -> dict[Ref, xr.Dataset]:
    """Run learners on their table, or steps between values. None may need another's value."""
    step = fits[0].step
    assert step.node
    read = sum(job.values[ref].nbytes for ref in step.values.values())
    scratch = int(read * evaluate_rule(step.node.scratch, step.params))
    peak = job.plan.samplings[step.name].peak if table else scratch
    needed = session.budget.needs(peak, 1, _held_by(job))
    if not table and needed > session.budget.memory:
        raise _too_many(job, session.budget.memory, needed)
    tasks = [(fit.step, table.samples_for(fit, job.values) if table else {}) for fit in fits]
    # The fits with the largest tables usually take longest, so they start first.
    tasks.sort(key=lambda task: -sum(each.nbytes for each in task[1].values()))
    made: dict[Ref, xr.Dataset] = {}
    for values, took in session.map(title, _fit, (job.values,), tasks, peak, here=True):
        made |= values
        seconds.update(took)
    return made


def _fit(values: Values, task: tuple[Step, Rasters]) -> tuple[dict[Ref, xr.Dataset], Seconds]:
    (step, samples), started = task, time.thread_time()
    made = compute_value(step, samples, values)
    return made, Seconds({step.slot.node: time.thread_time() - started})


def _held_by(job: Job) -> int:
    """Return the bytes of the values that were fitted to the image, such as tables of objects."""
    fitted = (each for ref, each in job.values.items() if ref not in job.plan.trained)
    # A table shares columns with the one that it was made from.
    return sum({id(v.data): v.nbytes for each in fitted for v in each.variables.values()}.values())


def _too_many(job: Job, memory: int, needed: float) -> FlowtexError:
    return FlowtexError(
        f"{job.main.info.name} has more regions than fit in the {size_text(memory)} that this job "
        f"may use, and seems to need at least {size_text(needed)}. Raise --memory, keep fewer "
        "classes, or take a part with --mask."
    )


def no_data_error(job: Job) -> FlowtexError:
    return FlowtexError(
        f"{job.main.info.name}: every pixel is no data, so there is nothing to fit the graph to"
    )
