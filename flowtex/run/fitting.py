"""Making values: sampling tables for learners, and reducing blocks. Training uses these too."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from flowtex.compute.calls import Values
from flowtex.compute.evaluate import Rasters, Seconds
from flowtex.compute.values import combined, on_table, partial_of, value_of
from flowtex.contract.arrays import rewrap
from flowtex.contract.fingerprint import digest
from flowtex.contract.window import BLOCK, Box
from flowtex.errors import FlowtexError, size_text
from flowtex.graph.graph import Ref
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.steps import Program, Step, extent
from flowtex.run import passes, sampling
from flowtex.run.features import Columns
from flowtex.run.job import Job, largest_of
from flowtex.run.sampling import Piece

if TYPE_CHECKING:
    from flowtex.run.session import Session

_picked: WeakKeyDictionary[Job, tuple[np.ndarray, list[tuple[int, Box]]]] = WeakKeyDictionary()
"""The points of each image, and their blocks."""


class SampleTable:
    """Rasters at sampled `points`. Pointwise steps add columns once their learners are fitted."""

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


def sampled(
    session: "Session",
    jobs: Sequence[Job],
    work: Sampling,
    points: np.ndarray,
    windows: Sequence[tuple[int, Box]],
    title: str,
    place: object = None,
) -> SampleTable:
    """The columns of `work` at `points`, whose pieces lie in `windows`: each an image and a box.

    It is stored under `place`, by default a digest of the points and the images, unless it is
    quickly made again or nothing is kept.
    """
    first, program, row = jobs[0], work.program, Box(0, 0, 1, len(points))
    session.prepare(first, program)
    if place is None:
        keys = [job.keys[ref.name] for job in jobs for ref in program.targets]
        place = digest(keys, windows, hashlib.sha256(points.tobytes()).hexdigest())
    stores = {ref: first.whole(ref, row.shape, place) for ref in program.targets}
    quick = first.features or (work.source == "image" and first.plan.layout.small)
    kept = session.cache.limit is not None and not quick
    session.hold(store.key for store in stores.values() if kept)
    found = {ref: store.get(row) for ref, store in stores.items() if kept}
    columns = {ref: data for ref, data in found.items() if data is not None}
    if len(columns) < len(stores):
        largest = largest_of(jobs)
        side = passes.piece_side(largest, program, max(max(box.shape) for _, box in windows))
        pieces = list(sampling.pieces_for(points, windows, side))
        for image in {piece.image for piece in pieces} - {0}:
            session.prepare(jobs[image], program)
        columns = {ref: np.empty(store.shape, store.dtype) for ref, store in stores.items()}
        peak = passes.task_bytes(largest, program, side, making=True)
        held = passes.table_bytes(first, work)
        parts = session.map(title, _sample, (jobs, work), pieces, peak, held)
        for piece, (part, seconds) in zip(pieces, parts, strict=True):
            first.tally.seconds.update(seconds)
            for ref, data in part.items():
                columns[ref][..., 0, piece.rows] = first.as_specified(ref, data)[..., 0, :]
        for job in jobs:
            job.check_unchanged()
        for ref, store in stores.items() if kept else ():
            store.put(row, columns[ref])
    return SampleTable({r: rewrap(first.specs[r].like, c) for r, c in columns.items()}, points)


def _sample(jobs: Sequence[Job], work: Sampling, piece: Piece) -> tuple[Columns, Seconds]:
    """A task: a table's columns at a piece's points, as rasters of one row."""
    job, seconds = jobs[piece.image], Seconds()
    take = partial(_at_points, job, piece, seconds)
    made_up = job.main.stays  # No later fit will ask for it.
    if job.features and work.source != "image" and not made_up:
        return job.features.sample(job, work, piece, take), seconds
    return take(work.program), seconds


def _at_points(job: Job, piece: Piece, seconds: Seconds, program: Program) -> Columns:
    part = {}
    for ref, (_, data, box) in job.compute(program, piece.box, seconds).items():
        stride = job.specs[ref].stride
        rows, columns = piece.y // stride - box.top, piece.x // stride - box.left
        part[ref] = data[..., rows[None], columns[None]]
    return part


def image_table(session: "Session", job: Job, work: Sampling, title: str) -> SampleTable:
    """A fair sample of one image. All its tables share their first points."""
    if job not in _picked:
        count, (strata, side) = sampling.most_samples(job), sampling.strata(job.shape)
        peak = sampling.PICKING_BYTES * min(side**2, job.main.info.box.area)
        picks = session.map("", sampling.pick_in_stratum, (job, side, count), strata, peak)
        blocks, candidates = zip(*picks, strict=True)
        _picked[job] = sampling.lowest(candidates, count), [(0, block) for block in blocks]
    points, windows = _picked[job]
    if not len(points := points[: work.count]):
        raise no_data(job)
    return sampled(session, [job], work, points, windows, title, passes.table_place(job, work))


def reduced(
    session: "Session",
    jobs: Sequence[Job],
    fit: Fit,
    title: str,
    windows: Sequence[tuple[int, Box]] = (),
    held: int = 0,
) -> dict[Ref, xr.Dataset]:
    """A reduce's value, over `windows` of the images. By default they are all the blocks.

    `held` is the bytes that its partials may come to.
    """
    grid = fit.step.grid
    blocks = [(image, box.coarsened(grid)) for image, box in windows] or [
        (image, block)
        for image, job in enumerate(jobs)
        for block in extent(job.shape, grid).tiles(*fit.step.block(job.shape))
    ]
    for image in sorted({image for image, _ in blocks}):
        session.prepare(jobs[image], fit.program, fit.values)
    making = fit.step.fit == "training"
    side = max((max(box.shape) for _, box in windows), default=BLOCK)
    peak = max(passes.task_bytes(job, fit.program, side, making=making) for job in jobs)
    keeps = fit.step.node.keeps if fit.step.node else 0
    room = session.budget.memory - session.budget.needs(peak, 1)

    def partials() -> Iterator[xr.Dataset]:
        empty, kept = True, 0.0
        for made, seconds in session.map(title, _reduce, (jobs, fit), blocks, peak, held):
            jobs[0].tally.seconds.update(seconds)
            if made is not None:
                empty = False
                if keeps and (kept := kept + keeps * made.nbytes) > room:
                    raise _too_many(jobs[0], session.budget.memory)
                yield made
        if empty:
            raise no_data(jobs[0])
        if windows:
            session.progress.note("learning from the examples")

    return {Ref(fit.step.name): combined(fit.step, partials())}


def _reduce(
    jobs: Sequence[Job], fit: Fit, item: tuple[int, Box]
) -> tuple[xr.Dataset | None, Seconds]:
    """A task: a reduce's partial for one block of one of the images."""
    job, block, grid, seconds = jobs[item[0]], item[1], fit.step.grid, Seconds()
    pixels = block.refined(grid) & extent(job.shape, 1)
    if job.is_empty(pixels):
        return None, seconds
    cells = job.compute(fit.program, pixels, seconds)
    return partial_of(fit.step, cells, job.shape, job.values), seconds


