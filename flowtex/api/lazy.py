"""A run as a Dataset of Dask arrays: one task for the fits, and one for each output tile."""

import math
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from flowtex.api.binding import cache_of, find_plane, jobs_of
from flowtex.api.datasets import as_array, as_dataset
from flowtex.api.opening import OpenedInputs
from flowtex.api.options import Options
from flowtex.api.writing import axes_of, result_info
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.io.image import Stack
from flowtex.io.volume import depth_axis
from flowtex.plan.legends import numbered_rasters
from flowtex.plan.plan import Plan
from flowtex.plan.steps import extent
from flowtex.run.job import Job
from flowtex.run.native import one_blas_thread
from flowtex.run.passes import task_bytes
from flowtex.run.run import Run
from flowtex.run.session import Session, active_client
from flowtex.run.trials import check_new_nodes
from flowtex.store.cache import Cache, scratch_cache

COSTLY_COPY = 4096**2
"""The decoded copy of an image with more pixels than this is spared when the cache is trimmed."""
JobFactory = Callable[[Cache], Sequence[Job]]
"""This function makes the jobs, once it is known where they will be computed."""


class _ScratchHolder:
    """This holds a scratch cache open for as long as a Dask graph refers to it."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        weakref.finalize(self, self.stack.close)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _ScratchHolder, ()


@dataclass(frozen=True)
class _Prepared:
    jobs: Mapping[Ref, Sequence[Job]]
    at_once: int
    token: str
    holder: _ScratchHolder


def dataset(
    plan: Plan, planes: Sequence[OpenedInputs], options: Options, image: object
) -> xr.Dataset:
    images = planes[0]
    holder, token = _ScratchHolder(), uuid.uuid4().hex
    cache = cache_of(options) or holder.stack.enter_context(scratch_cache())
    holder.stack.callback(cache.trim)
    check_new_nodes(plan, images.info, cache)
    # A file is fingerprinted now, and an array only when the result is computed.
    arrays_in = {name for name, each in images.sources.items() if each.info.in_memory}
    files = images.sources.keys() - arrays_in
    identities = [{name: each.sources[name].fingerprint() for name in files} for each in planes]
    start: JobFactory = partial(jobs_of, planes, plan, identities=identities)
    if client := active_client():
        options = options.model_copy(update={"scheduler": None})
        if arrays_in and not dask.is_dask_collection(image):
            # The array goes through the cache now, so that no task carries it.
            with Session(cache, options.workers, options.memory, client) as session:
                jobs = Run(session, start(session.cache)).make([]).jobs
            start, options = lambda _: jobs, options.model_copy(update={"inputs": {}})
    plans = [plan.only(names, plan.layout) for names in _computed_together(plan)]
    task = partial(_prepare, start, cache, plans, options, token, holder)
    ready = dask.delayed(task, name=f"flowtex-fit-{token}")()
    arrays = []
    numbered = numbered_rasters(
        plan.steps, (n for n, e in images.sources.items() if e.info.numbered)
    )
    for name, ref in plan.outputs.items():
        spec = plan.specs[ref]
        info = result_info(
            plan, name, spec, plan.legend_of(ref, images.legends), images.info, images.region
        )
        info = replace(info, stack=(axes := axes_of(images.info, spec)), numbered=ref in numbered)
        whole = extent(images.info.box.shape, spec.stride)
        shape = (*(axis.size for axis in axes), *spec.sizes, *whole.shape)
        tile = next(each.stages[ref].tile for each in plans if ref in each.stages)
        side, joined = tile.side // spec.stride, plan.in_volume and depth_axis(images.info)
        depths = [tile.depth // spec.cell.depth if a is joined else 1 for a in images.info.stack]
        array = da.map_blocks(
            partial(_tile, ref, [axis.name for axis in axes]),
            ready,
            chunks=da.core.normalize_chunks((*depths, *spec.sizes, side, side), shape),
            meta=np.empty((0,) * len(shape), spec.dtype),
            name=f"flowtex-{name}-{token}",
        )
        cropped = array[..., *images.region.coarsened(spec.stride).slices]
        arrays.append(as_array(info, cropped, _own_axes(image, images, axes, spec.stride)))
    return as_dataset(arrays, images.info)


def _computed_together(plan: Plan) -> list[list[str]]:
    """Group the outputs by node, so that taking one does not pay for all."""
    groups: dict[str, list[str]] = {}
    for name, ref in plan.outputs.items():
        groups.setdefault(plan.name_of(ref), []).append(name)
    return list(groups.values())


def _own_axes(
    image: object, images: OpenedInputs, stack: Stack, stride: int
) -> dict[str, xr.Variable]:
    """Return an xarray input's own coordinates, so that a result on its grid aligns with it."""
    if not isinstance(image, xr.DataArray):
        return {}
    axes = [(axis.name, axis.size, slice(None)) for axis in stack]
    if stride == 1:
        axes += zip(("y", "x"), images.info.box.shape, images.region.slices, strict=True)
    return {
        dim: image[dim].variable[part]
        for dim, size, part in axes
        if dim in image.coords and image[dim].shape == (size,)
    }


