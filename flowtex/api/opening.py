"""Opening the images for a graph, and checking that they suit it and each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from flowtex.api.options import Options
from flowtex.api.values import FILLS
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import Graph
from flowtex.io.image import Class, ImageInfo, Legend, ReadOptions, Source
from flowtex.io.labels import open_labels, open_region
from flowtex.io.labels.drawing import is_drawing
from flowtex.io.labels.ids import holds_plain_ids, plain_ids
from flowtex.io.labels.zones import open_zones
from flowtex.io.masked import Masked
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources import open_image, open_source
from flowtex.io.sources.aligned import open_aligned
from flowtex.io.sources.axes import Following
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location

Opener = Callable[[str, Any, ReadOptions], Source]
"""Opens the image that is given for the input of that name."""


@dataclass(frozen=True)
class Images:
    """The inputs of one run, the main one first."""

    sources: Mapping[str, Source]
    files: tuple[Path, ...]
    """Those of them that lie on a disk."""
    region: Box
    scaling: tuple[float, float] = (1.0, 0.0)
    """The gain and offset that `--range` asks for."""
    check: Callable[[], None] | None = None
    """What has yet to be checked of their values, before a job reads them."""
    legends: Mapping[str, Legend] = field(default_factory=dict)
    """Of each input that holds labels. Empty where its ids have no names."""

    @property
    def info(self) -> ImageInfo:
        return next(iter(self.sources.values())).info

    @property
    def channels(self) -> dict[str, tuple[str, ...] | None]:
        """None for an input that holds labels."""
        channels = {name: source.info.channels for name, source in self.sources.items()}
        return {**channels, **dict.fromkeys(self.legends)}


def open_images(
    graph: Graph,
    image: Any,
    options: Options,
    opener: Opener = lambda _, image, reading: open_image(image, reading),
) -> Images:
    (main, *further), options = graph.inputs, options.for_image(image)
    for name in options.inputs.keys() - set(further):
        raise FlowtexError(
            f"--input: {graph.name} has no further input '{name}'. {suggest(name, further)}"
        )
    for name in (name for name in further if name not in options.inputs):
        raise FlowtexError(
            f"{graph.name} needs the input '{name}'. Give it with --input {name}=PATH."
        )
    given, ids = {main: image, **options.inputs}, graph.label_inputs
    sources = {
        main: open_image(image, options.reading)
        if main in ids
        else opener(main, image, options.reading)
    }
    info = sources[main].info
    for name in (name for name in further if name not in ids):
        same_grid = Following(
            level=options.level,
            pixel_size=options.pixel_size,
            stated_pixel_size=options.stated_pixel_size,
            orientation=options.orientation,
            nodata=options.nodata if options.nodata in FILLS else None,
            image=options.reading,
        )
        sources[name] = open_aligned(partial(opener, name, options.inputs[name]), same_grid, info)
    files = local_files([options.mask, *(f for each in sources.values() for f in each.info.files)])
    legends = {}
    for name in ids:
        apart = name in graph.object_inputs and is_drawing(given[name])
        open_ids = open_zones if apart else _label_input
        reading = options.reading if name == main else replace(options.reading, nodata=None)
        sources[name], legends[name] = open_ids(given[name], info, reading)
    files += local_files([given[name] for name in ids])
    if options.mask is not None:
        sources[main] = Masked(sources[main], open_region(options.mask, info, options.reading))
    return Images(sources, files, region_of(info, options.roi), legends=legends)


def _label_input(given: Any, image: ImageInfo, reading: ReadOptions) -> tuple[Source, Legend]:
    """0 is no label, unless the file's own record names a class 0. Nor is `--nodata`."""
    raster = None if is_drawing(given) else open_source(given, Following(image=reading), ids=True)
    if raster and holds_plain_ids(raster):
        return plain_ids(raster, image, reading), {}
    on_record = raster and 0 in raster.raster.legend
    blank = [0, f"{reading.nodata:.0f}"] if isinstance(reading.nodata, float) else 0
    name = str(given) if isinstance(given, str | Path) else id(given)
    # A colour or a name keeps its id from plane to plane.
    known: dict[int, Class] = reading.shared.get(("legend", name), dict) if reading.shared else {}
    (source,), legend = open_labels(
        [(given, image)],
        unlabelled=None if on_record else blank,
        legend=known,
        reading=reading,
        scoring=True,
    )
    known |= legend
    return source, legend if any(each.name != str(n) for n, each in legend.items()) else {}


def local_files(given: list[Any]) -> tuple[Path, ...]:
    """Those that name a file or a zarr store on a disk."""
    named = (file for each in given if isinstance(each, str | Path) for file in files_in(each))
    paths = (Path(Location.of(each).address) for each in named)
    return tuple(path.absolute() for path in paths if path.is_file() or is_store(path))


def region_of(info: ImageInfo, roi: tuple[int, int, int, int] | None) -> Box:
    """`--roi` counts the file's finest pixels, as annotations do, at whatever size it is read."""
    if not roi:
        return info.box
    x, y, width, height = roi
    tall, wide = info.finest or info.box.shape
    if x + width > wide or y + height > tall:
        raise FlowtexError(
            f"--roi {x},{y},{width},{height} reaches beyond {info.name}, which is {wide} x "
            f"{tall} pixels. The order is X,Y,W,H."
        )
    return Box(
        y * info.height // tall,
        x * info.width // wide,
        cells((y + height) * info.height, tall),
        cells((x + width) * info.width, wide),
    )
