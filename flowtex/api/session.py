"""What a run holds open: its scheduler, and its place in the cache."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from flowtex.api.options import Options
from flowtex.plan.plan import Plan
from flowtex.run.budget import PROCESS_BYTES, SLACK, Budget, default_memory
from flowtex.run.cache import Cache, Hold, scratch_cache
from flowtex.run.native import tuned
from flowtex.run.runner import Runner
from flowtex.run.threads import Scheduler, Threads


def active_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        try:
            return distributed.default_client()
        except ValueError:
            return None
    return None


def cache_for(options: Options) -> AbstractContextManager[Cache]:
    if options.cache is False:
        return scratch_cache()
    return nullcontext(Cache.at(None if options.cache is True else options.cache))


class Session(ExitStack):
    """One scheduler for any number of images. Workers are not sought until there is work."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._scheduler = options.scheduler or active_client() or "threads"
        self._memory = default_memory() if options.memory is None else options.memory
        self._client: Any = None
        self._processes = 0

    def __enter__(self) -> Self:
        return self

    @property
    def remote(self) -> bool:
        """Whether tasks run on workers that have memory limits of their own."""
        return self._scheduler not in ("threads", "processes")

    def budget(self, peak: int) -> Budget:
        """For a job whose largest task takes `peak` bytes."""
        workers = self.options.workers
        if self._scheduler != "processes":
            return Budget(self._memory, workers)
        fitting = int((self._memory - PROCESS_BYTES) // (PROCESS_BYTES + peak * SLACK))
        processes = self._processes or max(1, min(workers, fitting))
        return Budget(self._memory, processes, processes)

    @contextmanager
    def runner(
        self, cache: Cache, plan: Plan, files: Iterable[Path], peak: int
    ) -> Iterator[Runner]:
        try:
            with cache.lease() as hold, tuned():
                scheduler = self._scheduler_for(cache, plan, files, self.budget(peak), hold)
                yield Runner(scheduler, self.options.progress, hold)
        finally:
            if self.options.cache:
                cache.prune(self.options.cache_limit)

    def _scheduler_for(
        self, cache: Cache, plan: Plan, files: Iterable[Path], budget: Budget, hold: Hold
    ) -> Scheduler:
        if self._scheduler == "threads":
            return Threads(budget)
        from flowtex.run.cluster import Cluster, Requirements, connected

        if self._client is None:
            if not self.remote:
                self.options.progress.note(f"starting worker processes: {budget.processes}")
            self._client = self.enter_context(connected(self._scheduler, budget))
            self._processes = budget.processes
        required = Requirements.of(plan.nodes, cache, files, hold)
        cluster = Cluster(self._client, required, None if self.remote else budget)
        cluster.check(self.options.progress)
        return cluster
