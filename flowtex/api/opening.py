"""Opening the images for a graph, and checking that they suit it and each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import Graph
from flowtex.io.image import ImageInfo, Source
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import Following


@dataclass(frozen=True)
class Images:
    """The inputs of one run, the main one first. Only their headers have been read."""

    sources: Mapping[str, Source]
    files: tuple[Path, ...]
    """Those of them that lie on a disk."""
    region: Box
    scaling: tuple[float, float] = (1.0, 0.0)
    """The gain and offset that `--range` asks for."""

    @property
    def info(self) -> ImageInfo:
        return next(iter(self.sources.values())).info

    @property
    def channels(self) -> dict[str, tuple[str, ...]]:
        return {name: source.info.channels for name, source in self.sources.items()}


def open_images(graph: Graph, image: Any, options: Options) -> Images:
    main, *further = graph.inputs
    for name in options.inputs.keys() - set(further):
        raise FlowtexError(
            f"--input: {graph.name} has no further input '{name}'. {suggest(name, further)}"
        )
    for name in (name for name in further if name not in options.inputs):
        raise FlowtexError(
            f"{graph.name} needs the input '{name}'. Give it with --input {name}=PATH."
        )
    sources = {main: open_image(image, options.reading)}
    info = sources[main].info
    for name in further:
        same_grid = Following(
            level=options.level, pixel_size=options.pixel_size, image=options.reading
        )
        sources[name] = open_image(options.inputs[name], same_grid)
        if (other := sources[name].info).box != info.box:
            raise FlowtexError(
                f"{other.name} is {other.width} x {other.height} pixels, but {info.name} is "
                f"{info.width} x {info.height}. All inputs must be the same size."
            )
        if other.lies_apart_from(info):
            raise FlowtexError(
                f"{other.name} lies elsewhere on the map than {info.name}, or has another CRS. "
                "Warp it onto that image's grid."
            )
    return Images(sources, local_files([image, *options.inputs.values()]), _region(info, options))


def local_files(given: list[Any]) -> tuple[Path, ...]:
    """Those that name a file or a zarr store on a disk."""
    paths = (Path(each).expanduser() for each in given if isinstance(each, str | Path))
    return tuple(path.absolute() for path in paths if path.is_file() or is_store(path))


def _region(info: ImageInfo, options: Options) -> Box:
    if not options.roi:
        return info.box
    x, y, width, height = options.roi
    if (box := Box(y, x, y + height, x + width)) & info.box != box:
        raise FlowtexError(
            f"--roi {x},{y},{width},{height} reaches beyond {info.name}, which is {info.width} x "
            f"{info.height} pixels. The order is X,Y,W,H."
        )
    return box