def fitted(
    session: "Session", job: Job, fits: Sequence[Fit], table: SampleTable | None, title: str = ""
) -> dict[Ref, xr.Dataset]:
    """Run learners on their table, or steps between values. None may need another's value."""
    peak = job.plan.samplings[fits[0].step.name].peak if table else 0
    tasks = [(fit.step, table.samples_for(fit, job.values) if table else {}) for fit in fits]
    # The widest mostly take longest, so they start first.
    tasks.sort(key=lambda task: -sum(each.nbytes for each in task[1].values()))
    made: dict[Ref, xr.Dataset] = {}
    for values, seconds in session.map(title, _fit, (job.values,), tasks, peak, here=True):
        made |= values
        job.tally.seconds.update(seconds)
    return made


def _fit(values: Values, task: tuple[Step, Rasters]) -> tuple[dict[Ref, xr.Dataset], Seconds]:
    (step, samples), started = task, time.thread_time()
    made = value_of(step, samples, values)
    return made, Seconds({step.slot.node: time.thread_time() - started})


def _too_many(job: Job, memory: int) -> FlowtexError:
    return FlowtexError(
        f"{job.main.info.name} has more regions than fit in the {size_text(memory)} that this job "
        "may use. Raise --memory, keep fewer classes, or take a part with --mask."
    )


def no_data(job: Job) -> FlowtexError:
    return FlowtexError(
        f"{job.main.info.name}: every pixel is no data, so there is nothing to fit the graph to"
    )
