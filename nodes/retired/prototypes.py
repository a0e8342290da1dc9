"""`classify-deep` of 0.2.0 compared a network's features with local means of each class."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Features, Scores, node, rewrap

from ..filters.smoothing import blur, reach
from ..learners.layers import softmaxed
from ..pretrained.features import CellStep

TRUNCATE = 2.0
GAIN, UNLIKE = 10.0, 5.0
"""Log odds are `GAIN` times a difference of cosines, and go no lower than `-UNLIKE`."""
PRESENCE = 3.0
"""The log of a class's share of the surroundings is added to its log odds with this weight."""
SLIGHT = 0.2
"""A cell counts as unlike its surroundings only beyond this share of the features' length, since
features differ that much from window to window even on plain ground."""
FAINT = 1e-3
"""Shorter vectors are mostly rounding, as where all cells are alike or a class is absent."""


@node(grid=lambda step: step, halo=lambda sigma: reach(sigma, TRUNCATE), crops=True, scratch=4)
def local_prototypes(
    evidence: Scores,
    features: Features,
    *,
    step: CellStep = 24,
    sigma: Annotated[float, Field(ge=1, le=16)] = 8.0,
) -> Scores:
    """Give each class log odds by how like that class's mean nearby a cell's features are.

    Another stain or light shifts all of an image's features, and misleads what was learned from
    other images. Here `evidence` need only be right more often than not: it says which class the
    neighbours have, and their features make each class's prototype. A cell is compared with those
    by the cosine, with the mean of the surroundings taken off both. A class that is scarce there
    has lower odds, as its prototype is mostly chance. A cell that hardly differs from its
    surroundings goes by the classes' shares there alone.

    step
        The grid that the inputs meet on, in pixels: that of the features.
    sigma
        The standard deviation of the Gaussian surroundings, in cells. They end at 2 sigma.
    """
    halo, vectors = reach(sigma, TRUNCATE), features.data
    usual = blur(vectors, sigma, TRUNCATE)
    own = vectors[:, halo:-halo, halo:-halo] - usual
    length = np.maximum(np.sqrt(_dot(own, own)), FAINT)
    telling = np.maximum(1 - SLIGHT**2 * _dot(usual, usual) / length**2, 0)
    odds = np.empty((len(evidence), *length.shape), np.float32)
    for n, share in enumerate(softmaxed(evidence.data)):
        nearby = blur(share, sigma, TRUNCATE)
        prototype = blur(share * vectors, sigma, TRUNCATE)
        prototype -= nearby * usual
        cosine = _dot(prototype, own) / (length * np.sqrt(_dot(prototype, prototype) + FAINT**2))
        odds[n] = GAIN * telling * cosine + PRESENCE * np.log(nearby)
    return rewrap(evidence, np.maximum(odds - odds.max(axis=0), -UNLIKE))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("fyx,fyx->yx", a, b)
