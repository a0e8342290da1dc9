"""A run lists the passes that some jobs of one plan need, and executes them.

The jobs are one 2-D image or volume, the frames of a stack, or the images of a training.
`flowtex plan` prints the list, and a run is refused if it will not fit in memory or on the disk.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import or_
from pathlib import Path
from typing import Any, Self, TypeVar

from flowtex.contract.window import BLOCK, Box, Size
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo
from flowtex.io.sinks import Needs
from flowtex.io.volume import VolumeInfo, depth_axis
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.scopes import shared_fits
from flowtex.plan.stages import FIT_TILE_BYTES, SMALL_PIXELS, Stage
from flowtex.plan.steps import Program, dependencies, extent
from flowtex.run import fitting, passes, sampling
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job, largest_of, with_shared_fits
from flowtex.run.passes import JobBoxes, Pass
from flowtex.run.progress import Tally
from flowtex.run.session import Session

Result = TypeVar("Result")


class Run:
    """The work on some jobs that share one plan.

    Each fit named in `together` is made once, on all the jobs. Any other is made on each job.
    A `quiet` run shows no progress for what it fits to an image, and none of the nodes' notices.
    """

    def __init__(
        self,
        session: Session,
        jobs: Sequence[Job],
        together: Collection[str] = (),
        *,
        quiet: bool = False,
    ) -> None:
        self.session, self.jobs, self.together, self.quiet = session, list(jobs), together, quiet
        self.plan, self.tally = jobs[0].plan, Tally()
        self._tables: dict[str, tuple[Job, Sampling, SampleTable]] = {}
        """The latest table of samples from each source is kept for learners that still need it."""
        self._last_points: tuple[list[Job], Any, JobBoxes] | None = None
        """The jobs that were sampled last, with the pixels picked and the windows around them.
        Every table of those jobs takes its rows from the start of the same pixels."""

    @classmethod
    def of_stack(
        cls, session: Session, frames: Sequence[Job], fits: Collection[str] | None = None
    ) -> "Run":
        """Return the run in which the frames of one image share `fits`, or all that they can."""
        if len(frames) == 1:
            return cls(session, frames)
        fits = shared_fits(frames[0].plan) if fits is None else fits
        return cls(session, with_shared_fits(frames, fits, {}), fits)

    def passes(self, wanted: Iterable[Ref] | None = None) -> list[Pass]:
        """Return the passes that make each job's region of all the outputs, in running order.

        If `wanted` is given, return those that its values and stored rasters need instead.
        """
        outputs = self.plan.outputs.values()
        needed = set(outputs if wanted is None else wanted)
        regions = [dict.fromkeys(outputs if wanted is None else (), j.region) for j in self.jobs]
        found: list[Pass] = []
        for work in reversed(self.plan.passes):  # Each pass says what it needs of those before it.
            if isinstance(work, Stage) and needed.intersection(work.program.targets):
                asked = [_union(map(each.get, work.program.targets)) for each in regions]
                found.append(passes.stage_pass(self.jobs, work, asked))
            elif isinstance(work, Sampling) and (learners := _learners_of(work, found)):
                found.append(self._reading_pass(work, all(each.cached for each in learners)))
            elif isinstance(work, Fit) and needed & set(work.step.outputs) and not self.knows(work):
                needed.update(work.values)
                found += self._passes_of_fit(work)
            else:
                continue
            needed |= work.program.needs
            for number, box in self._boxes_made_ahead(found[-1]):
                job, own = self.jobs[number], regions[number]
                windows = work.program.windows(work.program.cells_of(box, job.specs), job.shape)
                for ref in work.program.sources:
                    pixels = windows[ref].refined(*job.specs[ref].cell)
                    own[ref] = own.get(ref, pixels) | pixels
        return [*passes.copy_passes(self.jobs), *self._join_learners(reversed(found))]

    def make(self, wanted: Iterable[Ref] | None = None) -> Self:
        """Execute the `passes` for `wanted`. With an empty list, that only decodes the inputs."""
        self.execute(self.passes(wanted))
        return self

    def execute_over(
        self,
        title: str,
        program: Program,
        task: Callable[[Job, Program, Box], Result],
        windows: JobBoxes,
        take: Callable[[Result], object],
        held: int = 0,
    ) -> None:
        """Make what `program` reads, run `task` on some windows, and hand each result to `take`.

        Windows that are too large for one task are split. `held` is the bytes that `take` keeps.
        """
        largest = largest_of(self.jobs)
        size = passes.piece_size(largest, program, passes.size_of(windows))
        pieces = [(image, piece) for image, box in windows for piece in split_box(box, size)]
        peak = passes.task_bytes(largest, program, size, making=True)

        def work() -> None:
            for job in self.jobs:
                job.update_specs(program)
            shared = task, self.jobs, program
            for result in self.session.map(title, _on_window, shared, pieces, peak, held):
                take(result)

        own = Pass(title, work, len(pieces), peak, held=held, size=size, program=program)
        self.execute([*self.passes(program.needs), own])

    def execute(self, listed: Sequence[Pass], outputs: Mapping[Path, Needs] | None = None) -> None:
        """Run the passes, or refuse them if they or the files of `outputs` will not fit.

        A sampling's pass does nothing here. Its table is sampled when a learner first needs it.
        """
        session, jobs, tally = self.session, self.jobs, self.tally
        session.admit(session.forecast(jobs, listed, outputs), jobs)
        session.hold(key for job in jobs for key in _keys(job, listed))
        later = list(listed)
        for per_job, group in groupby(listed, self._is_fitted_per_job):
            batch = list(group)
            later = later[len(batch) :]
            if per_job:
                self._fit_each_job(batch, later)
                continue
            for each in batch:
                if isinstance(each.work, Stage):
                    program, title = each.work.program, "" if self.quiet else each.title
                    for job in jobs:
                        job.update_specs(program)
                    peak = each.peak and passes.task_bytes(
                        largest_of(jobs), program, each.work.tile
                    )
                    shared, skipped = (jobs, program.targets[0]), 0
                    for seconds, plain in session.map(title, _make_tile, shared, each.tiles, peak):
                        tally.seconds.update(seconds)
                        skipped += plain
                    if skipped and title:
                        share = skipped / sum(tile.area for _, tile in each.tiles)
                        session.progress.note(f"skipped {share:.0%} as plain background")
                    tally.tiles += len(each.tiles)
                    tally.tiles_reused += each.cached
                    tally.reused |= {s.use.name for s in program.steps if s.use and each.cached}
                elif isinstance(each.work, tuple):
                    self._fit(each, jobs)
                elif callable(each.work):
                    each.work()
        self._tables.clear()

    def value_of(self, job: Job, ref: Ref) -> Any:
        """Return a job's value, from the cache if it was dropped from memory to save room."""
        if ref in job.values:
            return job.values[ref]
        if (stored := job.cache.load(job.keys[ref.name])) is None:
            raise FlowtexError(f"{job.cache.root}: a table is gone from the cache. Run again.")
        return stored[job.plan.steps[ref.name].outputs.index(ref)]

    # Training overrides the next four methods, since it reads the images where they are labelled.

    def knows(self, fit: Fit) -> bool:
        """Tell whether every job already has the values of a fit."""
        return all(fit.step.outputs[0] in job.values for job in self.jobs)

    def title(self, work: Sampling | Fit) -> str:
        shared = work.step.name in self.together
        what = "stack" if shared else "image" if len(self.jobs) == 1 else "planes"
        if isinstance(work, Sampling):
            return f"sampling the {what}"
        return f"measuring the {what}" if work.step.op == "reduce" else f"fitting to the {what}"

    def windows(self, work: Sampling | Fit, jobs: Sequence[Job]) -> JobBoxes:
        """Return the blocks that a reduce reads. For a sampling, return blocks of the same size."""
        if isinstance(work, Sampling):
            return [stratum.first_block for stratum in _strata(jobs)]
        found = []
        for number, job in enumerate(jobs):
            whole, step = extent(job.shape), work.step
            blocks = whole.coarsened(*step.cell).tiles(*step.block(job.shape))
            grown = (block.grown(step.halo, step.along_z.halo) for block in blocks)
            found += [(number, block.refined(*step.cell) & whole) for block in grown]
        return found

    def points(self, work: Sampling, jobs: Sequence[Job]) -> tuple[Any, JobBoxes]:
        """Return the pixels of a table, and the windows in which they are computed."""
        if not self._last_points or self._last_points[0] != list(jobs):
            count = max(fit.count for fit in self.plan.fits.values() if fit.step.fit == "image")
            points, windows = fitting.pick_points(self.session, jobs, _strata(jobs), count)
            self._last_points = list(jobs), points, windows
        _, points, windows = self._last_points
        return points[: work.count], windows

    def _passes_of_fit(self, fit: Fit) -> list[Pass]:
        """Return the passes of a fit, the last one first."""
        keys = {job.keys[fit.step.name] for job in self.jobs}
        cached = all(map(self.session.cache.has, keys))
        if fit.step.op != "reduce":
            table = self.plan.samplings.get(fit.step.name)
            return [Pass(self.title(fit), (fit,), 1, table.peak if table else 0, cached)]
        learning = Pass("learning from the examples", None, 1, int(FIT_TILE_BYTES))
        return [*[learning] * bool(fit.step.near_labels), self._reading_pass(fit, cached)]

    def _boxes_made_ahead(self, each: Pass) -> JobBoxes:
        """Return the box of each image in which a pass's stored sources are made beforehand.

        The list is empty if the pass reads only scattered parts. Its tasks then make those tiles.
        """
        if isinstance(each.work, Stage):
            by_job = groupby(each.tiles, lambda tile: tile[0])
            return [(n, reduce(or_, (box for _, box in tiles))) for n, tiles in by_job]
        sees_all = each.program and (self.plan.layout.small or isinstance(each.work, tuple))
        if each.cached or not (sees_all and each.step and each.step.fit == "image"):
            return []
        return [(number, extent(job.shape)) for number, job in enumerate(self.jobs)]

    def _reading_pass(self, work: Sampling | Fit, cached: bool) -> Pass:
        """Return the pass of a sampling or of a reduce."""
        groups = [self.jobs] if work.step.name in self.together else [[j] for j in self.jobs]
        windows = [each for jobs in groups for each in self.windows(work, jobs)]
        job, size, program = largest_of(self.jobs), passes.size_of(windows), work.program
        if isinstance(work, Sampling):
            picking = sampling.PICKING_BYTES * max((box.area for _, box in windows), default=0)
            size, held = passes.piece_size(job, program, size), passes.table_bytes(job, work)
            making = work.step.source != "image" or not self.plan.layout.small
        else:
            picking, held = 0, fitting.NEAR_LABELS_BYTES if work.step.near_labels else 0
            making = work.step.fit == "training"
        peak, count = passes.task_bytes(job, program, size, making=making), len(windows)
        own = work if isinstance(work, Sampling) else (work,)
        return Pass(
            self.title(work), own, count, max(peak, picking), count * cached, held, size, program
        )

    def _join_learners(self, listed: Iterable[Pass]) -> list[Pass]:
        """Join the passes of neighbouring learners that share a table and need no other's value."""
        joined: list[Pass] = []
        for each in listed:
            last, new = joined[-1].work if joined else None, each.work
            if isinstance(last, tuple) and isinstance(new, tuple) and self._can_join(last, *new):
                cached = min(joined[-1].cached, each.cached)
                joined[-1] = replace(joined[-1], work=last + new, cached=cached)
            else:
                joined.append(each)
        return joined

    def _can_join(self, fits: Sequence[Fit], fit: Fit) -> bool:
        plan, names = self.plan, {each.step.name for each in fits}
        table, other = (plan.samplings.get(each.step.name) for each in (fit, fits[0]))
        alike = (fit.step.name in self.together) == (fits[0].step.name in self.together)
        shares = table is not None and table is other and alike
        return shares and names.isdisjoint(dependencies(plan.steps, fit.values))

    def _is_fitted_per_job(self, each: Pass) -> bool:
        return bool(len(self.jobs) > 1 and each.step and each.step.name not in self.together)

    def _fit_each_job(self, batch: Sequence[Pass], later: Sequence[Pass]) -> None:
        """Make some fits job by job. A frame with no data borrows the values of another frame.

        A stack may have many frames, so values that no later step reads are kept only in the cache.
        """
        made = [ref for fit in _fits_in(batch) for ref in fit.step.outputs]
        read = {ref for work in self.plan.passes for ref in work.program.values}
        read |= {ref for fit in _fits_in(later) for ref in fit.values}
        read |= {ref for each in later if each.program for ref in each.program.values}
        spare, empty = {}, []
        with self.session.task("" if self.quiet else batch[-1].title, len(self.jobs)) as done:
            for job in self.jobs if made else ():
                if has_data(job):
                    for each in batch:
                        self._fit(replace(each, title=""), [job])
                    spare = {ref: job.values[ref] for ref in made}
                    for ref in (ref for ref in set(made) - read if ref.name not in job.shared):
                        del job.values[ref]
                else:
                    empty.append(job)
                done()
        if made and not spare:
            raise fitting.no_data_error(self.jobs[0])
        for job in empty:
            job.values |= spare

    def _fit(self, each: Pass, jobs: Sequence[Job]) -> None:
        """Make the values of a pass on all of `jobs`, unless the cache has them."""
        first, cache, tally = jobs[0], self.session.cache, self.tally
        made, missing = dict[Ref, Any](), []
        for fit in (first.plan.fits[fit.step.name] for fit in _fits_in([each])):
            if fit.step.outputs[0] in first.values:
                continue
            if (found := cache.load(first.keys[fit.step.name])) is None:
                missing.append(fit)
            else:
                made |= dict(zip(fit.step.outputs, found, strict=True))
                tally.fits_reused += 1
                tally.reused.add(fit.step.slot.node)
        if missing:
            made |= self._compute_values(missing, jobs, each.title)
            for job in jobs:
                job.check_unchanged()
        for step in (fit.step for fit in missing):
            # A preview's learned values are not cached, since the next stroke replaces them.
            if not (step.fit == "training" and first.plan.layout.keeps_features):
                cache.save(first.keys[step.name], [made[ref] for ref in step.outputs])
            tally.fitted += 1
        for job in jobs:
            job.values |= made
        for ref, value in () if self.quiet else made.items():
            if assumes := value.attrs.get("assumes"):
                self._check_assumes_alike(ref, assumes, first.main.info)
            if (notice := value.attrs.get("notice")) and notice not in tally.notices:
                tally.notices.append(notice)
                name = first.main.info.name
                if len(jobs) < len(self.jobs):
                    name = f"{_frame_name(first.main.info)} (and maybe later frames)"
                self.session.progress.warn(f"{name}: {notice}")

    def _check_assumes_alike(self, ref: Ref, assumes: str, info: ImageInfo) -> None:
        """Raise if a fit assumed one thing of a frame or an image, and another of an earlier one.

        `assumes` is the option that the fit guessed. Two guesses make the results incomparable.
        """
        name = _frame_name(info)
        key = self.plan.graph.name, ref.name
        earlier, other = self.session.assumed.setdefault(key, (assumes, name))
        if earlier != assumes:
            raise FlowtexError(
                f"{other} looks as if it needs {earlier}, and {name} {assumes}. Their results "
                "could not be compared, so give one of those for all."
            )

    def _compute_values(
        self, fits: Sequence[Fit], jobs: Sequence[Job], title: str
    ) -> dict[Ref, Any]:
        session, seconds, step = self.session, self.tally.seconds, fits[0].step
        shown = title and (step.fit == "training" or not self.quiet)
        if step.op == "reduce":
            blocks = self.windows(fits[0], jobs)
            return fitting.run_reduce(
                session, jobs, fits[0], blocks, title if shown else "", seconds
            )
        table = None
        if work := jobs[0].plan.samplings.get(step.name):
            # A table is sampled when the first of its learners is not found in the cache.
            if self._tables.get(work.step.source, ())[:2] != (jobs[0], work):
                self._tables.pop(work.step.source, None)
                points, windows = self.points(work, jobs)
                sampling_title = self.title(work) if shown else ""
                table = fitting.sample_table(
                    session, jobs, work, points, windows, sampling_title, seconds
                )
                self._tables[work.step.source] = jobs[0], work, table
            table = self._tables[work.step.source][2]
        slow = work and work.step.source == "labels" and not step.steady
        return fitting.run_fits(session, jobs[0], fits, table, title if slow else "", seconds)


