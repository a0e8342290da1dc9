"""The arguments and options that commands share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from flowtex.errors import FlowtexError

if TYPE_CHECKING:
    from flowtex.api.pipeline import Pipeline

OWN_PROCESS = "own process"
"""A command's context holds this if the process is the `flowtex` program."""


class Command(TyperCommand):
    """This command refuses an option that is given twice, where the last would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise FlowtexError(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        # The shortcuts import xarray and numba, which only commands that take a graph need.
        if ctx.obj == OWN_PROCESS and "graph" in ctx.params:
            from flowtex.cli.startup import take_shortcuts

            take_shortcuts()
        return super().invoke(ctx)


def _option(flags: str, metavar: str | None, text: str) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=text, show_default=False)


Graph = Annotated[
    str, typer.Argument(metavar="GRAPH", help="A graph file, a shipped graph's name, or a model.")
]
Image = Annotated[str, typer.Argument(metavar="IMAGE", help="A path or URL.")]
Settings = Annotated[
    list[str] | None, _option("--set", "NAME=VALUE", "A graph's parameter, or node.param.")
]
Plugins = Annotated[list[Path] | None, _option("--plugin", "FILE.py", "A file of your own nodes.")]
Outputs = Annotated[
    list[str] | None,
    _option("--output", "NAME", "An output or inner node. Repeatable. Default: the first output."),
]
Overwrite = Annotated[bool, _option("--overwrite", None, "Replace what flowtex did not write.")]
Report = Annotated[Path | None, _option("--report", "FILE.html", "Also write a page of pictures.")]
ClassField = Annotated[
    str | None, _option("--class-field", "NAME", "The polygons' property that is the class.")
]
Unlabelled = Annotated[
    str | None,
    _option(
        "--unlabelled",
        "0|255|none",
        "Which value or colour of a mask is no label. Needed only where that is not clear.",
    ),
]
CacheFolder = Annotated[
    Path | None, _option("--cache", "DIR", "The cache folder, as FLOWTEX_CACHE sets it.")
]
CacheLimit = Annotated[
    str | None, _option("--cache-limit", "20GB", "As FLOWTEX_CACHE_LIMIT sets it.")
]
NoData = Annotated[str | None, _option("--nodata", "VALUE", "An undeclared fill value, or none.")]
Plane = Annotated[
    str | None, _option("--plane", "z=3,t=0", "Only this plane of a stack. Default: all.")
]
ByPlane = Annotated[bool, _option("--by-plane", None, "Keep the planes of a volume apart.")]
Axes = Annotated[str | None, _option("--axes", "yxc", "For an array with no names.")]


def _text(flag: str, metavar: str, text: str) -> Any:
    return Annotated[str | None, _option(flag, metavar, text)]


RESOURCES: dict[str, Any] = {
    "workers": Annotated[
        int | None, _option("--workers", "N", "Tiles at once, at most. Default: all cores.")
    ],
    "memory": _text("--memory", "2GB", "Peak memory. Default: half of what is free."),
    "cache": CacheFolder,
    "no_cache": Annotated[bool, _option("--no-cache", None, "Reuse nothing and keep nothing.")],
    "cache_limit": CacheLimit,
}
SCHEDULER = {"scheduler": _text("--scheduler", "WHERE", "threads, processes or tcp://HOST:PORT.")}
TILES: dict[str, Any] = {
    "tile": Annotated[int | None, _option("--tile", "N", "A tile's side in pixels.")],
    "every_pixel": Annotated[
        bool, _option("--every-pixel", None, "Classify a plain background too, such as glass.")
    ],
}
ROI = {"roi": _text("--roi", "X,Y,W,H", "Only this crop, in the file's finest pixels.")}
READING: dict[str, Any] = {
    "inputs": Annotated[
        list[str] | None,
        _option(
            "--input",
            "NAME=PATH",
            "A further input of the graph. PATH may hold {stem} or {stem:OLD=NEW}. "
            "NAME.OPTION=VALUE gives it an option of its own, such as image.axes=cyx.",
        ),
    ],
    "bands": _text("--bands", "4,3,2", "By number from 1, or name."),
    "level": Annotated[int | None, _option("--level", "N", "Of a pyramid; 0 is the finest.")],
    "pixel_size": _text(
        "--pixel-size", "2um", "Resample to this. A bare number is in the file's unit."
    ),
    "stated_pixel_size": _text(
        "--stated-pixel-size", "5.8nm", "For a file that gives none. Z,Y,X for a volume."
    ),
    "nodata": NoData,
    "mask": _text("--mask", "FILE", "A raster or polygons. Outside is no data."),
    "mask_values": _text("--mask-values", "4,5,6", "The mask's values or classes that are inside."),
    "orientation": _text("--orientation", "upright|stored", "Whether an Exif turn is applied."),
    "plane": Plane,
    "by_plane": ByPlane,
    "axes": Axes,
    "range": _text("--range", "LOW,HIGH", "The image's full range, to match a model's."),
}
CLEAN_UP = {
    "min_area": _text(
        "--min-area", "50um2", "Merge smaller regions away. A bare number is in pixels."
    ),
    "leave_out": _text("--leave-out", "glass,3", "Classes that become no label: names or ids."),
}


def takes(*groups: Mapping[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add groups of options, such as `READING`, to a command's signature.

    The command does not get them as arguments. It calls `run_options` for all of them at once.
    """
    added = {name: kind for group in groups for name, kind in group.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = signature(command).parameters

        @wraps(command)
        def with_options(**given: Any) -> None:
            command(**{name: given[name] for name in own})

        further = (
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in added.items()
        )
        with_options.__signature__ = Signature([*own.values(), *further])  # type: ignore[attr-defined]
        with_options.__annotations__ = command.__annotations__ | added
        return with_options

    return decorate


def load_pipeline(graph: str, settings: list[str] | None, plugins: list[Path] | None) -> "Pipeline":
    from flowtex.api.pipeline import load

    return load(graph, parse_settings(settings), plugins=plugins or ())


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    from flowtex.graph.syntax import parse

    texts = _assignments(settings, "--set", "NAME=VALUE")
    return {name: parse(text, f"--set {name}") for name, text in texts.items()}


def run_options(context: typer.Context) -> dict[str, Any]:
    """Return the options that say how to run, as keywords for the Python interface."""
    from flowtex.api.options import Options
    from flowtex.cli.progress import progress_for_stderr

    given = {name: value for name, value in context.params.items() if name in Options.model_fields}
    given["inputs"] = _assignments(given.get("inputs"), "--input", "NAME=PATH")
    if context.params.get("no_cache"):
        if given.get("cache"):
            raise FlowtexError("give --cache or --no-cache, not both")
        given["cache"] = False
    return given | {"progress": progress_for_stderr()}


def _assignments(texts: Iterable[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise FlowtexError(f"{option} takes {form}, not '{text}'")
        if found.setdefault(name, value) != value:
            raise FlowtexError(f"{option} gives {name} twice: {found[name]} and {value}. Give one.")
    return found
