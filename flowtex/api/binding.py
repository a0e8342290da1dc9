"""Joining opened images to a plan, and keeping outputs off them."""

from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from flowtex.api.opening import Images
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model
from flowtex.io.result import ResultInfo
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Spec
from flowtex.run.cache import Cache, scratch_cache
from flowtex.run.inputs import Input
from flowtex.run.job import Job, frozen_keys
from flowtex.version import VERSION

EXCERPT = 160


def inputs_of(images: Images, cache: Cache) -> dict[str, Input]:
    return {
        name: Input.of(source, cache, *(images.scaling if index == 0 else ()))
        for index, (name, source) in enumerate(images.sources.items())
    }


def excerpt(images: Images) -> dict[str, xr.DataArray]:
    """The middle of the region, as nodes get it."""
    height, width = images.region.shape
    top, left = images.region.top + height // 2, images.region.left + width // 2
    box = Box(top, left, top, left).grown(EXCERPT // 2) & images.region
    with scratch_cache() as cache:
        return {
            name: xr.DataArray(
                each.pixels(box),
                {"channel": list(each.info.channels)},
                ("channel", "y", "x"),
            )
            for name, each in inputs_of(images, cache).items()
        }


def job_of(images: Images, plan: Plan, model: Model, cache: Cache) -> Job:
    frozen = plan.frozen(model.learned)
    return Job(plan, inputs_of(images, cache), cache, frozen_keys(frozen), frozen)


def result_of(images: Images, name: str, spec: Spec, model: Model) -> ResultInfo:
    box = images.region.coarsened(spec.step)
    graph = model.graph
    return ResultInfo(
        name=name,
        dims=spec.dims,
        shape=(*spec.sizes, *box.shape),
        dtype=spec.dtype,
        coords={str(n): (str(c.dims[0]), c.values) for n, c in spec.coords.variables.items()},
        placement=images.info.placement.of(box, spec.step),
        cut_from=(images.info.placement.of(images.info.box, spec.step), box),
        legend=model.legend if spec.labels and model.gives_classes(name) else {},
        provenance={
            "version": VERSION,
            "name": Path(graph.name).name,
            "params": dict(graph.params),
            "graph": graph.as_data(),
        },
    )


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
