"""`classify-deep` of 0.2.0 sharpened its borders by the local brightness of each class."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Pixels, Plane, Scores, node, rewrap

from ..filters.smoothing import blur, reach
from ..learners.layers import softmaxed
from ..planes.stacking import GridStep

TRUNCATE = 2.0
UNLIKE = 3.0
"""Log odds stop at minus this, so that only doubtful places change their class."""


@node(grid=lambda step: step, halo=lambda sigma: reach(sigma, TRUNCATE), crops=True, scratch=5)
def local_likeness(
    evidence: Scores,
    image: Plane,
    *,
    sigma: Pixels = 6.0,
    gain: Annotated[float, Field(ge=0)] = 0.9,
    floor: Annotated[float, Field(gt=0)] = 0.01,
    step: GridStep = 2,
) -> Scores:
    """Add to each class's `evidence` a score for how close a place is to that class's mean nearby.

    Strokes seldom touch a border, and wide views blur it, so bright or small things swell. Here
    `evidence`, in log odds, says which class the neighbours have. Each class is then a normal
    distribution of the image, with its own local mean and a variance that they all share. That
    moves a border towards the level halfway between its two sides, whatever the exposure. Where
    the sides have the same mean, it says nothing.

    sigma
        The width of the neighbourhood, in pixels. It ends at 2 sigma.
    gain
        A factor on the result.
    floor
        The least standard deviation that is believed. The default suits values from 0 to 1.
    step
        The grid that the inputs meet on, in pixels.
    """
    values, halo = image.data, reach(sigma, TRUNCATE)
    shares = softmaxed(evidence.data)
    nearby = blur(shares, sigma, TRUNCATE)
    means = blur(shares * values, sigma, TRUNCATE) / nearby
    variance = blur(np.square(values), sigma, TRUNCATE) - sum(nearby * np.square(means))
    centre = values[halo : len(values) - halo, halo : values.shape[1] - halo]
    distances = np.square(means - centre) / (2 * (np.maximum(variance, 0) + floor**2))
    return rewrap(evidence, gain * np.maximum(distances.min(axis=0) - distances, -UNLIKE))
