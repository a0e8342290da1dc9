"""Running tasks on `dask.distributed` workers that share the cache folder."""

import io
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import dask.config
import distributed

from flowtex.contract import registry
from flowtex.contract.node import Node
from flowtex.errors import FlowtexError, size_text
from flowtex.run import native
from flowtex.run.budget import Budget
from flowtex.run.progress import Progress
from flowtex.store.cache import VALUES, Cache
from flowtex.store.environment import Environment, engine_digest, environment

CONNECT_SECONDS = 10
_STARTER = "FLOWTEX_STARTED_BY"
_LOCAL_SETTINGS = {
    **{f"distributed.nanny.pre-spawn-environ.{n}": v for n, (_, v) in native.ALLOCATOR.items()},
    # This cluster needs no monitoring, which would take the GIL from the tasks.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@dataclass(frozen=True)
class Requirements:
    """What a worker must have in common with the program that sends it tasks."""

    engine: str
    libraries: frozenset[str]
    nodes: tuple[tuple[str, str], ...]
    """The installed nodes, as `module:name`, with fingerprints. Others travel with the tasks."""
    marker: Path
    files: tuple[Path, ...]
    plugin_folders: tuple[str, ...]

    @classmethod
    def of(
        cls,
        nodes: Iterable[Node],
        cache: Cache,
        files: Iterable[Path],
        hold: Callable[[list[str]], None],
    ) -> "Requirements":
        """List what workers must have. This leaves a new file in the cache for them to find."""
        key, nodes = uuid.uuid4().hex, set(nodes)
        hold([key])
        cache.save(key, [])
        installed = sorted((node.address, node.fingerprint) for node in nodes if node.installed)
        plugins = (node for node in nodes if node.source_digest and not node.installed)
        folders = {str(Path(node.function.__code__.co_filename).parent) for node in plugins}
        marker = cache.entry(key) / VALUES
        libraries = frozenset(each.libraries for each in cache.environments)
        paths = marker, tuple(files), tuple(sorted(folders))
        return cls(engine_digest(), libraries, tuple(installed), *paths)


@lru_cache(maxsize=16)
def _unmet(required: Requirements) -> str | None:
    """Return what this worker lacks, if anything."""
    if engine_digest() != required.engine:
        return "has another version of flowtex. Install the same one everywhere and restart it"
    if environment().libraries not in required.libraries:
        return "has other libraries than the workers that the run began with. Install the same ones"
    registry.available()
    for address, fingerprint in required.nodes:
        module, _, name = address.partition(":")
        node = getattr(sys.modules.get(module), name, None)
        if not isinstance(node, Node) or node.fingerprint != fingerprint:
            return f"has other code for the node '{name}'. Install the same version and restart it"
    if not required.marker.exists():
        folder = required.marker.parents[2]
        return f"does not share the folder {folder}. Name one that all machines mount with --cache"
    for file in required.files:
        if not file.exists():
            return f"cannot see {file}. Put the inputs on a shared disk or at a URL"
    sys.path += [folder for folder in required.plugin_folders if folder not in sys.path]
    return None


class _Pickler(cloudpickle.Pickler):
    """This pickler can also send a plugin's function that has `functools.cache`.

    Such a function is otherwise sent by its name, which a worker cannot import.
    """

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type(_unpickled)):
            home = thing.__wrapped__.__module__
            if home == "__main__" or home in cloudpickle.list_registry_pickle_by_value():
                return _cached, (thing.__wrapped__, thing.cache_parameters())
        return super().reducer_override(thing)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


