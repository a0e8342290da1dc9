"""How much work a training may take. Nodes set their own limits for a preview, by `preview=`."""

from dataclasses import dataclass

from flowtex.contract.ports import FOLDS
from flowtex.contract.window import Box
from flowtex.run.sampling import SPREAD_SIDE


@dataclass(frozen=True)
class Effort:
    folds: int
    examples: int
    """The windows that an `@augment` node is given at once."""
    anywhere_pixels: int
    """The area of the blocks that stand for whole training images."""
    anywhere_side: int
    """The side of those blocks, in an image that is too large to take whole."""
    steady_pixels: int | None = None
    """Steady learners are fitted on about this much labelled area."""
    samples: int | None = None
    """The most that are taken from anywhere."""
    margin: int = 0
    """Both areas count each window with this much around it, for its halo."""

    def area(self, window: Box, image: Box) -> int:
        return (window.grown(self.margin) & image).area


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
