"""This module runs the commands behind the window's buttons, each in a process of its own.

So the window does exactly what the commands that it shows would do. A long run does not slow the
brush, and a crash in one does not close the window.
"""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from flowtex.errors import FlowtexError
from flowtex.paint.graphs import GraphChoice, as_setting_text
from flowtex.paint.worker import Activity, Notice, Updates
from flowtex.shell import command_line

CHECK_SECONDS = 0.2
"""A command that prints nothing is checked this often, so that it can still be cancelled."""
_PARTS = re.compile(r"(.*): (\d+) of (\d+) done(, .* left)")
_IMAGE_DONE = re.compile(r"(wrote|measured) .* in [\d.]+ s|error: ")


class ScoreLine(NamedTuple):
    """This is a line of a command's output that gives a held-out score."""

    text: str


class CommandLine(NamedTuple):
    """This is one call of `flowtex`. The window shows its `title` while it runs."""

    title: str
    arguments: Sequence[object]
    images: int = 0
    """It runs on this many images, one after another."""

    def __str__(self) -> str:
        return command_line(["flowtex", *self.arguments])


def flags(graph: GraphChoice, options: Mapping[str, Any]) -> Iterator[object]:
    """Yield the command-line arguments for a graph's settings and plugins, and for `options`."""
    for name, value in graph.settings.items():
        yield from ("--set", f"{name}={as_setting_text(value)}")
    for plugin in graph.plugins:
        yield from ("--plugin", plugin)
    for name, value in options.items():
        flag = name.replace("_", "-")
        if name == "inputs":
            yield from (word for key in value for word in ("--input", f"{key}={value[key]}"))
        elif isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif value is not None:
            yield from (f"--{flag}", _as_word(value))


def execute(commands: Iterable[CommandLine], folder: Path) -> Updates:
    """Run the commands in `folder`, one after another, and yield their progress and warnings.

    Closing the generator stops the command that is running.
    """
    for command in commands:
        yield Activity(command.title)
        done = 0
        with closing(_lines(command, folder)) as lines:
            for line in lines:
                if line.startswith("warning: "):
                    yield Notice(line.removeprefix("warning: "))
                elif line.startswith("held-out "):
                    yield ScoreLine(line)
                done += bool(_IMAGE_DONE.match(line))
                yield _activity(command, line, done) if line else None


def _activity(command: CommandLine, line: str, done: int) -> Activity:
    if command.images > 1:
        return Activity(command.title, min(done, command.images), command.images)
    if parts := _PARTS.fullmatch(line):
        return Activity(f"{command.title}: {parts[1]}{parts[4]}", int(parts[2]), int(parts[3]))
    return Activity(command.title)


def _lines(command: CommandLine, folder: Path) -> Generator[str, None, None]:
    """Run a command and yield each line that it prints, or "" whenever it has been silent a while.

    If the command fails, raise its error message.
    """
    # With -P, a script that lies among the images cannot stand in for a module.
    words = [sys.executable, "-P", "-u", "-m", "flowtex", *map(str, command.arguments)]
    lines, printed = SimpleQueue[str](), []
    with subprocess.Popen(
        words,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
        errors="replace",
    ) as process:
        reader = threading.Thread(target=_read, args=(process.stdout, lines))
        reader.start()
        try:
            while reader.is_alive() or not lines.empty():
                try:
                    printed.append(lines.get(timeout=CHECK_SECONDS))
                except Empty:
                    yield ""
                else:
                    yield printed[-1]
            process.wait()
        finally:
            process.terminate()
            reader.join()
    if process.returncode:
        errors = [line.removeprefix("error: ") for line in printed if line.startswith("error: ")]
        summary = [line for line in printed if re.match(r"\d+ of \d+ images done", line)]
        stopped = f"{command.title} ended with code {process.returncode}. {' '.join(printed[-1:])}"
        raise FlowtexError("\n".join([*summary, *errors]) or stopped)


def _read(output: Iterable[str], lines: SimpleQueue[str]) -> None:
    for line in output:
        lines.put(line.rstrip())


def _as_word(value: Any) -> object:
    """Format an option's value as one argument, with commas for a list or a mapping."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={each}" for key, each in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value
