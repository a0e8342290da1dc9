"""Workers and a place in the cache, and the running of passes on them."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import dask.threaded

from flowtex.graph.graph import Ref
from flowtex.io.sinks import Needs
from flowtex.plan.fits import Fit, Sampling
from flowtex.plan.stages import Stage
from flowtex.plan.steps import Program
from flowtex.run import fitting, native
from flowtex.run.budget import SLACK, Budget, default_memory, resident_bytes
from flowtex.run.fitting import SampleTable
from flowtex.run.forecast import Forecast
from flowtex.run.job import Job
from flowtex.run.passes import Pass, passes_of, task_bytes
from flowtex.run.progress import Progress
from flowtex.run.trials import check_new_nodes
from flowtex.store.cache import Cache, Lease, scratch_cache
from flowtex.store.inputs import Input
from flowtex.store.memory import recent

if TYPE_CHECKING:
    from flowtex.run.cluster import Cluster

Result = TypeVar("Result")
BATCH = 128
"""Tasks a worker in one Dask graph, which bounds the results that wait to be handed on."""


def active_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        try:
            return distributed.default_client()
        except ValueError:
            return None
    return None


class Session(ExitStack):
    """For any number of jobs. Workers are not sought until there is work."""

    def __init__(
        self,
        cache: Cache | None,
        workers: int,
        memory: int | None = None,
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__()
        self.cache = cache or self.enter_context(scratch_cache())
        self.progress = progress or Progress()
        self.budget = Budget(default_memory() if memory is None else memory, workers)
        self._scheduler = scheduler or active_client() or "threads"
        self._client: Any = None
        self._cluster: Cluster | None = None
        self._lease: Lease | None = None
        self._started = False
        self._resident = resident_bytes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> Any:
        self.callback(self.release)
        return super().__exit__(*failure)

    def forecast(
        self, job: Job, passes: Sequence[Pass], outputs: Mapping[Path, Needs] | None = None
    ) -> Forecast:
        remote = self._scheduler not in ("threads", "processes")
        budget = replace(self.budget, assets=sum(asset.memory() for asset in job.plan.assets))
        if self._scheduler == "processes" and not budget.processes:
            each = budget.process + SLACK * max((p.peak for p in passes if p.side), default=0)
            count = max(1, min(budget.workers, int((budget.memory - budget.process) // each)))
            budget = replace(budget, workers=count, processes=count)
        return Forecast(job, passes, budget, remote, outputs or {})

    def admit(self, ahead: Forecast, others: Sequence[Job] = ()) -> None:
        """Refuse all that can be refused, and then get the workers ready."""
        ahead.check()
        check_new_nodes(ahead.job.plan, ahead.image, self.cache)
        self.budget = ahead.budget
        if not self._started:
            self._started = True
            self.enter_context(native.one_blas_thread())
        if self._scheduler != "threads":
            self._connect([ahead.job, *others], ahead.remote)

    def run(self, job: Job, passes: Sequence[Pass], *, quiet: bool = False) -> None:
        tables: dict[Sampling, SampleTable] = {}
        self.hold(key for each in passes for key in _keys(job, each))
        for each in passes:
            title = "" if quiet else each.title
            match each.work:
                case Input() as image if not each.cached:
                    image.copy()
                case Stage(program=program) as stage:
                    job.update_specs(program.targets)
                    job.tally.tiles_reused += each.cached
                    job.tally.reused |= {s.use.name for s in program.steps if s.use and each.cached}
                    peak = task_bytes(job, program, stage.tile) if each.tiles else 0
                    for seconds in self.map(title, Job.make_tile, (job, stage), each.tiles, peak):
                        job.tally.seconds.update(seconds)
                        job.tally.tiles += 1
                case Fit() as fit:
                    self._fit(job, fit, tables, title)
                    self._show_notices(job, fit, quiet)

    def prepare(self, job: Job, program: Program, values: Iterable[Ref] = ()) -> None:
        """Get a job ready to `compute` a program, by fitting what that needs of its image."""
        wanted = dict.fromkeys([*job.plan.needs_of(program), *values])
        self.run(job, passes_of(job, wanted), quiet=True)
        job.update_specs(ref for each in job.plan.run_with(program) for ref in each.targets)

    def map(
        self,
        title: str,
        function: Callable[..., Result],
        shared: tuple[Any, ...],
        items: Sequence[Any],
        peak: int,
        held: int = 0,
        *,
        here: bool = False,
    ) -> Iterator[Result]:
        """`function(*shared, item)` in order, as many at once as fit at `peak` bytes each.

        With `here`, on this process's threads even if there is a cluster.
        """
        if not items:
            return
        held = self.make_room(peak, len(items), held)
        at_once = min(self.budget.at_once(peak, held), len(items))
        with self.progress.task(title, len(items)) if title else nullcontext(_nothing) as done:
            if self._cluster and not here:
                yield from self._cluster.map(function, shared, items, peak, done)
            elif at_once == 1:
                for item in items:
                    yield function(*shared, item)
                    done()
            else:
                callbacks = [(None, None, None, lambda *_: done(), None)]
                # Leaving the pool waits for running tasks, so none outlives an error or Ctrl-C.
                with ThreadPoolExecutor(at_once, "flowtex") as pool:
                    for start in range(0, len(items), BATCH * at_once):
                        batch = enumerate(items[start : start + BATCH * at_once])
                        graph = {("task", n): (partial(function, *shared, i),) for n, i in batch}
                        yield from dask.threaded.get(
                            graph, [*graph], pool=pool, callbacks=callbacks
                        )

    def make_room(self, peak: int, tasks: int = 1, held: int = 0) -> int:
        """Size the store's memory tier to what a pass leaves free.

        Returns `held` with all that the process has kept beyond the budget's base, such as values.
        """
        if peak + held > native.LARGE_BYTES:
            native.release_memory()  # The last pass had arrays of other sizes.
            foreseen = max(self._resident, self.budget.process - native.LARGE_BYTES)
            held += max(resident_bytes() - recent.size - foreseen, 0)
        recent.resize(self.budget.for_tiles(self.budget.needs(peak, tasks, held)))
        return held

    def hold(self, keys: Iterable[str]) -> None:
        """Keep entries from eviction until `release`."""
        if self.cache.limit is not None:
            self._lease = self._lease or self.enter_context(self.cache.lease())
            self._lease.hold(keys)

    def release(self) -> None:
        """The jobs so far are done with, so the cache may shrink to its limit."""
        recent.reset()
        if self._lease and self._lease.keys:
            self._lease.clear()
            self.cache.trim()

    def _fit(self, job: Job, fit: Fit, tables: dict[Sampling, SampleTable], title: str) -> None:
        step, key = fit.step, job.keys[fit.step.name]
        if (found := self.cache.load(key)) is not None:
            job.values |= dict(zip(step.outputs, found, strict=True))
            job.tally.fits_reused += 1
            job.tally.reused.add(step.slot.node)
            return
        if step.op == "reduce":
            made = fitting.reduced(self, [job], fit, title)
        elif sampling := job.plan.samplings.get(step.name):
            if sampling not in tables:
                tables.clear()  # A table is made when its first learner is not found stored.
                tables[sampling] = fitting.image_table(self, job, sampling, title)
            made = fitting.fitted(self, job, [fit], tables[sampling])
        else:
            made = fitting.fitted(self, job, [fit], None)
        job.check_unchanged()
        self.cache.save(key, list(made.values()))
        job.values |= made
        job.tally.fitted += 1

    def _show_notices(self, job: Job, fit: Fit, quiet: bool) -> None:
        for ref in () if quiet else fit.step.outputs:
            if (notice := job.values[ref].attrs.get("notice")) and notice not in job.tally.notices:
                job.tally.notices.append(notice)
                self.progress.warn(f"{job.main.info.name}: {notice}")

    def _connect(self, jobs: Sequence[Job], remote: bool) -> None:
        from flowtex.run.cluster import Cluster, Requirements, connected

        if self._client is None:
            if not remote:
                self.progress.note(f"starting worker processes: {self.budget.processes}")
            self._client = self.enter_context(connected(self._scheduler, self.budget))
        assets = (asset.path for asset in jobs[0].plan.assets)
        files = [*assets, *(file for job in jobs for file in job.files)]
        required = Requirements.of(jobs[0].plan.nodes, self.cache, files, self.hold)
        self._cluster = Cluster(self._client, required, self.budget, remote)
        self._cluster.check(self.progress)


def _keys(job: Job, each: Pass) -> list[str]:
    match each.work:
        case Input(copies=copies):
            return [copy.key for copy in copies]
        case Stage(program=program):
            return [job.stored_key(ref) for ref in program.targets]
        case Fit(step=step):
            return [job.keys[step.name]]
    return []


def _nothing() -> None:
    pass
