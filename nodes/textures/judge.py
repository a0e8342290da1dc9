"""The odds that two groups of cells are different textures."""

import numpy as np

from .cells import Cells
from .evidence import evidence
from .judge_weights import HIDDEN, HIDDEN_BIASES, OUTPUT, OUTPUT_BIAS


def judge(cells: Cells, groups: np.ndarray) -> np.ndarray:
    """For each pair of groups, the log odds that they differ.

    A network of one hidden layer weighs the evidence. It was fitted to mosaics of known regions.
    """
    if not groups.any():
        return np.empty(0)
    measures = evidence(cells, groups)
    table = np.transpose([measures[name] for name in HIDDEN])
    hidden = np.maximum(table @ np.array(list(HIDDEN.values())) + HIDDEN_BIASES, 0)
    return hidden @ OUTPUT + OUTPUT_BIAS
