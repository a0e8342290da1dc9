"""The odds that two groups of cells are different textures."""

from functools import cache
from pathlib import Path

import numpy as np

from .cells import Cells
from .evidence import evidence

WEIGHTS = Path(__file__).with_name("judge.npz")
"""`benchmarks/segment_judge.py` writes them."""


def judge(cells: Cells, groups: np.ndarray) -> np.ndarray:
    """For each pair of groups, the log odds that they differ.

    A network of one hidden layer weighs the evidence. It was fitted to mosaics of known regions.
    """
    if not groups.any():
        return np.empty(0)
    measures, weights = evidence(cells, groups), _weights()
    table = np.transpose([measures[name] for name in weights["measures"]])
    hidden = np.maximum(table @ weights["hidden"] + weights["hidden_biases"], 0)
    return hidden @ weights["output"] + weights["output_bias"]


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as file:
        return dict(file)
