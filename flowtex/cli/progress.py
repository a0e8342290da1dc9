"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from flowtex.run.progress import Progress

LINE_SECONDS = 10


class LineProgress(Progress):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        done, started = 0, time.monotonic()
        said = started

        def advance() -> None:
            nonlocal done, said
            done, now = done + 1, time.monotonic()
            if now - said >= LINE_SECONDS and done < total:
                left = timedelta(seconds=round((now - started) * (total - done) / done))
                self.note(f"{title}: {done} of {total} done, {left} left")
                said = now

        self.note(title if total == 1 else f"{title}: {total} parts")
        yield advance


class BarProgress(LineProgress):
    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        from rich import progress as bars
        from rich.console import Console

        columns = (
            bars.TextColumn("{task.description:<44.44}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
        )
        with bars.Progress(*columns, console=Console(stderr=True)) as shown:
            task = shown.add_task(title, total=total)
            yield lambda: shown.advance(task)


def progress_for_stderr() -> Progress:
    return BarProgress() if sys.stderr.isatty() else LineProgress()
