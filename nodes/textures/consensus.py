"""Class probabilities that lean towards those of their surroundings."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Pixels, Scores, node, rewrap

from ..filters.smoothing import blur, reach
from ..learners.layers import LEAST, exponentiated

TRUNCATE = 2.0


def _halo(sigma: float, rounds: int) -> int:
    return rounds * reach(sigma, TRUNCATE)


@node(halo=_halo, crops=True, scratch=3)
def consensus(
    scores: Scores,
    *,
    sigma: Pixels = 12.0,
    temper: Annotated[float, Field(gt=0, le=1)] = 0.3,
    pull: Annotated[float, Field(ge=0, le=40)] = 5.0,
    rounds: Annotated[int, Field(ge=0, le=20)] = 3,
) -> Scores:
    """Let the surroundings settle the doubtful cells: mean-field steps of a Potts model.

    Each round gives p = softmax(temper log scores + pull G * p), with G a Gaussian. An island that
    is only a little likelier than its surroundings goes, while a sure one stays, however small.

    sigma
        Of the Gaussian, in pixels. It ends at 2 sigma.
    temper
        How far the scores are believed. A discriminant's are much too sure.
    pull
        The log odds that unanimous surroundings add.
    rounds
        How many steps.
    """
    own = np.float32(temper) * np.log(np.maximum(scores.data, np.exp(np.float32(LEAST))))
    beliefs, margin = _softmax(own), reach(sigma, TRUNCATE)
    for _ in range(rounds):
        own = own[:, margin : own.shape[1] - margin, margin : own.shape[2] - margin]
        beliefs = _softmax(own + np.float32(pull) * blur(beliefs, sigma, TRUNCATE))
    return rewrap(scores, beliefs)


def _softmax(odds: np.ndarray) -> np.ndarray:
    return exponentiated(odds - odds.max(axis=0))
