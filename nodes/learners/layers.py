"""Dense layers as plain arrays, and the class probabilities that they give."""

from collections.abc import Iterable

import numpy as np
import xarray as xr
from numba import njit

from flowtex import FlowtexError

from ..kernels import read_only

Layer = tuple[np.ndarray, np.ndarray]
"""Weights `(unit, input)` and biases `(unit,)`."""

_RUN = 256
"""Cells taken through a layer together: few enough that their inputs stay in the cache."""


def stored(layers: Iterable[Layer], classes: np.ndarray) -> xr.Dataset:
    """The value that `probabilities` reads. The last layer has one unit for each of `classes`."""
    arrays: dict[str, tuple] = {}
    for n, (weights, biases) in enumerate(layers):
        arrays[f"weights_{n}"] = (f"unit_{n + 1}", f"unit_{n}"), weights.astype(np.float32)
        arrays[f"biases_{n}"] = f"unit_{n + 1}", biases.astype(np.float32)
    return xr.Dataset(arrays, {"class": classes})


def probabilities(features: xr.DataArray, network: xr.Dataset) -> xr.DataArray:
    """Rectified layers and then a softmax, from `(feature, y, x)` to `(class, y, x)`."""
    arrays, depth = network.variables, len(network.data_vars) // 2
    data = features.data.reshape(len(features), -1)
    for n in range(depth):
        weights, biases = arrays[f"weights_{n}"].data, arrays[f"biases_{n}"].data
        data = _dense(data, weights, biases, 0 if n + 1 < depth else -np.inf)
    data -= data.max(axis=0)
    # Smaller probabilities would soon be subnormal numbers, which slow every later filter.
    np.exp(np.maximum(data, -40, out=data), out=data)
    data /= sum(data)  # Plane by plane, so that the order is the same in a tile of any shape.
    data = data.reshape(-1, *features.shape[1:])
    return xr.DataArray(data, {"class": arrays["class"].data}, ("class", "y", "x"))


def _dense(table: np.ndarray, weights: np.ndarray, biases: np.ndarray, least: float) -> np.ndarray:
    """max(weights @ table + biases, least). BLAS would round a cell by its place in the tile."""
    units, inputs = weights.shape
    if inputs != len(table) or biases.shape != (units,):
        raise FlowtexError(f"it was fitted on {inputs} features, but is given {len(table)}")
    padded = np.zeros((units + -units % 4, inputs + -inputs % 4 + 1), np.float32)
    padded[:units, :inputs], padded[:units, -1] = weights, biases
    out = np.empty((units, table.shape[1]), np.float32)
    run = np.zeros((padded.shape[1] - 1, _RUN), np.float32)
    sums = np.empty((4, _RUN), np.float32)
    _multiply(read_only(table), padded, np.float32(least), run, sums, out)
    return out


@njit(nogil=True, cache=True, fastmath={"contract"})
def _multiply(
    table: np.ndarray,
    weights: np.ndarray,
    least: np.float32,
    run: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Four units by four inputs at a time, which makes 16 products of 12 loads and stores."""
    for start in range(0, table.shape[1], _RUN):
        width = min(_RUN, table.shape[1] - start)
        for i in range(len(table)):
            source = table[i, start:]
            for p in range(width):
                run[i, p] = source[p]
        for u in range(0, len(weights), 4):
            for k in range(4):
                for p in range(_RUN):
                    sums[k, p] = weights[u + k, -1]
            for i in range(0, len(run), 4):
                a, b = _four(weights, u, i), _four(weights, u + 1, i)
                c, d = _four(weights, u + 2, i), _four(weights, u + 3, i)
                for p in range(_RUN):
                    x = run[i, p], run[i + 1, p], run[i + 2, p], run[i + 3, p]
                    sums[0, p], sums[1, p] = _dot(sums[0, p], a, x), _dot(sums[1, p], b, x)
                    sums[2, p], sums[3, p] = _dot(sums[2, p], c, x), _dot(sums[3, p], d, x)
            for k in range(min(4, len(out) - u)):
                target = out[u + k, start:]
                for p in range(width):
                    target[p] = sums[k, p] if sums[k, p] > least else least


@njit(forceinline=True)
def _four(weights: np.ndarray, u: int, i: int) -> tuple:
    return weights[u, i], weights[u, i + 1], weights[u, i + 2], weights[u, i + 3]


@njit(forceinline=True, fastmath={"contract"})
def _dot(total: float, w: tuple, x: tuple) -> float:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]