def _pickled(thing: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


_unpickled = lru_cache(maxsize=2)(cloudpickle.loads)


def run_task(required: Requirements, payload: bytes, item: Any) -> Any:
    """Run a task on this worker, which may have joined after the others were checked."""
    if cause := _unmet(required):
        raise FlowtexError(f"the worker {distributed.get_worker().address} {cause}.")
    function, shared = _unpickled(payload)
    with native.one_blas_thread():
        return function(*shared, item)


@dataclass(frozen=True)
class Cluster:
    client: distributed.Client
    required: Requirements
    budget: Budget
    remote: bool
    """Workers on other machines are held to their own memory limits, and not to the budget's."""

    def check(self) -> None:
        for address, cause in _on_workers(self.client, _unmet, self.required).items():
            if cause:
                raise FlowtexError(f"the worker {address} {cause}.")

    def map(
        self,
        function: Callable[..., Any],
        shared: tuple[Any, ...],
        items: Sequence[Any],
        peak: int,
        done: Callable[[], None],
    ) -> Iterator[Any]:
        # A task's result, unlike scattered data, is made again if its worker dies.
        payload = self.client.submit(bytes, _pickled((function, shared)), pure=False)
        running: dict[distributed.Future, int] = {}
        finished, results = distributed.as_completed(loop=self.client.loop), {}
        sent = 0
        try:
            for index in range(len(items)):
                if index % 32 == 0:
                    at_once = self._at_once(peak)
                while index not in results:
                    while len(running) < at_once and sent < len(items):
                        task = (run_task, self.required, payload, items[sent])
                        future = self.client.submit(*task, pure=False)
                        running[future], sent = sent, sent + 1
                        finished.add(future)
                    future = next(finished)
                    results[running.pop(future)] = future.result()
                    done()
                yield results.pop(index)
        except (distributed.KilledWorker, CancelledError) as error:
            raise FlowtexError(
                f"the cluster could not finish a task: {error}\nRun the same command to resume."
            ) from None
        finally:
            if running and self.client.status == "running":
                self.client.cancel(list(running))

    def _workers(self) -> list[dict[str, Any]]:
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def _at_once(self, peak: int) -> int:
        """Return how many tasks to keep in flight. If memory allows, one waits for each thread."""
        workers = self._workers()
        threads = sum(worker["nthreads"] for worker in workers)
        process = self.budget.process
        if not self.remote:
            fitting = self.budget.at_once(peak)
        else:
            limits = [(worker["nthreads"], worker["memory_limit"] or 2**60) for worker in workers]
            fitting = sum(min(n, max(limit - process, 0) // peak) for n, limit in limits)
        if workers and not fitting:
            raise FlowtexError(
                f"a task needs a worker with {size_text(peak + process)} of memory. "
                "Raise the workers' limit, or lower --tile."
            )
        return max(2 * threads if fitting >= threads else fitting, 1)


def environments_of(client: distributed.Client, progress: Progress) -> set[Environment]:
    if not client.scheduler_info()["workers"]:
        progress.note("waiting for a worker to join the cluster")
        client.wait_for_workers(1)
    return {Environment(*each) for each in _on_workers(client, environment).values()}


def _on_workers(client: distributed.Client, *call: Any) -> dict[str, Any]:
    for address, answer in (answers := client.run(*call, on_error="return")).items():
        if isinstance(answer, Exception):
            raise FlowtexError(
                f"the worker {address} cannot run flowtex ({answer}). Install the same version."
            )
    return answers


@contextmanager
def connected(scheduler: Any, budget: Budget) -> Iterator[distributed.Client]:
    """Yield a client for `processes` or for an address. A client that is passed in stays open."""
    with ExitStack() as stack:
        if scheduler == "processes":
            scheduler = stack.enter_context(_local_cluster(budget.processes))
        if not isinstance(scheduler, distributed.Client):
            try:
                client = distributed.Client(
                    scheduler, timeout=CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise FlowtexError(f"no Dask scheduler answers at {scheduler}: {error}") from None
            scheduler = stack.enter_context(client)
        yield scheduler


@contextmanager
def _local_cluster(processes: int) -> Iterator[distributed.LocalCluster]:
    # A new process imports the program that started it, so an unguarded script arrives here again.
    if os.environ.get(_STARTER) == str(os.getppid()):
        sys.exit(1)
    before = dict(os.environ)  # Dask sets its workers' variables in this process.
    os.environ[_STARTER] = str(os.getpid())
    try:
        with dask.config.set(_LOCAL_SETTINGS):
            cluster = distributed.LocalCluster(
                n_workers=processes,
                threads_per_worker=1,
                memory_limit=0,
                host="127.0.0.1",
                dashboard_address=None,
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        raise FlowtexError(
            f"worker processes did not start ({error}). In a script, call flowtex under "
            '`if __name__ == "__main__":`.'
        ) from None
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    with cluster:
        yield cluster
