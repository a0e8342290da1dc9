"""Refuse to learn the background from an image in which only some objects are outlined.

Pixels are described by their brightness and roughness at the scale of the objects. One normal
distribution is fitted to the objects' pixels and one to the background's. Half of any objects that
were left out then look more like an object than the median outlined pixel does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.graph.graph import TRAINING_LABELS
from flowtex.learn.labelled import LABELS
from flowtex.learn.outlines.blocks import PIXEL_BYTES, OutlinedBlock
from flowtex.run.job import Job
from flowtex.run.session import Session

MOST_BLOCKS, MOST_BANDS, MOST_SAMPLES = 12, 6, 4000
REACH = 3
"""The background is far if it lies over this many diameters from every outline."""
NEAR_EXCESS, FAR_EXCESS = 2.0, 0.15
"""The outlines are incomplete if the background seems to hold further objects. These are the
limits on the area of those, as a multiple of the outlined area, in the near and in the far
background.
"""


class _Sample(NamedTuple):
    features: np.ndarray
    """The features of the sampled pixels, as `(pixel, feature)`."""
    pixels: float
    """How many pixels of the image each sampled one stands for."""


def check_complete(
    session: Session, jobs: Sequence[Job], blocks: Sequence[OutlinedBlock], diameter: float
) -> None:
    """Raise if the background of one image, whose `blocks` these are, seems to hold objects."""
    job, outlined = jobs[blocks[0].image], sum(sum(each.pixels.values()) for each in blocks)
    peak = max(each.box.area for each in blocks) * (PIXEL_BYTES + 8 * len(job.main.info.channels))
    found: list[list[_Sample]] = []
    for group in ([b for b in blocks if b.pixels], [b for b in blocks if not b.pixels]):
        some = group[:: len(group) // MOST_BLOCKS + 1]
        for kinds in session.map("", _samples, (jobs, diameter), some, peak):
            found.append(
                [_Sample(own.features, own.pixels * len(group) / len(some)) for own in kinds]
            )
    objects, near, far = zip(*found, strict=True)
    inside, outside = (np.vstack([each.features for each in own]) for own in (objects, near + far))
    if min(len(inside), len(outside)) < 10:
        return

    def odds(features: np.ndarray) -> np.ndarray:
        return _log_density(features, inside) - _log_density(features, outside)

    median = np.median(odds(inside))
    near_excess, far_excess = (
        2 * sum(each.pixels * np.sum(odds(each.features) > median) for each in own) / outlined
        for own in (near, far)
    )
    if near_excess > NEAR_EXCESS or far_excess > FAR_EXCESS:
        raise FlowtexError(
            f"{job.inputs[LABELS].info.name}: it seems to outline only some of the objects in "
            f"{job.main.info.name}, and the others would be learned as background. Give --mask "
            "with the parts in which every object is outlined. If the outlines are complete, give "
            "--unlabelled none."
        )


def _log_density(features: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return, but for a constant, the log density of a normal distribution fitted to `sample`."""
    covariance = np.cov(sample.T)
    covariance += np.diag(0.05 * covariance.diagonal() + 1e-12)
    away = features - sample.mean(axis=0)
    return -(away @ np.linalg.inv(covariance) * away).sum(axis=1) - np.linalg.slogdet(covariance)[1]


def _samples(jobs: Sequence[Job], diameter: float, block: OutlinedBlock) -> list[_Sample]:
    """Return samples of the objects, the near background and the far one. This is a task."""
    from scipy import ndimage

    job, step = jobs[block.image], max(int(diameter / 8), 1)
    z_step = max(int(step / job.plan.aspect), 1)

    def thinned(data: np.ndarray) -> np.ndarray:
        return data.reshape(-1, len(block.box.planes), *data.shape[-2:])[
            :, ::z_step, ::step, ::step
        ]

    def within(diameters: float) -> np.ndarray:
        reach = diameters * diameter / np.array([z_step * job.plan.aspect, step, step])
        return ndimage.maximum_filter(inside, 2 * np.ceil(reach).astype(int) + 1)

    bands = job.main.pixels(block.box)
    bands = bands[:: -(-len(bands) // MOST_BANDS)]
    smooth = ndimage.uniform_filter(bands, 2 * step + 1, axes=(-2, -1))
    rough = ndimage.uniform_filter(abs(bands - smooth).mean(axis=0), 2 * step + 1, axes=(-2, -1))
    smooth, rough = thinned(smooth), thinned(rough)
    relief = (smooth - ndimage.uniform_filter(smooth, 15, axes=(-2, -1))).mean(
        axis=0, keepdims=True
    )
    features = np.concat([smooth, relief, np.sqrt(rough.clip(0))], dtype=float)
    (inside,), (valid,) = (
        thinned(job.input(TRAINING_LABELS, block.box) > 0),
        thinned(job.valid(block.box)),
    )
    near, samples = within(REACH), []
    for kind in (inside, near & ~within(1 / 8), ~near):
        own = features[:, kind & valid].T
        every = len(own) // MOST_SAMPLES + 1
        samples.append(_Sample(own[::every], every * z_step * step**2))
    return samples
