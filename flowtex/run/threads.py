"""Running tasks on Dask's threaded scheduler, and what any scheduler must offer."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import dask.threaded

from flowtex.run.budget import Budget

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
BATCH = 128
"""Tasks a worker in one Dask graph, which bounds the results that wait to be handed on."""


class Scheduler(Protocol):
    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        peak: int,
        done: Callable[[], None],
    ) -> Iterator[Result]:
        """One task an item, as many at once as fit at `peak` bytes each. Results come in order."""


@dataclass(frozen=True)
class Threads:
    budget: Budget

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        peak: int,
        done: Callable[[], None],
    ) -> Iterator[Result]:
        at_once = self.budget.at_once(peak)
        callbacks = [(None, None, None, lambda *_: done(), None)]
        # Leaving the pool waits for running tasks, so that none outlives an error or Ctrl-C.
        with ThreadPoolExecutor(at_once, "flowtex") as pool:
            for start in range(0, len(items), BATCH * at_once):
                batch = enumerate(items[start : start + BATCH * at_once])
                graph = {("task", i): (partial(function, shared, item),) for i, item in batch}
                yield from dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks)
