"""Joining opened images to a plan."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
import xarray as xr

from flowtex.api.opening import OpenedInputs
from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.io.volume import frame_axes, planes_by_frame
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Layout
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.cache import Cache, scratch_cache
from flowtex.store.inputs import PlaneInput, share_chunks
from flowtex.store.volumes import join_planes

EXCERPT_SIDE = 160


def cache_of(options: Options) -> Cache | None:
    if options.cache is False:
        return None
    return Cache.at(None if options.cache is True else options.cache, options.cache_limit)


def session_for(options: Options) -> Session:
    cache = cache_of(options)
    return Session(cache, options.workers, options.memory, options.scheduler, options.progress)


def inputs_of(
    images: OpenedInputs, cache: Cache, identities: Mapping[str, str] | None = None
) -> dict[str, PlaneInput]:
    """Wrap opened images as a job's inputs.

    `identities` are fingerprints that were taken earlier.
    """
    inputs = {}
    for index, (name, source) in enumerate(images.sources.items()):
        identity = (identities or {}).get(name) or source.fingerprint()
        gain, offset = (1.0, 0.0) if index else images.scaling
        legend = images.legends.get(name, {})
        inputs[name] = PlaneInput(source, source.info, cache, identity, gain, offset, legend)
    return inputs


def jobs_of(
    planes: Sequence[OpenedInputs],
    plan: Plan,
    cache: Cache,
    identities: Sequence[Mapping[str, str]] = (),
) -> list[Job]:
    """Return a job for each picture or volume that the planes of one image make."""
    for images in planes:
        if images.check:
            images.check()
    inputs = [inputs_of(images, cache, known) for images, known in zip_longest(planes, identities)]
    for name in inputs[0]:
        share_chunks([each[name] for each in inputs], plan.in_volume)
    jobs: list[Job] = []
    for frame in planes_by_frame(planes[0].info, plan.in_volume):
        first = planes[frame[0]]
        own = {n: join_planes([inputs[k][n] for k in frame], plan.in_volume) for n in first.sources}
        region = first.region.through(0, len(frame)) if plan.in_volume else first.region
        jobs.append(Job(jobs[0].plan if jobs else plan, own, region, first.files))
    return jobs


def layout_of(planes: Sequence[OpenedInputs], in_volume: bool, tile: int | None = None) -> Layout:
    frames, shape = planes_by_frame(planes[0].info, in_volume), planes[0].info.box.shape
    return Layout.of([(len(each), *shape) if in_volume else shape for each in frames], tile)


def find_plane(jobs: Sequence[Job], place: Mapping[str, int]) -> tuple[Job, int]:
    """Return the job that has the plane at `place` in a stack, and the plane's z in that job."""
    number, rest = 0, dict(place)
    for axis in frame_axes(jobs[0].main.info):
        number = number * axis.size + rest.pop(axis.name)
    return jobs[number], sum(rest.values())


def excerpt(images: OpenedInputs) -> dict[str, xr.DataArray]:
    """Read a small square from the middle of the region, with the values that nodes get."""
    height, width = images.region.shape
    top, left = images.region.top + height // 2, images.region.left + width // 2
    box = Box(top, left, top, left).grown(EXCERPT_SIDE // 2) & images.region

    def read(name: str, image: PlaneInput) -> xr.DataArray:
        if name in images.legends:
            return xr.DataArray(image.labels(box, np.dtype(np.uint32)), dims=("y", "x"))
        names = {"channel": list(image.info.channels)}
        return xr.DataArray(image.pixels(box), names, ("channel", "y", "x"))

    with scratch_cache() as cache:
        return {name: read(name, each) for name, each in inputs_of(images, cache).items()}