def has_data(job: Job) -> bool:
    return not all(map(job.is_empty, job.main.info.box.tiles(BLOCK)))


def _make_tile(jobs: Sequence[Job], target: Ref, item: tuple[int, Box]) -> Any:
    job = jobs[item[0]]
    return job.make_tile(job.plan.stages[target], item[1])


def _on_window(
    task: Callable[..., Result], jobs: Sequence[Job], program: Program, item: tuple[int, Box]
) -> Result:
    return task(jobs[item[0]], program, item[1])


def _strata(jobs: Sequence[Job]) -> list[sampling.Stratum]:
    total = sum(extent(job.shape).area for job in jobs)
    small = SMALL_PIXELS if total <= SMALL_PIXELS else 0
    return sampling.spread_strata([job.shape for job in jobs], SMALL_PIXELS, small)


def _learners_of(work: Sampling, listed: Iterable[Pass]) -> list[Pass]:
    return [each for each in listed if any(fit.step in work.learners for fit in _fits_in([each]))]


def _frame_name(info: ImageInfo) -> str:
    depth = depth_axis(info) if isinstance(info, VolumeInfo) else None
    place = (f"{axis}={n}" for axis, n in info.placement.plane if not depth or axis != depth.name)
    return " ".join([info.name, *place])


def _fits_in(listed: Iterable[Pass]) -> list[Fit]:
    return [fit for each in listed if isinstance(each.work, tuple) for fit in each.work]


def _keys(job: Job, listed: Sequence[Pass]) -> list[str]:
    """Return the keys of all that the passes store for a job."""
    stages = (each.work for each in listed if isinstance(each.work, Stage))
    stores = [job.store(ref) for stage in stages for ref in stage.program.targets]
    stores += [c for each in job.inputs.values() for plane in each.planes for c in plane.copies]
    return [*(store.key for store in stores), *(job.keys[f.step.name] for f in _fits_in(listed))]


def _union(boxes: Iterable[Box | None]) -> Box | None:
    given = [box for box in boxes if box]
    return reduce(or_, given) if given else None


def split_box(box: Box, size: Size) -> list[Box]:
    """Cut a box into pieces that are counted from its own corner, so that few are needed."""
    corner = box.top, box.left, box.planes.start
    return [piece.moved(*corner) for piece in extent(box.shape).tiles(*size)]
