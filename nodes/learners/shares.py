"""How common each class is, which strokes do not tell."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Scores, Value, learner, node, rewrap

from .votes import ScoreSamples

ROUNDS = 50


@learner(anywhere=True)
def _estimate_shares(evidence: ScoreSamples) -> Value:
    likelihood = np.exp(np.maximum(evidence.data - evidence.data.max(axis=0), -30))
    shares = np.full(len(likelihood), 1 / len(likelihood))
    for _ in range(ROUNDS):
        shares *= (
            likelihood @ np.float32(1 / (np.float32(shares) @ likelihood)) / likelihood.shape[1]
        )
    return xr.Dataset({"share": ("class", shares)}, {"class": evidence["class"].data})


@node(fit=_estimate_shares, scratch=0)
def class_shares(
    evidence: Scores,
    shares: Value,
    *,
    power: Annotated[float, Field(ge=0, le=1)] = 0.65,
    floor: Annotated[float, Field(gt=0, le=1)] = 0.005,
) -> Scores:
    """Log odds for equally common classes, corrected by how common each one really is.

    A rare class gets as many strokes as a common one, so it swells: a map shows several times too
    much crack. The shares are estimated by expectation maximisation on pixels from anywhere in the
    images, labelled or not, and each class's odds are multiplied by max(share, floor) ** power.

    power
        1 is Bayes's rule, and 0 treats all classes as equally common. In full, the correction can
        erase a rare class.
    floor
        The smallest share that is believed.
    """
    prior = power * np.log(np.maximum(shares.variables["share"].data, floor))
    return rewrap(evidence, evidence.data + prior.astype(np.float32)[:, None, None])
