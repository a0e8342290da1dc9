"""A run as a Dataset of Dask arrays: one task for the fits, and one for each output tile."""

import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import dask
import dask.array as da
import numpy as np
import xarray as xr

from flowtex.api.binding import cache_of, jobs_of
from flowtex.api.datasets import as_array, as_dataset
from flowtex.api.opening import Images
from flowtex.api.options import Options
from flowtex.api.writing import described
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.plan.plan import Plan
from flowtex.plan.steps import extent
from flowtex.run import stack
from flowtex.run.job import Job
from flowtex.run.native import one_blas_thread
from flowtex.run.passes import passes_of, task_bytes
from flowtex.run.session import Session, active_client
from flowtex.run.trials import check_new_nodes
from flowtex.store.cache import scratch_cache

COSTLY_COPY = 4096**2
"""The pixels of an image whose copy outlives the cache's limit while its tiles are being made."""


class _Keeper:
    """Holds a scratch cache open for as long as a Dask graph refers to it."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        weakref.finalize(self, self.stack.close)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Keeper, ()


@dataclass(frozen=True)
class _Ready:
    jobs: Mapping[Ref, Sequence[Job]]
    at_once: int
    token: str
    keeper: _Keeper


def dataset(plan: Plan, planes: Sequence[Images], options: Options, image: object) -> xr.Dataset:
    images, axes = planes[0], planes[0].info.stack
    keeper, token = _Keeper(), uuid.uuid4().hex
    cache = cache_of(options) or keeper.stack.enter_context(scratch_cache())
    keeper.stack.callback(cache.trim)
    check_new_nodes(plan, images.info, cache)
    # A file is what it was when it was opened; an array is what it is when it is computed.
    arrays_in = {name for name, each in images.sources.items() if each.info.in_memory}
    files = images.sources.keys() - arrays_in
    identities = [{name: each.sources[name].fingerprint() for name in files} for each in planes]
    start: Callable[[], Sequence[Job]] = partial(jobs_of, planes, plan, cache, identities)
    if client := active_client():
        options = options.model_copy(update={"scheduler": None})
        if arrays_in and not dask.is_dask_collection(image):
            # The array goes through the cache now, so that no task carries it.
            with Session(cache, options.workers, options.memory, client) as session:
                for job in (jobs := start()):
                    session.run(job, passes_of(job, {}))
            start, options = partial(list, jobs), options.model_copy(update={"inputs": {}})
    plans = [plan.only(names, plan.layout) for names in _computed_together(plan)]
    task = partial(_prepare, start, plans, options, token, keeper)
    ready = dask.delayed(task, name=f"flowtex-fit-{token}")()
    arrays = []
    for name, ref in plan.outputs.items():
        spec = plan.specs[ref]
        info = described(
            plan, name, spec, plan.legend_of(ref, images.legends), images.info, images.region
        )
        info, sizes = replace(info, stack=axes), tuple(axis.size for axis in axes)
        shape = (*sizes, *spec.sizes, *extent(images.info.box.shape, spec.stride).shape)
        side = next(each.stages[ref].tile for each in plans if ref in each.stages) // spec.stride
        array = da.map_blocks(
            partial(_tile, ref, side, sizes),
            ready,
            chunks=da.core.normalize_chunks((*[1] * len(axes), *spec.sizes, side, side), shape),
            meta=np.empty((0,) * len(shape), spec.dtype),
            name=f"flowtex-{name}-{token}",
        )
        cropped = array[..., *images.region.coarsened(spec.stride).slices]
        arrays.append(as_array(info, cropped, _own_axes(image, images, spec.stride)))
    return as_dataset(arrays, images.info)


def _computed_together(plan: Plan) -> list[list[str]]:
    """The outputs by node, so that taking one does not pay for all."""
    groups: dict[str, list[str]] = {}
    for name, ref in plan.outputs.items():
        groups.setdefault(plan.name_of(ref), []).append(name)
    return list(groups.values())


def _own_axes(image: object, images: Images, stride: int) -> dict[str, xr.Variable]:
    """An xarray input's very own coordinates, so that a result on its grid aligns with it."""
    if not isinstance(image, xr.DataArray):
        return {}
    axes = [(axis.name, axis.size, slice(None)) for axis in images.info.stack]
    if stride == 1:
        axes += zip(("y", "x"), images.info.box.shape, images.region.slices, strict=True)
    return {
        dim: image[dim].variable[part]
        for dim, size, part in axes
        if dim in image.coords and image[dim].shape == (size,)
    }


def _prepare(
    start: Callable[[], Sequence[Job]],
    plans: Sequence[Plan],
    options: Options,
    token: str,
    keeper: _Keeper,
) -> _Ready:
    planes, jobs, peak = start(), {}, 0
    stack.check_unchanged(planes)
    with ExitStack() as opened:
        scheduler = _worker_client(opened) or options.scheduler or "threads"
        session = Session(
            planes[0].cache, options.workers, options.memory, scheduler, options.progress
        )
        opened.enter_context(session)
        for plan in plans:
            plan = planes[0].plan.only(plan.outputs, plan.layout)
            (first := replace(planes[0], plan=plan)).tally = planes[0].tally
            own = stack.as_stack([first, *(replace(plane, plan=plan) for plane in planes[1:])])
            job = own[0]
            ahead = session.forecast(job, stack.summed(own, stack.passes_by_plane(own)))
            session.admit(replace(ahead, passes=[replace(p, disk=0) for p in ahead.passes]))
            stack.run(
                session, own, stack.passes_by_plane(own, dict.fromkeys(plan.outputs.values()))
            )
            for ref in plan.outputs.values():
                _check_size(job, ref)
                jobs[ref], stage = own, plan.stages[ref]
                peak = max(peak, task_bytes(job, stage.program, stage.tile, making=True))
    return _Ready(jobs, 2**16 if ahead.remote else ahead.budget.at_once(peak), token, keeper)


def _check_size(job: Job, ref: Ref) -> None:
    if job.specs[ref].sizes != job.plan.specs[ref].sizes:
        raise job.plan.graph.uses[job.plan.name_of(ref)].mistake(
            "its size depends on what is fitted to the image, so it cannot be lazy. "
            "Fix the size with a parameter, or use `write`."
        )


def _worker_client(opened: ExitStack) -> object:
    """On a cluster's worker, a client through which the fits spread over the other workers."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return None
    return opened.enter_context(distributed.worker_client())


@lru_cache(maxsize=64)
def _gate(token: str, at_once: int) -> threading.Semaphore:
    """Dask would start a tile on every thread; this holds a run to its memory."""
    return threading.Semaphore(at_once)


def _tile(
    ref: Ref, side: int, sizes: tuple[int, ...], ready: _Ready, block_id: tuple[int, ...] = ()
) -> np.ndarray:
    row, column = block_id[-2:]
    box = Box(row, column, row + 1, column + 1).refined(side)
    job = ready.jobs[ref][int(np.ravel_multi_index(block_id[: len(sizes)], sizes)) if sizes else 0]
    with _gate(ready.token, ready.at_once), one_blas_thread(linger=0.2):
        tile = job.read(ref, box & Box.of(job.store(ref).shape)).copy()
    costly = (each for each in job.images if each.info.box.area > COSTLY_COPY)
    job.cache.trim(spare=[copy.key for each in costly for copy in each.copies])
    return tile.reshape((1,) * len(sizes) + tile.shape)
