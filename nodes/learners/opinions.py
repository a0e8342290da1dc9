"""Evidence that joins a vote with a weight of its own."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Scores, Value, node, rewrap


def _earned(weight: float, merit: Value | None) -> float:
    return weight if merit is None else weight * float(merit.variables["trust"].data)


def _unheard(weight: float, merit: Value | None = None) -> list[str]:
    return [] if _earned(weight, merit) else ["opinion", "merit"]


@node(unused=_unheard, preview={"weight": 0}, scratch=0.5)
def second_opinion(
    evidence: Scores,
    opinion: Scores | None = None,
    merit: Value | None = None,
    *,
    weight: Annotated[float, Field(ge=0)] = 0.7,
) -> Scores:
    """Take the weighted mean of two sets of log odds, of which `opinion` is slow to compute.

    So it is left out while a user paints. Where it is 0 for every class, it does not count.

    weight
        Of the opinion, beside the evidence's 1. It is multiplied by the `trust` in `merit`, such as
        a `student_evidence`'s network has. An opinion of no weight is never computed.
    """
    if opinion is None:
        return evidence
    weight = _earned(weight, merit)
    data = opinion.data - evidence.data
    data *= np.float32(weight / (1 + weight)) * opinion.data.any(axis=0)
    data += evidence.data
    return rewrap(evidence, data)
