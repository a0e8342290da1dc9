"""A run as a Dataset of Dask arrays: one task for the fits, and one for each output tile."""

import sys
import threading
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr

from flowtex.api.binding import job_of, result_of
from flowtex.api.opening import Images
from flowtex.api.options import Options
from flowtex.api.run import forecast, vet
from flowtex.api.session import Session, active_client, cache_for
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.graph.model import Model
from flowtex.plan.plan import Plan
from flowtex.plan.steps import extent
from flowtex.run.job import Job
from flowtex.run.native import tuned


class _Keeper:
    """Holds a scratch cache open for as long as a Dask graph refers to it."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        weakref.finalize(self, self.stack.close)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Keeper, ()


@dataclass(frozen=True)
class _Ready:
    job: Job
    at_once: int
    token: str
    keeper: _Keeper


def dataset(
    model: Model, plan: Plan, images: Images, options: Options, image: object
) -> xr.Dataset:
    keeper, token = _Keeper(), uuid.uuid4().hex
    cache = keeper.stack.enter_context(cache_for(options))
    vet(plan, model, cache, images.info)
    start: Callable[[], Job] = partial(job_of, images, plan, model, cache)
    if client := active_client():
        with (
            Session(options.model_copy(update={"scheduler": client})) as session,
            session.runner(cache, plan, images.files, 0) as runner,
        ):
            if any(
                each.info.in_memory for each in images.sources.values()
            ) and not dask.is_dask_collection(image):
                # The array goes through the cache now, so that no task carries it.
                runner.prepare(job := start())
                start, options = partial(_given, job), options.model_copy(update={"inputs": {}})
        options = options.model_copy(update={"scheduler": None})
    task = partial(_prepare, start, images.region, images.files, options, token, keeper)
    ready = dask.delayed(task, name=f"flowtex-fit-{token}")()
    arrays = {}
    for name, ref in plan.outputs.items():
        spec, info = plan.specs[ref], result_of(images, name, plan.specs[ref], model)
        shape = (*spec.sizes, *extent(images.info.box.shape, spec.step).shape)
        side = plan.stage_of[ref].tile // spec.step
        array = da.map_blocks(
            partial(_tile, ref, side),
            ready,
            chunks=da.core.normalize_chunks((*spec.sizes, side, side), shape),
            meta=np.empty((0,) * len(shape), spec.dtype),
            name=f"flowtex-{name}-{token}",
        )
        cropped = array[..., *images.region.coarsened(spec.step).slices]
        name = f"{name}_values" if name in (*spec.dims, *spec.coords) else name
        arrays[name] = xr.DataArray(
            cropped, info.coordinates() | _own_axes(image, images, spec.step), spec.dims
        )
        if info.legend:
            arrays[name].attrs["classes"] = {n: each.name for n, each in info.legend.items()}
    crs = images.info.placement.crs
    return xr.Dataset(_with_own_dims(arrays), attrs={"crs": crs} if crs else {})


def _own_axes(image: object, images: Images, step: int) -> dict[str, xr.Variable]:
    """An xarray input's very own `y` and `x`, so that a result on its grid aligns with it."""
    if not isinstance(image, xr.DataArray) or step != 1:
        return {}
    axes = zip(("y", "x"), images.info.box.shape, images.region.slices, strict=True)
    return {
        dim: image[dim].variable[part]
        for dim, size, part in axes
        if dim in image.coords and image[dim].shape == (size,)
    }


def _with_own_dims(arrays: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """A Dataset has one meaning for a dim, so a later output's differing one is `name_dim`."""
    seen: dict[str, xr.DataArray] = {}
    for name, array in arrays.items():
        for dim in map(str, array.dims):
            if not seen.setdefault(dim, array[dim]).equals(array[dim]):
                along = {dim, *(str(each) for each in array[dim].coords)}
                arrays[name] = arrays[name].rename({each: f"{name}_{each}" for each in along})
    return arrays


def _given(job: Job) -> Job:
    return job


def _prepare(
    start: Callable[[], Job],
    region: Box,
    files: tuple[Path, ...],
    options: Options,
    token: str,
    keeper: _Keeper,
) -> _Ready:
    job = start()
    with ExitStack() as stack:
        scheduler = _worker_client(stack) or options.scheduler or "threads"
        session = stack.enter_context(Session(options.model_copy(update={"scheduler": scheduler})))
        ahead = forecast(session, job, region)
        ahead.check_memory()
        runner = stack.enter_context(session.runner(job.cache, job.plan, files, ahead.peak))
        runner.prepare(job)
        runner.settle(job, job.plan.outputs.values())
    for ref in job.plan.outputs.values():
        if job.specs[ref].sizes != job.plan.specs[ref].sizes:
            raise job.plan.graph.uses[job.plan.name_of(ref)].mistake(
                "its size depends on what is fitted to the image, so it cannot be lazy. "
                "Fix the size with a parameter, or use `write`."
            )
    return _Ready(
        job, ahead.budget.at_once(ahead.peak) if not session.remote else 2**16, token, keeper
    )


def _worker_client(stack: ExitStack) -> object:
    """On a cluster's worker, a client through which the fits spread over the other workers."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return None
    return stack.enter_context(distributed.worker_client())


@lru_cache(maxsize=64)
def _gate(token: str, at_once: int) -> threading.Semaphore:
    """Dask would start a tile on every thread; this holds a run to its memory."""
    return threading.Semaphore(at_once)


def _tile(ref: Ref, side: int, ready: _Ready, block_id: tuple[int, ...] = ()) -> np.ndarray:
    row, column = block_id[-2:]
    box = Box(row, column, row + 1, column + 1).refined(side)
    with _gate(ready.token, ready.at_once), tuned(linger=0.2):
        return ready.job.read(ref, box & Box.of(ready.job.store(ref).shape))
