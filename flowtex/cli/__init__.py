"""The command line. Commands import the engine only when they run, so that help is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import cache, catalogue, inspect, run, train
from flowtex.cli.demo import demo
from flowtex.cli.evaluate import evaluate
from flowtex.cli.show import show
from flowtex.errors import FlowtexError, NodeError
from flowtex.run.native import share_one_heap
from flowtex.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run": [demo, run.run, train.train, evaluate],
    "Inspect": [inspect.check, inspect.plan, show, inspect.verify],
    "Look up": [catalogue.graphs, catalogue.nodes, catalogue.schema],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(cache.app, name="cache", rich_help_panel="Look up")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"flowtex {VERSION}")
        raise typer.Exit


@app.callback()
def flowtex(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Colour and texture analysis of images of any size. To see it work: flowtex demo"""


def main() -> None:
    # Tiles are the parallelism. This must be said before any native library loads.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    share_one_heap()
    # The libraries make a million lasting objects, and sweeping them is a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings = logging.StreamHandler()
    warnings.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("flowtex").handlers = [warnings]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="flowtex")
    except FlowtexError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except NodeError as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        engine = Path(__file__).parents[1]
        own = [f for f in frames if engine not in Path(f.filename).parents]
        print(*traceback.format_list(own), f"error: {error}", sep="", file=sys.stderr)
        sys.exit(1)
