"""The command line. Commands import the engine only when they run, so that help is quick."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import cache, catalogue, inspect, run, train
from flowtex.cli.demo import demo
from flowtex.cli.evaluate import evaluate
from flowtex.cli.mosaic import mosaic
from flowtex.cli.options import OWN_PROCESS, Command
from flowtex.cli.paint import paint
from flowtex.cli.sample import sample
from flowtex.cli.show import show
from flowtex.errors import FlowtexError, NodeError
from flowtex.run.native import keep_freed_memory
from flowtex.shell import with_wildcards_expanded
from flowtex.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    *(demo, run.run, train.train, paint, mosaic, sample, evaluate),
    *(inspect.check, inspect.plan, inspect.verify, show),
    *(catalogue.graphs, catalogue.nodes, catalogue.schema),
):
    app.command(cls=Command)(command)
app.add_typer(cache.app, name="cache")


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
    """Run the `flowtex` program. Unlike `run_command`, it tunes the whole process for tiles."""
    # Tiles are the parallelism. This must be said before any native library loads.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # The search reads every package's metadata.
    keep_freed_memory()
    # The libraries make a million lasting objects, and sweeping them is a fifth of a short run.
    gc.set_threshold(50_000, 100)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    run_command(with_wildcards_expanded(sys.argv[1:]), own_process=True)


def run_command(arguments: list[str], *, own_process: bool = False) -> None:
    """Run a command, print any mistake, and end by raising `SystemExit`."""
    log, warnings = logging.getLogger("flowtex"), logging.StreamHandler()
    warnings.setFormatter(logging.Formatter("warning: %(message)s"))
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        """Let each message through once, since every plane of a stack would repeat it."""
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    warnings.addFilter(is_new)
    log.addHandler(warnings)
    try:
        app(arguments, prog_name="flowtex", obj=OWN_PROCESS if own_process else None)
    except SystemExit as ended:
        if ended.code == 128 + signal.SIGINT:
            print("stopped; the same command carries on from the cache", file=sys.stderr)
        raise
    except FlowtexError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error.filename or 'flowtex'}: {error.strerror or error}", file=sys.stderr)
        sys.exit(2)
    except NodeError as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        engine = Path(__file__).parents[1]
        own = [f for f in frames if engine not in Path(f.filename).parents]
        print(*traceback.format_list(own), f"error: {error}", sep="", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(warnings)
