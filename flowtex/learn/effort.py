"""How much work a training may take. Nodes set their own limits for a preview, by `preview=`."""

from dataclasses import dataclass

from flowtex.contract.ports import FOLDS


@dataclass(frozen=True)
class Effort:
    folds: int
    anywhere_pixels: int
    """The area of the blocks that stand for whole training images."""
    answered_pixels: int | None
    """About the labelled area on which learners' answers are computed for later learners."""


FULL = Effort(FOLDS, 16_000_000, None)
PREVIEW = Effort(3, 1_100_000, 1_500_000)
