"""This node averages a vote's log odds with those of a slower classifier, such as the student."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import FlowtexError, Scores, Value, node, rewrap


def _trusted_weight(weight: float, merit: Value | None) -> float:
    """Return the opinion's weight, which is 0 if training found it not to be trusted."""
    return weight if merit is None else weight * float(merit.variables["trust"].data)


def _unused_ports(
    weight: float, alone: bool, in_volumes: bool, in_volume: bool, merit: Value | None = None
) -> list[str]:
    if not _trusted_weight(weight, merit) or (in_volume and not in_volumes):
        return ["opinion", "merit"]
    suffices = merit is not None and bool(merit.get("suffices", False))
    return ["evidence"] if alone and suffices else []


@node(unused=_unused_ports, preview={"weight": 0}, scratch=0.5)
def second_opinion(
    evidence: Scores | None = None,
    opinion: Scores | None = None,
    merit: Value | None = None,
    *,
    weight: Annotated[float, Field(ge=0)] = 0.7,
    alone: bool = False,
    in_volumes: bool = True,
) -> Scores:
    """Return the weighted mean of two sets of log odds, `evidence` and `opinion`.

    Wire a classifier that is quick to train as `evidence`, and a slow one as `opinion`. The
    painting window's preview leaves the opinion out. Wherever the opinion is 0 for every class,
    the result is the evidence unchanged.

    `merit` is optional, and holds training's verdict on the opinion. For a `student_evidence`
    node, wire its `network`. The variable `trust` in it is 1 if the student learned the labels and
    0 if not, and `suffices` says whether the student is good enough to be used alone.

    weight
        The weight of the opinion, where the evidence has a weight of 1. It is multiplied by
        `trust`. If the product is 0, the opinion is not computed.
    alone
        If this and `suffices` are both true, return the opinion alone, and save the time of
        computing the evidence.
    in_volumes
        If this is false, the opinion is left out in a volume. That suits an opinion that sees one
        plane at a time, beside evidence that sees through depth.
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
