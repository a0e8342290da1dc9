"""Work off the window's thread, one piece after another, on napari's workers."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QThreadPool

from flowtex.paint.preview import Cancelled, Watch

THREADS = 4
"""Qt's pool has one for each core, and on one core the picture would wait for a training."""


def _ignore(_: Any) -> None:
    pass


@dataclass
class Errand:
    work: Callable[[], Iterator[Any]]
    on_news: Callable[[Any], None] = _ignore
    on_end: Callable[[BaseException | None], None] = _ignore
    """Gets what was raised, if anything. It is not called if the errand gave way to another."""
    gives_way: bool = True
    """Whether a later errand takes its place."""
    failure: BaseException | None = None


class _Work(partial[Iterator[Any]]):
    def __str__(self) -> str:
        """Name the work in the question that napari asks when the window is closed."""
        return "flowtex's work. The strokes are saved; a model or result in the making is not."


class Errands(QObject):
    def __init__(self, watch: Watch | None = None) -> None:
        super().__init__()
        self._watch = watch or Watch()
        self._waiting: deque[Errand] = deque()
        self._current: Errand | None = None
        self._working = threading.Lock()
        self._closed = False
        pool = QThreadPool.globalInstance()
        pool.setMaxThreadCount(max(pool.maxThreadCount(), THREADS))

    @property
    def idle(self) -> bool:
        return self._current is None

    def add(self, errand: Errand) -> None:
        self._waiting = deque([*(each for each in self._waiting if not each.gives_way), errand])
        self._watch.outdated = self._current is not None and self._current.gives_way
        self._start()

    def cancel(self) -> None:
        """The errand in hand, at its next tile, and those that wait."""
        dropped, self._waiting = self._waiting, deque()
        self._watch.cancelled = True
        for errand in dropped:
            if not errand.gives_way:
                errand.on_end(Cancelled())

    def hurry(self) -> None:
        """Stop the errand in hand at its next tile, if it is one that gives way."""
        if self._current and self._current.gives_way:
            self._watch.cancelled = self._watch.outdated = True

    def close(self) -> None:
        """Returns once nothing runs."""
        self._closed = self._watch.cancelled = True
        with self._working:
            self._waiting.clear()

    def _start(self) -> None:
        if self._current or not self._waiting or self._closed:
            return
        self._current = self._waiting.popleft()
        self._watch.cancelled = False
        self._watch.outdated = False
        links = {"yielded": self._tell, "finished": self._end}
        create_worker(_Work(self._steps), _connect=links)

    def _steps(self) -> Iterator[Any]:
        """Do the errand in the worker, and keep its error. napari would hang on a RuntimeError."""
        errand = self._current  # Not an argument, since napari keeps those for good.
        assert errand
        try:
            steps = errand.work()
            while True:
                with self._working:
                    if self._watch.cancelled or self._watch.outdated:
                        raise Cancelled
                    news = next(steps)
                if news is not None:
                    yield news
        except StopIteration:
            pass
        except (Exception, Cancelled) as error:
            errand.failure = error

    def _tell(self, news: Any) -> None:
        if self._current and not self._closed:
            self._current.on_news(news)

    def _end(self) -> None:
        errand, self._current = self._current, None
        try:
            if errand and not (self._closed or self._watch.outdated):
                errand.on_end(errand.failure)
        finally:
            self._start()
