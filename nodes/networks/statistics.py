"""The mean, spread and percentiles of a whole image, in one pass and in bounded memory."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex import Valid, Value, Window, reduce
from flowtex_nodes.networks.steps import GivenStep, Operation, Tensor, as_channels

MOST_BINS = 2**17
"""Percentiles are exact for an image with up to this many different values."""
MOST_BINS_IN_ALL = 2**21


class GroupStatistics(NamedTuple):
    """What is known of the values of one group, such as a channel."""

    pixels: float
    mean: float
    squares: float
    """The sum of the squared differences from the mean."""
    bins: np.ndarray
    """`(3, bin)`: the lowest value in each bin, the highest, and how many it holds."""

    def merged(self, other: "GroupStatistics", most: int) -> "GroupStatistics":
        pixels, apart = self.pixels + other.pixels, other.mean - self.mean
        squares = self.squares + other.squares + apart**2 * self.pixels * other.pixels / pixels
        bins = np.hstack([self.bins, other.bins])
        bins = _thinned(bins[:, bins[0].argsort(kind="stable")], most)
        return GroupStatistics(pixels, self.mean + apart * other.pixels / pixels, squares, bins)

    def percentile(self, percent: float, *, interpolated: bool) -> float:
        low, high, counts = self.bins
        rank = percent / 100 * (self.pixels - 1)
        rank = rank if interpolated else max(math.ceil(percent / 100 * self.pixels) - 1, 0)
        ends = np.cumsum(counts)
        ranks, values = np.stack([ends - counts, ends - 1]), np.stack([low, high])
        return float(np.interp(rank, ranks.T.ravel(), values.T.ravel()))


def _thinned(bins: np.ndarray, most: int) -> np.ndarray:
    """Join sorted bins that agree in their leading bits, keeping as many bits as `most` allows."""
    bits = bins[0].astype(np.float32).view(np.int32)
    changed = bits[1:] ^ bits[:-1]
    shift = next(n for n in range(32) if np.count_nonzero(changed >> n) < most)
    starts = np.r_[0, np.flatnonzero(changed >> shift) + 1][: bins.shape[1]]
    high, counts = np.maximum.reduceat(bins[1], starts), np.add.reduceat(bins[2], starts)
    return np.stack([bins[0, starts], high, counts])


def _most_bins(shape: tuple[int, ...]) -> int:
    return max(min(MOST_BINS, MOST_BINS_IN_ALL // math.prod(shape)), 256)


def _statistics(partials: Iterator[xr.Dataset], step: Operation | None) -> xr.Dataset:
    groups: dict[tuple[int, int], GroupStatistics] = {}
    for partial in partials:
        shape = tuple(partial.attrs["shape"])
        for bins in partial.values():
            group, summary = (
                bins.attrs["group"],
                GroupStatistics._make((*bins.attrs["moments"], bins.data)),
            )
            known = groups.get(group)
            groups[group] = known.merged(summary, _most_bins(shape)) if known else summary
    found = {name: np.zeros(shape) for name in ("mean", "std", "low", "high")}
    for group, summary in groups.items():
        found["mean"][group] = summary.mean
        found["std"][group] = math.sqrt(summary.squares / summary.pixels)
        if step and step.takes_percentiles:
            ends = step.min_percentile or 0, step.max_percentile or 100
            for name, percent in zip(("low", "high"), ends, strict=True):
                found[name][group] = summary.percentile(percent, interpolated=step.id != "clip")
    return xr.Dataset({name: (("channel", "z"), table) for name, table in found.items()})


@reduce(combine=_statistics, by_plane=lambda volume: not volume)
def tensor_statistics(
    image: Tensor,
    valid: Valid,
    *,
    step: GivenStep = Operation(id="zero_mean_unit_variance"),  # noqa: B008
    volume: bool = False,
    window: Window,
) -> Value:
    """Measure what a step of `process_tensor` needs to know of the whole image.

    Each frame of a stack is measured by itself, and pixels of no data are left out.

    step, volume
        They are the same as for `process_tensor`.
    """
    data, known = as_channels(image), as_channels(valid)[0].astype(bool)
    by = step.by if step else ()
    everything: list[tuple[int, int | slice]] = [(0, slice(None))]
    channels: list[tuple[int, int | slice]]
    planes: list[tuple[int, int | slice]]
    channels = [(n, n) for n in range(len(data))] if "channel" in by else everything
    planes = [(z, n) for n, z in enumerate(window.box.planes)] if "z" in by else everything
    shape = len(channels), len(window.whole.planes) if "z" in by else 1
    variables = {}
    for (channel, rows), (z, depth) in itertools.product(channels, planes):
        values = data[rows, depth] if known.all() else data[rows, depth][..., known[depth]]
        if not values.size:
            continue
        bins = np.empty((3, 0))
        if step and step.takes_percentiles:
            distinct, counts = np.unique(values, return_counts=True)
            bins = _thinned(np.stack([distinct, distinct, counts]), _most_bins(shape))
        moments = values.size, values.mean(dtype=float), values.var(dtype=float) * values.size
        facts = {"group": (channel, z), "moments": moments}
        variables[f"{channel} {z}"] = ("column", f"bin of {channel} {z}"), bins, facts
    return xr.Dataset(variables, attrs={"shape": shape})
