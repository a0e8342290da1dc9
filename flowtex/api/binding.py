"""Opening the images for a graph, and checking that they suit it and each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io.image import ImageInfo, Source
from flowtex.io.result import ResultInfo
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import Following
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Spec
from flowtex.run.cache import Cache, scratch_cache
from flowtex.run.inputs import Input
from flowtex.run.job import Job, frozen_keys
from flowtex.version import VERSION

EXCERPT = 160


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

    def inputs(self, cache: Cache) -> dict[str, Input]:
        return {
            name: Input.of(source, cache, *(self.scaling if index == 0 else ()))
            for index, (name, source) in enumerate(self.sources.items())
        }

    def excerpt(self) -> dict[str, xr.DataArray]:
        """The middle of the region, as nodes get it."""
        height, width = self.region.shape
        top, left = self.region.top + height // 2, self.region.left + width // 2
        box = Box(top, left, top, left).grown(EXCERPT // 2) & self.region
        with scratch_cache() as cache:
            return {
                name: xr.DataArray(
                    each.pixels(box),
                    {"channel": list(each.info.channels)},
                    ("channel", "y", "x"),
                )
                for name, each in self.inputs(cache).items()
            }

    def job(self, plan: Plan, model: Model, cache: Cache) -> Job:
        frozen = plan.frozen(model.learned)
        return Job(plan, self.inputs(cache), cache, frozen_keys(frozen), frozen)

    def result(self, name: str, spec: Spec, model: Model) -> ResultInfo:
        box = self.region.coarsened(spec.step)
        graph = model.graph
        return ResultInfo(
            name=name,
            dims=spec.dims,
            shape=(*spec.sizes, *box.shape),
            dtype=spec.dtype,
            coords={str(n): (str(c.dims[0]), c.values) for n, c in spec.coords.variables.items()},
            placement=self.info.placement.of(box, spec.step),
            cut_from=(self.info.placement.of(self.info.box, spec.step), box),
            legend=model.legend if spec.labels and model.gives_classes(name) else {},
            provenance={
                "version": VERSION,
                "name": Path(graph.name).name,
                "params": dict(graph.params),
                "graph": graph.as_data(),
            },
        )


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


def refuse_replacing(inputs: Iterable[Path], *outputs: str | Path) -> None:
    """No option lets an output be, hold or lie within what it is made from."""
    paths = {path.resolve() for path in inputs}
    folders = {folder: path for path in paths for folder in path.parents}
    files = {_identity(path): path for path in paths}
    for output in outputs:
        target = Path(output).expanduser().resolve()
        same = files.get(_identity(target)) if target.exists() else None
        if path := same or folders.get(target) or next(iter(paths & set(target.parents)), None):
            raise FlowtexError(
                f"{output}: this would write over the input {path}. Use another name."
            )


def _identity(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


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
