"""Evidence that joins a vote with a weight of its own."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import FlowtexError, Scores, Value, node, rewrap


def _trusted_weight(weight: float, merit: Value | None) -> float:
    return weight if merit is None else weight * float(merit.variables["trust"].data)


def _unused_ports(
    weight: float, alone: bool, in_volume: bool, merit: Value | None = None
) -> list[str]:
    if not _trusted_weight(weight, merit):
        return ["opinion", "merit"]
    suffices = merit is not None and bool(merit.get("suffices", False))
    return ["evidence"] if alone and suffices and not in_volume else []


@node(unused=_unused_ports, preview={"weight": 0}, scratch=0.5)
def second_opinion(
    evidence: Scores | None = None,
    opinion: Scores | None = None,
    merit: Value | None = None,
    *,
    weight: Annotated[float, Field(ge=0)] = 0.7,
    alone: bool = False,
) -> Scores:
    """Take the weighted mean of two sets of log odds, of which `opinion` is slow to fit.

    So it is left out while a user paints. Where it is 0 for every class, it does not count.

    weight
        The weight of the opinion, beside the evidence's 1. It is multiplied by the `trust` in
        `merit`, which a `student_evidence`'s network has. An opinion of no weight is not computed.
    alone
        If `merit` says that the opinion `suffices`, give only that, and never compute the evidence.
        This does not hold in a volume, where the evidence may see through depth.
    """
    if evidence is None or opinion is None:
        if (given := opinion if evidence is None else evidence) is None:
            raise FlowtexError("it needs the input `evidence`")
        return given
    weight = _trusted_weight(weight, merit)
    data = opinion.data - evidence.data
    data *= np.float32(weight / (1 + weight)) * opinion.data.any(axis=0)
    data += evidence.data
    return rewrap(evidence, data)