def _prepare(
    start: JobFactory,
    cache: Cache,
    plans: Sequence[Plan],
    options: Options,
    token: str,
    holder: _ScratchHolder,
) -> _Prepared:
    jobs, peak = {}, 0
    with ExitStack() as opened:
        scheduler = _worker_client(opened) or options.scheduler or "threads"
        session = Session(cache, options.workers, options.memory, scheduler, options.progress)
        frames = start(opened.enter_context(session).cache)
        for plan in plans:
            plan = frames[0].plan.only(plan.outputs, plan.layout)
            run = Run.of_stack(session, [replace(frame, plan=plan) for frame in frames])
            run.jobs[0].check_unchanged(thorough=True)
            # Dask makes the outputs' tiles, and so only their memory is weighed here.
            ahead = session.forecast(run.jobs, run.passes())
            ahead.check_memory()
            run.execute([replace(each, disk=0) for each in run.passes(plan.outputs.values())])
            for ref in plan.outputs.values():
                _check_size(job := run.jobs[0], ref)
                jobs[ref], stage = run.jobs, plan.stages[ref]
                peak = max(peak, task_bytes(job, stage.program, stage.tile, making=True))
    return _Prepared(jobs, 2**16 if ahead.remote else ahead.budget.at_once(peak), token, holder)


def _check_size(job: Job, ref: Ref) -> None:
    if job.specs[ref].sizes != job.plan.specs[ref].sizes:
        raise job.plan.graph.uses[job.plan.name_of(ref)].mistake(
            "its size depends on what is fitted to the image, so it cannot be lazy. "
            "Fix the size with a parameter, or use `write`."
        )


def _worker_client(opened: ExitStack) -> object:
    """Return a client through which the fits spread over a cluster, if this is its worker."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return None
    return opened.enter_context(distributed.worker_client())


@lru_cache(maxsize=64)
def _semaphore(token: str, at_once: int) -> threading.Semaphore:
    """Return the semaphore that keeps a run's tiles within its memory, however many threads run."""
    return threading.Semaphore(at_once)


def _tile(ref: Ref, axes: Sequence[str], ready: _Prepared, block_info: Any = None) -> np.ndarray:
    *spans, (top, bottom), (left, right) = block_info[None]["array-location"]
    first = {name: span[0] for name, span in zip(axes, spans, strict=False)}
    (job, z), shape = find_plane(ready.jobs[ref], first), block_info[None]["chunk-shape"]
    box = Box(top, left, bottom, right)
    with _semaphore(ready.token, ready.at_once), one_blas_thread():
        if job.plan.in_volume:
            tile = np.moveaxis(
                job.read(ref, box.through(z, z + math.prod(shape[: len(axes)]))), -3, 0
            )
        else:
            tile = job.read(ref, box)
    costly = (each for each in job.images if each.info.box.area > COSTLY_COPY)
    job.cache.trim(spare=[c.key for each in costly for plane in each.planes for c in plane.copies])
    return tile.copy().reshape(shape)
