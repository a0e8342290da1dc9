"""A session holds workers, a memory budget and a lease on the cache."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import dask.threaded

from flowtex.io.sinks import Needs
from flowtex.run import native
from flowtex.run.budget import SLACK, Budget, default_memory, resident_bytes
from flowtex.run.forecast import Forecast
from flowtex.run.job import Job, largest_of
from flowtex.run.passes import Pass
from flowtex.run.progress import Progress
from flowtex.run.trials import check_new_nodes
from flowtex.store.cache import Cache, Lease, scratch_cache
from flowtex.store.tiles import USUAL_BYTES, recent

if TYPE_CHECKING:
    from flowtex.run.cluster import Cluster

Result = TypeVar("Result")
BATCH = 32
"""Each Dask graph has this many tasks for each worker, which bounds the results that wait."""
PLANE_BYTES = 100_000
"""The memory that each plane's headers and keys take while its stack is open."""


def active_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        try:
            return distributed.default_client()
        except ValueError:
            return None
    return None


class Session(ExitStack):
    """A session serves any number of runs. It starts no worker process until there is work."""

    def __init__(
        self,
        cache: Cache | None,
        workers: int,
        memory: int | None = None,
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__()
        self._cache = cache or self.enter_context(scratch_cache())
        self.progress = progress or Progress()
        self.budget = Budget(default_memory() if memory is None else memory, workers)
        self._scheduler = scheduler or active_client() or "threads"
        self.remote = self._scheduler not in ("threads", "processes")
        self._cluster: Cluster | None = None
        self._lease: Lease | None = None
        self._started = False
        self._resident = resident_bytes()
        self.assumed: dict[tuple[str, str], tuple[str, str]] = {}
        """What each node assumed of the first image, with that image's name, by graph and node."""

    def __exit__(self, *failure: Any) -> Any:
        self.callback(self.release)
        return super().__exit__(*failure)

    @cached_property
    def cache(self) -> Cache:
        """The cache, whose keys include the libraries and processors of a cluster's workers.

        So a cluster's results are never taken for this machine's own.
        """
        if not self.remote:
            return self._cache
        from flowtex.run.cluster import environments_of

        ours, theirs = self._cache.environments[0], environments_of(self._client, self.progress)
        return replace(self._cache, environments=(ours, *sorted(theirs)))

    @cached_property
    def _client(self) -> Any:
        from flowtex.run.cluster import connected

        if not self.remote:
            self.progress.note(f"starting worker processes: {self.budget.processes}")
        return self.enter_context(connected(self._scheduler, self.budget))

    def forecast(
        self,
        jobs: Sequence[Job],
        passes: Sequence[Pass],
        outputs: Mapping[Path, Needs] | None = None,
    ) -> Forecast:
        job = largest_of(jobs)
        planes = sum(len(each.main.planes) for each in jobs)
        assets = sum(asset.memory() for asset in job.plan.assets)
        budget = replace(self.budget, assets=assets + PLANE_BYTES * (planes - 1))
        if self._scheduler == "processes" and not budget.processes:
            each = budget.process + SLACK * max((p.peak for p in passes if p.size), default=0)
            count = max(1, min(budget.workers, int((budget.memory - budget.process) // each)))
            budget = replace(budget, workers=count, processes=count)
        return Forecast(job, passes, budget, self.remote, outputs or {})

    def admit(self, ahead: Forecast, jobs: Sequence[Job]) -> None:
        """Check that a run fits and that its new nodes have no seams, and start the workers."""
        ahead.check()
        check_new_nodes(ahead.job.plan, ahead.image, self.cache)
        self.budget = ahead.budget
        if not self._started:
            self._started = True
            self.enter_context(native.one_blas_thread())
        if self._scheduler != "threads":
            self._connect(jobs)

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
        """Yield `function(*shared, item)` in order, running as many at once as memory allows.

        With `here`, on this process's threads even if there is a cluster.
        """
        if not items:
            return
        work = native.one_blas_thread()(partial(function, *shared))
        with self.task(title, len(items)) as done:
            while items:
                # What the caller keeps of the results, such as a table, leaves ever less room.
                in_use = self.make_room(peak, len(items), held)
                if self._cluster and not here:
                    yield from self._cluster.map(function, shared, items, peak, done)
                    return
                at_once = min(self.budget.at_once(peak, in_use), len(items))
                batch, items = items[: BATCH * at_once], items[BATCH * at_once :]
                tasks = {("task", n): (partial(work, item),) for n, item in enumerate(batch)}
                if at_once == 1:
                    for (task,) in tasks.values():
                        yield task()
                        done()
                    continue
                callbacks = [(None, None, None, lambda *_: done(), None)]
                # Leaving the pool waits for running tasks, so none outlives an error or Ctrl-C.
                with ThreadPoolExecutor(at_once, "flowtex") as pool:
                    yield from dask.threaded.get(tasks, [*tasks], pool=pool, callbacks=callbacks)

    def task(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        """Show the progress of `total` parts, unless there is no title."""
        return self.progress.task(title, total) if title else nullcontext(lambda: None)

    def make_room(self, peak: int, tasks: int = 1, held: int = 0) -> int:
        """Resize the store's cache in memory to what a pass leaves free.

        Return `held`, plus any memory that the process has kept beyond the budget, as for values.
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
        """Release the cache entries of the runs so far, and trim the cache to its limit."""
        recent.resize(0)
        recent.resize(USUAL_BYTES)
        if self._lease and self._lease.keys:
            self._lease.clear()
            self.cache.trim()

    def _connect(self, jobs: Sequence[Job]) -> None:
        from flowtex.run.cluster import Cluster, Requirements

        assets = (asset.path for asset in jobs[0].plan.assets)
        files = dict.fromkeys([*assets, *(file for job in jobs for file in job.files)])
        required = Requirements.of(jobs[0].plan.nodes, self.cache, files, self.hold)
        self._cluster = Cluster(self._client, required, self.budget, self.remote)
        self._cluster.check()
