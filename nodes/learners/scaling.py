"""Putting features on a common scale."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Planes, Samples, Value, node

FLAT = 1e-5
"""A plane that varies by less than this share of its level holds only rounding noise."""


def _moments(features: Samples) -> Value:
    mean = features.data.mean(-1, dtype=np.float64)
    spread = features.data.std(-1, dtype=np.float64)
    return _line(features, mean, spread)


def _line(features: xr.DataArray, origin: np.ndarray, spread: np.ndarray) -> xr.Dataset:
    """The map (x - origin) * gain, under which a flat plane is 0."""
    varies = spread > FLAT * np.maximum(abs(origin), 0.1)
    gain = np.divide(1, spread, np.zeros(np.shape(spread)), where=varies)
    dims = features.dims[:-1]
    return xr.Dataset({"origin": (dims, np.float32(origin)), "gain": (dims, np.float32(gain))})


def _scaled(features: xr.DataArray, line: xr.Dataset) -> np.ndarray:
    data = features.data - line["origin"].data[..., None, None]
    data *= line["gain"].data[..., None, None]
    return data


def _weighted(features: xr.DataArray, data: np.ndarray) -> xr.DataArray:
    if "weight" in features.coords:
        data *= features["weight"].data[:, None, None]
    return features.copy(deep=False, data=data)


@node(fit=_moments)
def standardise(features: Planes, moments: Value) -> Planes:
    """Give each plane mean 0 and standard deviation 1, or its weight if it comes from `stack`."""
    return _weighted(features, _scaled(features, moments))


@node(fit=_moments)
def softmax_scale(features: Planes, moments: Value) -> Planes:
    """Squash each plane into (0, 1): 1 / (1 + exp(-(x - mean) / std)), times its weight."""
    return _weighted(features, 0.5 + 0.5 * np.tanh(0.5 * _scaled(features, moments)))


def _extremes(
    features: Samples,
    *,
    shared: tuple[str, ...] = ("orientation",),
    percentile: Annotated[float, Field(gt=50, le=100)] = 100.0,
) -> Value:
    low, high = np.percentile(features.data, [100 - percentile, percentile], axis=-1)
    axes = tuple(features.get_axis_num(dim) for dim in shared if dim in features.dims)
    low = np.broadcast_to(low.min(axes, keepdims=True), low.shape)
    high = np.broadcast_to(high.max(axes, keepdims=True), high.shape)
    if "orientation" in shared and "group" in features.coords:
        same = features["group"].data == features["group"].data[:, None]
        low, high = np.where(same, low, np.inf).min(1), np.where(same, high, -np.inf).max(1)
    return _line(features, low, high - low)


@node(fit=_extremes)
def rescale(features: Planes, ranges: Value) -> Planes:
    """Stretch each plane to [0, 1], clipping what falls outside."""
    return features.copy(deep=False, data=_scaled(features, ranges).clip(0, 1))
