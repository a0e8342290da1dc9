"""Each button that writes a file runs commands of flowtex, in a process of their own.

So the window does just what it shows, and a long run neither slows nor endangers the painting.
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
from flowtex.paint.graphs import GraphChoice, as_typed
from flowtex.paint.worker import Activity, Notice, Updates
from flowtex.shell import command_line

CHECK_SECONDS = 0.2
"""A command that says nothing can still be cancelled after this long."""
_PARTS = re.compile(r"(.*): (\d+) of (\d+) done(, .* left)")
_IMAGE_DONE = re.compile(r"(wrote|measured) .* in [\d.]+ s|error: ")


class Finding(NamedTuple):
    """This is a line of a command's output that the user should see, such as a score."""

    text: str


class CommandLine(NamedTuple):
    title: str
    arguments: Sequence[object]
    images: int = 0
    """It runs on this many images, one after another."""

    def __str__(self) -> str:
        return command_line(["flowtex", *self.arguments])


def flags(graph: GraphChoice, options: Mapping[str, Any]) -> Iterator[object]:
    """Yield the words that give a graph's settings and plugins, and options, to a command."""
    for name, value in graph.settings.items():
        yield from ("--set", f"{name}={as_typed(value)}")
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
                    yield Finding(line)
                done += bool(_IMAGE_DONE.match(line))
                yield _activity(command, line, done) if line else None


def _activity(command: CommandLine, line: str, done: int) -> Activity:
    if command.images > 1:
        return Activity(command.title, min(done, command.images), command.images)
    if parts := _PARTS.fullmatch(line):
        return Activity(f"{command.title}: {parts[1]}{parts[4]}", int(parts[2]), int(parts[3]))
    return Activity(command.title)


def _lines(command: CommandLine, folder: Path) -> Generator[str, None, None]:
    """Yield what a command prints, and "" now and then. Raise its message if it fails."""
    # With -P, a script that lies among the images cannot stand in for a module.
    words = [sys.executable, "-P", "-u", "-m", "flowtex", *map(str, command.arguments)]
    lines, said = SimpleQueue[str](), []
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
                    said.append(lines.get(timeout=CHECK_SECONDS))
                except Empty:
                    yield ""
                else:
                    yield said[-1]
            process.wait()
        finally:
            process.terminate()
            reader.join()
    if process.returncode:
        errors = [line.removeprefix("error: ") for line in said if line.startswith("error: ")]
        summary = [line for line in said if re.match(r"\d+ of \d+ images done", line)]
        stopped = f"{command.title} ended with code {process.returncode}. {' '.join(said[-1:])}"
        raise FlowtexError("\n".join([*summary, *errors]) or stopped)


def _read(output: Iterable[str], lines: SimpleQueue[str]) -> None:
    for line in output:
        lines.put(line.rstrip())


def _as_word(value: Any) -> object:
    """Format a project's setting as one argument, with commas for a list or a mapping."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={each}" for key, each in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value
