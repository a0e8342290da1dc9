"""The tables of samples that training's learners get."""

from collections.abc import Iterator, Sequence

import numpy as np

from flowtex.contract.window import Box
from flowtex.learn import labelled
from flowtex.learn.effort import Effort
from flowtex.learn.labelled import Region
from flowtex.plan.fits import Sampling
from flowtex.plan.stages import SMALL_PIXELS
from flowtex.run import fitting, sampling
from flowtex.run.fitting import SampleTable
from flowtex.run.job import Job
from flowtex.run.session import Session

FEWEST_IMAGES = 3
"""Images are sampled whole only if that leaves room for this many, or for all."""


def of_labels(
    session: Session,
    jobs: Sequence[Job],
    work: Sampling,
    real: Sequence[Region],
    made_up: Sequence[Region],
) -> SampleTable:
    """Each class's pixels, real and made-up ones in turns, so that neither crowds the other out."""
    kinds, peak = [], labelled.reading_bytes(jobs[0])
    for turn, regions in enumerate((real, made_up)):
        picks = session.map("", _pick, (jobs, work.count), regions, peak)
        points = sampling.lowest(picks, work.count)
        points["hash"] = 2 * sampling.ranks(points) + turn
        points["piece"] += turn * len(real)
        kinds.append(points)
    points = np.concatenate(kinds)
    places = sampling.ranks(points)
    wanted = places < work.count
    if jobs[0].features:  # The next fit may make up fewer pixels, and find these among those kept.
        wanted |= points["piece"] < len(real)
    points = points[wanted][np.argsort(places[wanted], kind="stable")]
    if work.unlabelled:
        picks = session.map("", _pick_unlabelled, (jobs, work.unlabelled), real, peak)
        points = np.concatenate([points, sampling.lowest(picks, work.unlabelled)])
    windows = [(each.image, each.box) for each in (*real, *made_up)]
    return fitting.sampled(session, jobs, work, points, windows, "sampling the labels")


def _pick(jobs: Sequence[Job], count: int, region: Region) -> np.ndarray:
    job = jobs[region.image]
    labels = labelled.labels_in(job, region.box)
    return sampling.points_in(region.box, labels, count, job.plan.graph.seed, region.image)


def _pick_unlabelled(jobs: Sequence[Job], count: int, region: Region) -> np.ndarray:
    job = jobs[region.image]
    free = job.valid(region.box) & (labelled.labels_in(job, region.box) == 0)
    seed = job.plan.graph.seed
    points = sampling.points_in(region.box, free.astype(np.uint8), count, seed, region.image)
    points["label"] = 0
    return points


def of_anywhere(
    session: Session, jobs: Sequence[Job], work: Sampling, effort: Effort
) -> SampleTable:
    """Pixels from all over the images, labelled or not."""
    small = min(SMALL_PIXELS, effort.anywhere_pixels // min(len(jobs), FEWEST_IMAGES))
    strata, costs = [], []
    for image, job in enumerate(jobs):
        parts, side = sampling.strata(job.shape, small, effort.anywhere_side)
        strata += [(image, part, side) for part in parts]
        blocks = (part & Box(0, 0, side, side).moved(part.top, part.left) for part in parts)
        costs += [effort.area(block, Box.of(job.shape)) for block in blocks]
    order = np.argsort(sampling.hashed(jobs[0].plan.graph.seed, np.arange(len(strata))))
    areas = np.array(costs)[order]
    chosen = [strata[index] for index in sorted(order[np.cumsum(areas) <= effort.anywhere_pixels])]
    peak = sampling.PICKING_BYTES * int(areas.max())
    count = min(effort.samples or work.count, work.count)
    windows: list[tuple[int, Box]] = []

    def candidates() -> Iterator[np.ndarray]:
        picks = session.map("", _pick_anywhere, (jobs, count), chosen, peak)
        for (image, *_), (block, points) in zip(chosen, picks, strict=True):
            windows.append((image, block))
            yield points

    if not len(points := sampling.lowest(candidates(), count)):
        raise fitting.no_data(jobs[0])
    return fitting.sampled(session, jobs, work, points, windows, "sampling the images")


def _pick_anywhere(
    jobs: Sequence[Job], count: int, stratum: tuple[int, Box, int]
) -> tuple[Box, np.ndarray]:
    image, part, side = stratum
    return sampling.pick_in_stratum(jobs[image], side, count, part)
