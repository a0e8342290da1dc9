"""The command line, with a note of where its CPU time goes once the work has begun.

python metered.py SECONDS.json run GRAPH IMAGE ...
"""

import functools
import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from flowtex import cli

seconds: Counter[str] = Counter()


def timed(kind: str, function: Callable, clock: Callable = time.thread_time) -> Callable:
    @functools.wraps(function)
    def wrapper(*arguments: object, **keywords: object) -> object:
        began = clock()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds[kind] += clock() - began

    return wrapper


def metered(arguments: list[str], run_command: Callable = cli.run_command, **options: bool) -> None:
    """Called by `main`, since libraries must not load before it has set the process up."""
    from flowtex.io import sinks
    from flowtex.run.session import Session
    from flowtex.store.inputs import PlaneInput

    admit = Session.admit

    def begin(session: Session, ahead: object, jobs: object) -> None:
        for node in ahead.job.plan.nodes:
            node.function = timed("nodes", node.function)
        seconds["all"] -= time.process_time()
        admit(session, ahead, jobs)

    Session.admit, PlaneInput.read = begin, timed("files", PlaneInput.read)
    sinks.write = timed("files", sinks.write, time.process_time)
    try:
        run_command(arguments[1:], **options)
    finally:
        seconds["all"] += time.process_time()
        Path(arguments[0]).write_text(json.dumps(seconds))


if __name__ == "__main__":
    cli.run_command = metered
    cli.main()
