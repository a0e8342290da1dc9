"""Limit the work of a full training, and of a preview while a user paints.

Nodes add their own with `preview=`.
"""

from dataclasses import dataclass

from flowtex.contract.ports import FOLDS
from flowtex.run.sampling import SPREAD_SIDE


@dataclass(frozen=True)
class Effort:
    folds: int
    examples: int
    """The most examples that an `@augment` node is given at once."""
    anywhere_pixels: int
    """The total area of the blocks that are sampled for learners with `anywhere`."""
    anywhere_side: int
    """The side of those blocks, in an image that is too large to take whole."""
    steady_pixels: int | None = None
    """Learners with `steady` are fitted on about this many pixels of labelled regions."""
    samples: int | None = None
    """The most samples that a learner with `anywhere` gets."""
    margin: int = 0
    """The margin that is added to each block or region, for its halo, when its area is counted."""


FULL = Effort(folds=FOLDS, examples=256, anywhere_pixels=16_000_000, anywhere_side=SPREAD_SIDE)
PREVIEW = Effort(
    folds=3,
    examples=12,
    anywhere_pixels=1_100_000,
    anywhere_side=128,
    steady_pixels=1_200_000,
    samples=6000,
    margin=96,
)
