"""Finding the nearest of a few vectors for each of many samples."""

import numpy as np
from numba import njit

from ..kernels import read_only

_RUN = 128
"""This many pixels are searched together, so that their features stay in the CPU's L1 cache."""


def nearest(table: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the index of the nearest vector to each sample of a `(feature, sample)` table."""
    # Distances come from dot products, which lose their digits unless the data are centred.
    centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    count, depth = vectors.shape
    padded = np.zeros((count + -count % 4, depth + -depth % 4), np.float32)
    padded[:count, :depth] = vectors - centre
    bias = np.square(padded).sum(axis=1) / np.float32(2)
    bias[count:] = np.inf
    table = read_only(table)
    winners = np.empty(table.shape[1], np.uint16)
    run = np.zeros((padded.shape[1], _RUN), np.float32)
    _search(table, centre, padded, bias, run, np.empty((6, _RUN), np.float32), winners)
    return winners


@njit(nogil=True, cache=True, fastmath={"contract"})
def _search(
    table: np.ndarray,
    centre: np.ndarray,
    vectors: np.ndarray,
    bias: np.ndarray,
    run: np.ndarray,
    scratch: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Minimise |w|^2 / 2 - w . x, four vectors by four features at a time to save loads."""
    least, best = scratch[4], scratch[5]
    for start in range(0, table.shape[1], _RUN):
        width = min(_RUN, table.shape[1] - start)
        for f in range(len(table)):
            source, target, mean = table[f, start : start + width], run[f], centre[f]
            for p in range(width):
                target[p] = source[p] - mean
        for p in range(_RUN):
            least[p], best[p] = np.inf, 0
        for u in range(0, len(vectors), 4):
            for k in range(4):
                for p in range(_RUN):
                    scratch[k, p] = bias[u + k]
            for f in range(0, len(run), 4):
                a, b = _four(vectors[u], f), _four(vectors[u + 1], f)
                c, d = _four(vectors[u + 2], f), _four(vectors[u + 3], f)
                for p in range(_RUN):
                    x = run[f, p], run[f + 1, p], run[f + 2, p], run[f + 3, p]
                    scratch[0, p] = _less_dot(scratch[0, p], a, x)
                    scratch[1, p] = _less_dot(scratch[1, p], b, x)
                    scratch[2, p] = _less_dot(scratch[2, p], c, x)
                    scratch[3, p] = _less_dot(scratch[3, p], d, x)
            for k in range(4):
                unit = np.float32(u + k)
                for p in range(_RUN):
                    best[p] = unit if scratch[k, p] < least[p] else best[p]
                    least[p] = scratch[k, p] if scratch[k, p] < least[p] else least[p]
        for p in range(width):
            winners[start + p] = best[p]


@njit(fastmath={"contract"})
def _four(row: np.ndarray, start: int) -> tuple:
    return row[start], row[start + 1], row[start + 2], row[start + 3]


@njit(fastmath={"contract"})
def _less_dot(total: float, w: tuple, x: tuple) -> float:
    return total - w[0] * x[0] - w[1] * x[1] - w[2] * x[2] - w[3] * x[3]
