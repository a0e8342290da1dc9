"""Joining opened images to a plan."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
import xarray as xr

from flowtex.api.opening import Images
from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.plan.plan import Plan
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.cache import Cache, scratch_cache
from flowtex.store.inputs import Input

EXCERPT = 160


def cache_of(options: Options) -> Cache | None:
    if options.cache is False:
        return None
    return Cache.at(None if options.cache is True else options.cache, options.cache_limit)


def session_for(options: Options) -> Session:
    cache = cache_of(options)
    return Session(cache, options.workers, options.memory, options.scheduler, options.progress)


def inputs_of(
    images: Images, cache: Cache, identities: Mapping[str, str] | None = None
) -> dict[str, Input]:
    """Each with its identity as it is now, unless that was taken earlier."""
    inputs = {}
    for index, (name, source) in enumerate(images.sources.items()):
        identity = (identities or {}).get(name) or source.fingerprint()
        gain, offset = (1.0, 0.0) if index else images.scaling
        legend = images.legends.get(name, {})
        inputs[name] = Input(source, source.info, cache, identity, gain, offset, legend)
    return inputs


def job_of(
    images: Images, plan: Plan, cache: Cache, identities: Mapping[str, str] | None = None
) -> Job:
    if images.check:
        images.check()
    return Job(plan, inputs_of(images, cache, identities), images.region, images.files)


def jobs_of(
    planes: Sequence[Images], plan: Plan, cache: Cache, identities: Sequence[Mapping[str, str]] = ()
) -> list[Job]:
    """For the planes of a stack, or for the one of a plain image."""
    jobs: list[Job] = []
    for images, known in zip_longest(planes, identities):
        jobs.append(job_of(images, jobs[0].plan if jobs else plan, cache, known))
    return jobs


def excerpt(images: Images) -> dict[str, xr.DataArray]:
    """The middle of the region, as nodes get it."""
    height, width = images.region.shape
    top, left = images.region.top + height // 2, images.region.left + width // 2
    box = Box(top, left, top, left).grown(EXCERPT // 2) & images.region

    def read(name: str, image: Input) -> xr.DataArray:
        if name in images.legends:
            return xr.DataArray(image.labels(box, np.dtype(np.uint32)), dims=("y", "x"))
        names = {"channel": list(image.info.channels)}
        return xr.DataArray(image.pixels(box), names, ("channel", "y", "x"))

    with scratch_cache() as cache:
        return {name: read(name, each) for name, each in inputs_of(images, cache).items()}
