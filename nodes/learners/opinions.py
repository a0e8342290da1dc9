"""Evidence that joins a vote afterwards, with a fixed weight."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Scores, node, rewrap


@node(unused=lambda weight: [] if weight else ["opinion"], preview={"weight": 0}, scratch=0.5)
def second_opinion(
    evidence: Scores,
    opinion: Scores | None = None,
    *,
    weight: Annotated[float, Field(ge=0)] = 0.6,
) -> Scores:
    """The weighted mean of two sets of log odds. The `opinion` is one that takes long to form.

    So it is left out while a user paints. Where it is 0 for every class, it does not count.

    weight
        Of the opinion, beside the evidence's 1. With 0, the opinion is neither fitted nor computed.
    """
    if opinion is None:
        return evidence
    data = opinion.data - evidence.data
    data *= np.float32(weight / (1 + weight)) * opinion.data.any(axis=0)
    data += evidence.data
    return rewrap(evidence, data)
