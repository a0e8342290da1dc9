"""Dense layers as plain arrays, and the class probabilities that they give."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from flowtex import FlowtexError, rewrap

from ..filters import passes

DenseLayer = tuple[np.ndarray, np.ndarray]
"""A layer is its weights, as `(unit, input)`, and its biases, as `(unit,)`."""

LEAST = -40.0
"""The floor of log odds. Smaller probabilities would be subnormal numbers, which are slow."""


def pack_layers(layers: Iterable[DenseLayer], classes: np.ndarray) -> xr.Dataset:
    """Pack layers into the value that `probabilities` applies. The last has a unit per class."""
    arrays: dict[str, tuple] = {}
    for n, (weights, biases) in enumerate(layers):
        arrays[f"weights_{n}"] = (f"unit_{n + 1}", f"unit_{n}"), weights.astype(np.float32)
        arrays[f"biases_{n}"] = f"unit_{n + 1}", biases.astype(np.float32)
    return xr.Dataset(arrays, {"class": classes})


def probabilities(features: xr.DataArray, network: xr.Dataset) -> xr.DataArray:
    """Apply rectified layers and a softmax to `(feature, y, x)`, and return `(class, y, x)`."""
    arrays, depth = network.variables, len(network.data_vars) // 2
    layers = [(arrays[f"weights_{n}"].data, arrays[f"biases_{n}"].data) for n in range(depth)]
    data = exponentiated(log_odds([features.data], layers, LEAST))
    return rewrap(features, data, ("class", "y", "x"), {"class": arrays["class"].data})


def log_odds(parts: Sequence[np.ndarray], layers: Sequence[DenseLayer], least: float) -> np.ndarray:
    """Apply the layers to every plane of `parts`, and return log odds against the likeliest class.

    They go no lower than `least`.
    """
    given = sum(math.prod(part.shape[:-2]) for part in parts)
    if given != (inputs := layers[0][0].shape[1]):
        raise FlowtexError(f"it was fitted on {inputs} features, but is given {given}")
    return passes.apply_layers(parts, layers, least)


def exponentiated(odds: np.ndarray) -> np.ndarray:
    """Turn log odds against the likeliest class into probabilities, in place."""
    np.exp(np.maximum(odds, LEAST, out=odds), out=odds)
    odds /= sum(odds)  # Plane by plane, so that the order is the same in a tile of any shape.
    return odds


def softmaxed(odds: np.ndarray) -> np.ndarray:
    """Return the softmax of `odds` along the first axis."""
    return exponentiated(odds - odds.max(axis=0))
