"""A worker is a thread that does the newest task that it was given, and drops any older one."""

import operator
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from flowtex.run.progress import Progress

Updates = Generator[Any, None, None]
"""A task yields its results as it goes, or None where it may be stopped but has nothing to show."""


class Interrupted(BaseException):
    """This stops a task. The engine would report a subclass of `Exception` as a node's fault."""


class Activity(NamedTuple):
    """This says what a task is doing, and how many of its parts are done."""

    text: str
    done: int = 0
    total: int = 0


class Notice(NamedTuple):
    """This is a warning from the engine."""

    text: str


@dataclass
class _Task:
    work: Callable[[], Updates]
    on_update: Callable[[Any], None]
    on_end: Callable[[BaseException | None], None]
    stopped: threading.Event = field(default_factory=threading.Event)


class Worker(Progress):
    """A worker runs one task at a time, and can stop it wherever it yields.

    If the worker is also the engine's `progress`, it can stop the task between any two tiles.
    `post` gets each callback, and must arrange for it to run in the thread that submits the tasks.
    """

    def __init__(self, post: Callable[[Callable[[], None]], Any] = operator.call) -> None:
        self._post, self._thread = post, ThreadPoolExecutor(1, "flowtex-paint")
        self._newest: _Task | None = None
        self._running: _Task
        self._closed = self._muted = False

    @property
    def idle(self) -> bool:
        return self._newest is None

    def submit(
        self,
        work: Callable[[], Updates],
        on_update: Callable[[Any], None],
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        """Start a task. `on_end` gets any error, but is not called if a newer task replaces it."""
        self.cancel()
        self._newest = _Task(work, on_update, on_end)
        self._thread.submit(self._run, self._newest)

    def cancel(self) -> None:
        if self._newest:
            self._newest.stopped.set()

    def close(self) -> None:
        """Stop the task, and wait for it. No callback is made after this."""
        self._closed = True
        self.cancel()
        self._thread.shutdown()

    def sleep(self, seconds: float) -> None:
        """Wait within a task, and raise `Interrupted` as soon as it is no longer wanted."""
        if self._running.stopped.wait(seconds):
            raise Interrupted

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Keep the engine's progress and warnings from the user during a task."""
        self._muted = True
        try:
            yield
        finally:
            self._muted = False

    def warn(self, text: str) -> None:
        self._report(Notice(text))

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        done = 0

        def advance() -> None:
            nonlocal done
            done += 1
            self._report(Activity(title, done, total))

        self._report(Activity(title, 0, total))
        yield advance

    def _report(self, update: Any) -> None:
        if update is not None and not self._muted:
            self._post(partial(self._deliver, self._running, update))
        self.sleep(0)

    def _run(self, task: _Task) -> None:
        self._running, failure = task, None
        try:
            self.sleep(0)
            with closing(task.work()) as updates:
                for update in updates:
                    self._report(update)
        except (Exception, Interrupted) as error:
            failure = error
        self._post(partial(self._end, task, failure))

    def _deliver(self, task: _Task, update: Any) -> None:
        if not self._closed:
            task.on_update(update)

    def _end(self, task: _Task, failure: BaseException | None) -> None:
        if task is self._newest and not self._closed:
            self._newest = None
            task.on_end(failure)
