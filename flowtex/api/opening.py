"""Opening the images for a graph, and checking that they suit it and each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from flowtex.api.label_inputs import grid_of_labels, naming_input, open_label_input
from flowtex.api.options import Options
from flowtex.api.values import FILLS
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import Graph
from flowtex.io.image import ImageInfo, Legend, ReadOptions, Source
from flowtex.io.labels import masked, open_region
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources import open_image
from flowtex.io.sources.aligned import open_aligned
from flowtex.io.sources.axes import ROLES, PairedOptions
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location

Opener = Callable[[str, Any, ReadOptions], Source]
"""This function opens the image that is given for the input of that name."""


@dataclass(frozen=True)
class OpenedInputs:
    """The opened inputs of a graph at one plane, with the main one first."""

    sources: Mapping[str, Source]
    files: tuple[Path, ...]
    """Every file on a disk that is read for them."""
    region: Box
    scaling: tuple[float, float] = (1.0, 0.0)
    """The gain and offset that `--range` asks for."""
    check: Callable[[], None] | None = None
    """A check of their values that was put off, and is to be called before a job reads them."""
    legends: Mapping[str, Legend] = field(default_factory=dict)
    """The classes of each input that holds labels. They are empty for plain ids."""

    @property
    def info(self) -> ImageInfo:
        return next(iter(self.sources.values())).info

    @property
    def channels(self) -> dict[str, tuple[str, ...] | None]:
        """The bands of each input, or None for one that holds labels."""
        channels = {name: source.info.channels for name, source in self.sources.items()}
        return {**channels, **dict.fromkeys(self.legends)}


def open_images(
    graph: Graph,
    image: Any,
    options: Options,
    opener: Opener = lambda _, image, reading: open_image(image, reading),
) -> OpenedInputs:
    """Open every input at the plane that the options pick, on the grid of the main one."""
    (main, *further), options = graph.inputs, options.for_image(image)
    _check_names(graph, options)
    given, ids = {main: image, **options.inputs}, graph.label_inputs
    pictures = [name for name in further if name not in ids]
    readings = {name: _reading(graph, name, pictures, options) for name in graph.inputs}
    sources, legends = {}, {}
    if main in ids:
        grid = grid_of_labels({name: (given[name], readings[name]) for name in (main, *pictures)})
    else:
        sources[main] = opener(main, image, replace(options.reading, **options.of_input(main)))
        grid = sources[main].info
    for name in (name for name in graph.inputs if name not in sources):
        with naming_input("" if name == main else name):
            if name in ids:
                field = options.input_options.get(name, {}).get("class_field")
                opened = open_label_input(graph, name, given[name], grid, readings[name], field)
                sources[name], legends[name] = opened
            else:
                opened_as = partial(opener, name, given[name])
                sources[name] = open_aligned(opened_as, readings[name], grid)
    if options.mask is not None:
        region = open_region(options.mask, grid, options.reading, options.mask_values)
        sources[main] = masked(sources[main], region)
    read = local_files([file for each in sources.values() for file in each.info.files])
    return OpenedInputs(sources, read, region_of(grid, options.roi), legends=legends)


def _check_names(graph: Graph, options: Options) -> None:
    main, *further = graph.inputs
    for name in {*options.inputs, *options.input_options.keys() - {main}} - set(further):
        raise FlowtexError(
            f"--input: {graph.name} has no further input '{name}'. {suggest(name, further)}"
        )
    for name in (name for name in further if name not in options.inputs):
        raise FlowtexError(
            f"{graph.name} needs the input '{name}'. Give it with --input {name}=PATH."
        )
    if options.mask_values and options.mask is None:
        raise FlowtexError("--mask-values names the values of a mask. Give one with --mask.")


def _reading(graph: Graph, name: str, pictures: list[str], options: Options) -> PairedOptions:
    """Return how an input is read: by its own options, and otherwise like the main input.

    Labels have no use for `--bands`, so if they come with an image, it takes that option.
    `--axes` then goes to each of the two that it fits.
    """
    main, run = graph.inputs[0], options.reading
    like: dict[str, Any] = {"orientation": run.orientation}
    if name == main or name in pictures:
        like |= {key: getattr(run, key) for key in ("level", "pixel_size", "stated_pixel_size")}
        like["nodata"] = run.nodata if name == main or run.nodata in FILLS else None
    if main in graph.label_inputs and name in (main, *pictures[:1]):
        like["usual_axes" if pictures else "axes"] = run.axes
        if name != main or not pictures:
            own = {axis: n for axis, n in run.plane.items() if axis in (*ROLES, "series")}
            like |= {"bands": run.bands, "plane": own}
    like["by_band"] = name in graph.measured_inputs
    return PairedOptions(image=run, ids=name in graph.label_inputs, **like | options.of_input(name))


def local_files(given: list[Any]) -> tuple[Path, ...]:
    """Return the paths of those items that name a local file or zarr store."""
    named = (file for each in given if isinstance(each, str | Path) for file in files_in(each))
    paths = (Path(Location.of(each).address) for each in named)
    return tuple(path.absolute() for path in paths if path.is_file() or is_store(path))


def region_of(info: ImageInfo, roi: tuple[int, int, int, int] | None) -> Box:
    """Convert `--roi`, which counts the file's finest pixels, to the pixels that are read."""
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
