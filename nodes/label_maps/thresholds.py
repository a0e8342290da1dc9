"""Turn a plane's values into two classes, by a given threshold or by Otsu's method."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import FlowtexError, Labels, Planes, Samples, Value, node, reduce

BINS = 4096
"""Otsu's histogram has up to this many bins, of which at least half span the values."""


def _one_plane(image: xr.DataArray) -> np.ndarray:
    for dim, size in image.sizes.items():
        if size > 1 and dim not in ("y", "x", "sample"):
            raise FlowtexError(
                f"it takes one plane, and got {size} along '{dim}'. Put `luminance`, `bands` or "
                "`collapse` ahead of it"
            )
    return image.data


def _classes(image: xr.DataArray, levels: np.ndarray) -> xr.DataArray:
    plane = _one_plane(image).reshape(image.shape[-2:])
    labels = np.ones(plane.shape, np.uint16)
    for level in levels:
        labels += plane > level
    return xr.DataArray(labels, dims=("y", "x"))


@node
def threshold(
    image: Planes,
    *,
    level: float | Annotated[tuple[float, ...], Field(min_length=1, max_length=254)] = 0.5,
) -> Labels:
    """Label one plane's values 1 up to a level, and 2 above it. 0 is kept for no data.

    level
        One level, or a list of them: a label is 1 plus the number of levels below the value.
    """
    return _classes(image, np.array(level, np.float32, ndmin=1))


def _bin_exponent(low: float, high: float) -> int:
    """Return the bins' width as a power of two. Bins start at 0, so any two blocks' bins nest."""
    finest = max(abs(low), abs(high)) * 2**-23
    return math.frexp(max((high - low) / BINS, finest, 1e-45))[1]


def _binned(values: np.ndarray, counts: np.ndarray | None, low: float, high: float) -> xr.Dataset:
    width = 2.0 ** _bin_exponent(low, high)
    first = math.floor(low / width)
    bins = np.floor(np.divide(values, width, dtype=np.float64)).astype(np.intp) - first
    counts = np.bincount(bins.ravel(), counts)
    occupied = np.flatnonzero(counts)
    edges, pixels = (occupied + first) * width, counts[occupied].astype(np.int64)
    return xr.Dataset({"edge": ("bin", edges), "pixels": ("bin", pixels), "low": low, "high": high})


def _otsu_threshold(histograms: Iterator[xr.Dataset]) -> xr.Dataset:
    total = next(histograms)
    for more in histograms:
        edges, pixels = (np.append(total[name], more[name]) for name in ("edge", "pixels"))
        ends = [float(each[end]) for each in (total, more) for end in ("low", "high")]
        total = _binned(edges, pixels, min(ends), max(ends))
    edges, pixels = total["edge"].data, total["pixels"].data
    if len(edges) == 1:
        return xr.Dataset({"level": np.float32(total["high"])})
    below = pixels.cumsum()[:-1] / pixels.sum()
    moment = (pixels * (edges - np.average(edges, weights=pixels))).cumsum()[:-1]
    cut = np.argmax(moment**2 / (below * (1 - below)))  # The variance between the two classes.
    width = 2.0 ** _bin_exponent(float(total["low"]), float(total["high"]))
    middle = np.float32((edges[cut] + width + edges[cut + 1]) / 2)
    return xr.Dataset({"level": np.nextafter(middle, np.float32(-np.inf))})


@reduce(combine=_otsu_threshold)
def _otsu_level(image: Samples) -> Value:
    values = _one_plane(image)
    return _binned(values, None, float(values.min()), float(values.max()))


@node(fit=_otsu_level)
def otsu(image: Planes, cut: Value) -> Labels:
    """Label one plane 1 and 2 about the level that best parts the whole image's values.

    This is Otsu's method, which maximises the variance between the two classes, on a histogram of
    every valid pixel in at least 2,048 bins. A constant image is all 1.
    """
    return _classes(image, cut["level"].data[None])
