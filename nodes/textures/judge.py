"""Give the odds that two groups of cells are different textures, which decide their merging."""

from functools import cache
from pathlib import Path

import numpy as np

from .appearance import appearance_odds
from .cells import SurveyCells
from .evidence import measure_pairs

WEIGHTS = Path(__file__).with_name("judge.npz")
"""`benchmarks/segment_judge.py` writes the weights of the network to this file."""


def judge(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Return, for each pair of groups, the log odds that they differ.

    The odds have two terms. A network compares the pair with its own scatter and its borders, which
    shows the finest differences between clean regions. Alone, it merges all of a cluttered scene:
    there are borders everywhere, and each merge widens the scatter and so invites the next. The gap
    in appearance does not shrink in that way, and it takes over as the clutter grows.
    """
    if not groups.any():
        return np.empty(0)
    return _network_odds(cells, groups) + appearance_odds(cells, groups)


def _network_odds(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Weigh the evidence with one hidden layer, which was fitted to mosaics of known regions."""
    measures, weights = measure_pairs(cells, groups), _weights()
    table = np.transpose([measures[name] for name in weights["measures"]])
    hidden = np.maximum(table @ weights["hidden"] + weights["hidden_biases"], 0)
    return hidden @ weights["output"] + weights["output_bias"]


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as file:
        return dict(file)
