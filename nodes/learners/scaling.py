"""Putting features on a common scale. Each plane is scaled by its own statistics."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import FlowtexError, Planes, Samples, Value, node, rewrap, suggest

FLAT = 1e-5
"""A plane that varies by less than this share of its level holds only rounding noise."""


def gains(origin: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return the factor that standardises each plane: 1 / `spread`, or 0 if the plane is flat."""
    # A filter's response to a flat image is noise about 0, so the level is never taken under 0.01.
    varies = spread > FLAT * np.maximum(abs(origin), 0.01)
    return np.divide(1, spread, np.zeros(np.shape(spread)), where=varies).astype(np.float32)


def _linear_map(features: xr.DataArray, origin: np.ndarray, spread: np.ndarray) -> xr.Dataset:
    """Return the map (x - origin) * gain, under which a flat plane becomes 0."""
    gain = gains(origin, spread)
    dims = features.dims[:-1]
    return xr.Dataset({"origin": (dims, np.float32(origin)), "gain": (dims, gain)})


def _scaled(
    features: xr.DataArray, mapping: xr.Dataset, finish: Callable[[np.ndarray, float], object]
) -> xr.DataArray:
    """Apply `mapping`, then `finish(plane, weight)` in place, while each plane is in the cache."""
    origin, gain = mapping.variables["origin"].data, mapping.variables["gain"].data
    if origin.shape != features.shape[:-2]:
        raise FlowtexError(f"it was fitted on {origin.shape} planes, not {features.shape[:-2]}")
    weights = np.ones(origin.shape, np.float32)
    if "weight" in features.coords:
        weights *= features["weight"].data
    source, data = features.data, np.empty(features.shape, np.float32)
    for index in np.ndindex(origin.shape):
        plane = np.subtract(source[index], origin[index], out=data[index])
        plane *= gain[index]
        finish(plane, float(weights[index]))
    return rewrap(features, data)


def _moments(features: Samples) -> Value:
    samples = features.data
    return _linear_map(
        features, samples.mean(-1, dtype=np.float64), samples.std(-1, dtype=np.float64)
    )


@node(fit=_moments, scratch=0)
def standardise(features: Planes, moments: Value) -> Planes:
    """Give each plane a mean of 0 and a standard deviation of 1. A flat plane becomes 0.

    After `stack`, the standard deviation is the feature's weight.
    """
    return _scaled(features, moments, lambda z, weight: weight == 1 or np.multiply(z, weight, z))


@node(fit=_moments, scratch=0)
def softmax_scale(features: Planes, moments: Value) -> Planes:
    """Squash each plane into (0, 1), as the SOM paper does: 1 / (1 + exp(-(x - mean) / std)).

    After `stack`, the range runs up to the feature's weight. A flat plane lies in the middle.
    """

    def squash(z: np.ndarray, weight: float) -> None:
        z *= 0.5
        np.tanh(z, out=z)  # The logistic function in a form that cannot overflow.
        z += 1
        z *= weight / 2

    return _scaled(features, moments, squash)


def _extremes(
    features: Samples,
    *,
    shared: tuple[str, ...] = ("orientation",),
    percentile: Annotated[float, Field(gt=50, le=100)] = 100.0,
) -> Value:
    known = {*features.dims[:-1], "orientation"}
    for dim in shared:
        if dim not in known:
            raise FlowtexError(f"`shared` cannot hold '{dim}' here. {suggest(dim, known)}")
    low, high = np.percentile(features.data, [100 - percentile, percentile], axis=-1)
    axes = tuple(features.get_axis_num(dim) for dim in shared if dim in features.dims)
    low = np.broadcast_to(low.min(axes, keepdims=True), low.shape)
    high = np.broadcast_to(high.max(axes, keepdims=True), high.shape)
    if "orientation" in shared and "group" in features.coords:
        same = features["group"].data == features["group"].data[:, None]
        low, high = np.where(same, low, np.inf).min(1), np.where(same, high, -np.inf).max(1)
    return _linear_map(features, low, high - low)


@node(fit=_extremes, scratch=0)
def rescale(features: Planes, ranges: Value) -> Planes:
    """Stretch each plane to [0, 1], clipping what falls outside. A flat plane becomes 0.

    Weights from `stack` have no effect here, but their coordinate is passed on.

    shared
        The dims along which planes share one range, so that they stay comparable. `orientation`
        also works after `stack`. Scales are always fitted apart.
    percentile
        What becomes 1, in percent; 100 less this becomes 0.
    """
    return _scaled(features, ranges, lambda z, _: z.clip(0, 1, out=z))
