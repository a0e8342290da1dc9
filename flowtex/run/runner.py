"""The passes of a run, in order, each skipping what the cache already holds."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xarray as xr

from flowtex.contract.window import BLOCK, Box
from flowtex.graph.graph import Ref
from flowtex.plan.execute import Seconds, value_of
from flowtex.plan.passes import Fitting, Wave, needs
from flowtex.plan.stages import Stage
from flowtex.plan.steps import Program, Step, extent
from flowtex.run import sampling
from flowtex.run.cache import Hold
from flowtex.run.estimate import task_bytes
from flowtex.run.fitting import Table, blocks_of, combined, no_data, reduce_block
from flowtex.run.job import Job
from flowtex.run.native import release_memory
from flowtex.run.progress import Progress
from flowtex.run.sampling import Piece
from flowtex.run.threads import Scheduler


@dataclass
class Tally:
    """What a run did."""

    seconds: Seconds = field(default_factory=Seconds)
    reused: set[str] = field(default_factory=set)
    """The nodes of which something came from the cache."""
    fitted: int = 0
    fits_reused: int = 0
    tiles: int = 0
    tiles_reused: int = 0

    def __str__(self) -> str:
        counts = [(self.tiles_reused, self.tiles, "tiles"), (self.fits_reused, self.fitted, "fits")]
        parts = [f"{old} of {old + new} {what}" for old, new, what in counts if old + new]
        return f"reused {' and '.join(parts)} from the cache"


@dataclass
class Runner:
    scheduler: Scheduler
    progress: Progress
    hold: Hold
    tally: Tally = field(default_factory=Tally)
    _counted: set[tuple[Stage, Box]] = field(default_factory=set)

    def map(
        self, title: str, function: Any, shared: Any, items: Sequence[Any], peak: int
    ) -> Iterator[Any]:
        with self.progress.task(title, len(items)) as done:
            yield from self.scheduler.map(function, shared, items, peak, done)
        release_memory()  # The next pass has arrays of other sizes.

    def quietly(self) -> "Runner":
        """For work that is repeated for each of many images."""
        return replace(self, progress=Progress(), tally=Tally(), _counted=set())

    def prepare(self, job: Job) -> None:
        """Get the job's images ready to be read by tasks."""
        for each in filter(None, (*job.inputs.values(), job.labels)):
            if each.copies:
                self.hold(copy.key for copy in each.copies)
                each.prepare()

    def resolve(self, job: Job, refs: Iterable[Ref]) -> None:
        """Give the job the values that `refs` need. What only a cached value needed is skipped."""
        steps, fittings = job.plan.steps, job.plan.fittings
        every_value = [each.step.outputs[0] for each in fittings]
        wanted, missing = needs(steps, refs, every_value), []
        for fitting in reversed(fittings):
            step = fitting.step
            if (
                step.name in wanted
                and step.outputs[0] not in job.values
                and not self._load(job, step)
            ):
                wanted |= needs(steps, (*step.inputs.values(), *step.values.values()), every_value)
                missing.append(fitting)
        tables: dict[Wave, Table] = {}
        for fitting in reversed(missing):
            if fitting.step.outputs[0] not in job.values:
                made = self._fit(job, fitting, tables)
                job.values |= made
                job.cache.save(job.keys[fitting.step.name], list(made.values()))
                self.tally.fitted += 1

    def settle(self, job: Job, refs: Iterable[Ref]) -> list[Stage]:
        """Get ready to read the stored rasters `refs`. Returns the stages behind them, in order."""
        stages: list[Stage] = []
        wanted = set(refs)
        for stage in reversed(job.plan.stages):
            if wanted.intersection(stage.program.targets):
                stages.insert(0, stage)
                wanted.update(stage.program.sources)
        if new := [ref for s in stages for ref in s.program.targets if ref not in job.specs]:
            self._show_notices(job, new)
            job.specs |= job.plan.specs_given(job.values, new)
            self.hold(map(job.key, new))
        return stages

    def _show_notices(self, job: Job, refs: Sequence[Ref]) -> None:
        steps, known = job.plan.steps, set(job.values)
        needed = needs(steps, refs, known)
        self.resolve(job, [s.outputs[0] for n, s in steps.items() if n in needed and s.makes_value])
        notices = (value.attrs.get("notice") for r, value in job.values.items() if r not in known)
        for notice in dict.fromkeys(filter(None, notices)):
            self.progress.warn(f"{job.main.info.name}: {notice}")

    def render(self, job: Job, wanted: Mapping[Ref, Box]) -> None:
        """Put in the cache the tiles that the `wanted` cells of stored rasters lie in."""
        stages, whole = self.settle(job, wanted), extent(job.shape, 1)
        needed: dict[Stage, set[Box]] = {stage: set() for stage in stages}

        def ask(boxes: Mapping[Ref, Box]) -> None:
            for ref in boxes.keys() & job.specs.keys():
                side, pixels = job.plan.stage_of[ref].tile, boxes[ref].refined(job.specs[ref].step)
                covering = pixels.aligned(side) & whole
                needed[job.plan.stage_of[ref]].update(covering.tiles(side))

        ask(wanted)
        todo = {}
        for stage in reversed(stages):
            todo[stage] = sorted(tile for tile in needed[stage] if not job.has_tile(stage, tile))
            first_time = {tile for tile in needed[stage] if (stage, tile) not in self._counted}
            self._counted |= {(stage, tile) for tile in first_time}
            if reused := first_time.difference(todo[stage]):
                self.tally.tiles_reused += len(reused)
                self.tally.reused |= {step.use.name for step in stage.program.steps if step.use}
            if stored := job.specs.keys() & stage.program.sources:
                for tile in todo[stage]:
                    boxes = stage.program.windows(stage.wanted(tile, job.specs), job.shape)
                    ask({ref: boxes[ref] for ref in stored})
        for stage in filter(todo.get, stages):
            self.prepare(job)
            peak = task_bytes(job, stage.program, stage.tile)
            title = f"computing {job.plan.title(stage.program.targets)}"
            for seconds in self.map(title, _make_tile, (job, stage), todo[stage], peak):
                self.tally.seconds.update(seconds)
                self.tally.tiles += 1

    def table(
        self, jobs: Sequence[Job], wave: Wave, points: Any, places: Sequence[tuple[int, Box]]
    ) -> list[xr.Dataset]:
        """Compute a wave's columns at `points`, whose pieces are the windows `places`."""
        pieces: list[Piece] = sampling.pieces_for(points, places)
        largest = max(pieces, key=lambda piece: max(piece.box.shape))
        peak = task_bytes(jobs[largest.image], wave.program, max(largest.box.shape))
        title = f"fitting {wave.title}"
        parts = list(
            self._timed(self.map(title, sampling.sample, (jobs, wave.program), pieces, peak))
        )
        return sampling.joined(parts, points)

    def reduce(self, jobs: Sequence[Job], step: Step) -> dict[Ref, xr.Dataset]:
        program = jobs[0].plan.program_for(step)
        for job in jobs:
            self.prepare(job)
            stored = job.plan.stage_of.keys() & program.sources
            self.render(job, {ref: extent(job.shape, job.plan.specs[ref].step) for ref in stored})
        blocks = [
            (image, block) for image, job in enumerate(jobs) for block in blocks_of(job, step)
        ]
        peak = max(task_bytes(job, program, BLOCK) for job in jobs)
        tasks = self.map(
            f"gathering {step.slot.node}", reduce_block, (jobs, step, program), blocks, peak
        )
        return {Ref(step.name): combined(step, self._timed(tasks), jobs[0].main.info.name)}

    def fit(self, fitting: Fitting, table: Table | None, values: Any) -> dict[Ref, xr.Dataset]:
        """Run a learner on its table, or a step between values."""
        started = time.thread_time()
        made = table.fit(fitting, values) if table else value_of(fitting.step, {}, values)
        self.tally.seconds[fitting.step.slot.node] += time.thread_time() - started  # type: ignore[assignment]
        return made

    def _timed(self, results: Iterable[tuple[Any, Seconds]]) -> Iterator[Any]:
        for result, seconds in results:
            self.tally.seconds.update(seconds)
            yield result

    def _load(self, job: Job, step: Step) -> bool:
        self.hold([job.keys[step.name]])
        if (found := job.cache.load(job.keys[step.name])) is None:
            return False
        job.values |= dict(zip(step.outputs, found, strict=True))
        self.tally.fits_reused += 1
        self.tally.reused.add(step.slot.node)
        return True

    def _fit(self, job: Job, fitting: Fitting, tables: dict[Wave, Table]) -> dict[Ref, xr.Dataset]:
        if fitting.step.op == "reduce":
            return self.reduce([job], fitting.step)
        if (wave := fitting.wave) and wave not in tables:
            tables[wave] = Table(wave, self._image_table(job, wave))
        return self.fit(fitting, tables[wave] if wave else None, job.values)

    def _image_table(self, job: Job, wave: Wave) -> list[xr.Dataset]:
        key = job.table_key(wave)
        self.hold([key])
        if (table := job.cache.load(key)) is None:
            self.resolve(job, wave.program.targets)
            self.prepare(job)
            strata, side = sampling.strata(job.shape)
            peak = task_bytes(job, Program((), (), ()), side)
            picks = self.scheduler.map(
                sampling.pick_in_stratum, (job, side, wave.count), strata, peak, lambda: None
            )
            blocks, candidates = zip(*picks, strict=True)
            if not len(points := sampling.lowest(candidates, wave.count)):
                raise no_data(job.main.info.name)
            table = self.table([job], wave, points, [(0, block) for block in blocks])
            job.cache.save(key, table)
        return table


def _make_tile(shared: tuple[Job, Stage], tile: Box) -> Seconds:
    job, stage = shared
    return job.make_tile(stage, tile)
