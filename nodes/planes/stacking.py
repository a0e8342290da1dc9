"""Resample planes to one grid, and stack them as features or as bands."""

import itertools
import math
import re
from functools import lru_cache
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import AfterValidator, Field

from flowtex import Channels, Dims, Features, FlowtexError, node, rewrap, suggest


def _power_of_two(step: int) -> int:
    if step & (step - 1):
        raise ValueError("should be a power of two")
    return step


GridStep = Annotated[int, Field(ge=1, le=256), AfterValidator(_power_of_two)]
AnyRaster = Annotated[xr.DataArray, Dims(..., "y", "x", labels=None)]
AnyRaster3D = Annotated[xr.DataArray, Dims(..., "z", "y", "x", labels=None)]
Part = Annotated[xr.DataArray, Dims(..., "scale?", "y", "x")]
InputWeights = dict[str, Annotated[float, Field(ge=0)]]
_LeadingDims = tuple[tuple[str, tuple[object, ...]], ...]
"""A part's dims other than y and x, each with its coordinate."""
_FeatureFacts = tuple[tuple[float, int, int], ...]
"""The weight, group and turn of each feature of a part that is itself a stack."""


@node(grid=lambda step: step)
def resample(image: AnyRaster, *, step: GridStep = 1) -> AnyRaster:
    """Move to another grid: by block means to a coarser one, bilinearly to a finer one.

    Labels take the nearest cell's id.

    step
        The side of a cell, in pixels: a power of two.
    """
    return image


@node(grid=lambda step: step)
def resample_3d(image: AnyRaster3D, *, step: GridStep = 1) -> AnyRaster3D:
    """Move a volume to another grid, as `resample` does a picture, and along z too.

    step
        The width of a cell, in pixels: a power of two. Planes are averaged only as far as a cell
        stays no deeper than it is wide.
    """
    return image


def _switched_off(weights: InputWeights | None) -> list[str]:
    return [name for name, weight in (weights or {}).items() if weight == 0]


@node(grid=lambda step: step, unused=_switched_off)
def stack(
    *, weights: InputWeights | None = None, step: GridStep | None = None, **parts: Part
) -> Features:
    """Lay every plane of the inputs along one `feature` dim. Name the inputs as you like.

    The result has four coordinates. `feature` holds names such as `energy[scale=4,orientation=45]`
    and `weight` the weights. Features that differ only in orientation share a `group`, and `turn`
    is the index of that orientation, or -1. An input that is itself a stack keeps all three.

    weights
        A factor for each named input; 1 for the others. An input with weight 0 is left out, and
        what feeds only it is never computed. `standardise` and `softmax_scale` keep the weights.
    step
        The grid to meet on, in pixels; by default the finest among the inputs.
    """
    weights = weights or {}
    for name, weight in weights.items():
        if weight and name not in parts:
            raise FlowtexError(f"`weights` names '{name}', not an input. {suggest(name, parts)}")
    kept = {name: part for name, part in parts.items() if weights.get(name, 1)}
    if not kept:
        raise FlowtexError("there is nothing to stack: give an input a weight above 0")
    coords = _coordinates(
        tuple(
            (n, weights.get(n, 1.0), _leading_dims(p), _feature_facts(p)) for n, p in kept.items()
        )
    )
    first = next(iter(kept.values()))
    data = np.empty((coords.sizes["feature"], *first.shape[-2:]), np.float32)
    start = 0
    for name, part in kept.items():
        stop = start + math.prod(part.shape[:-2])
        planes = data[start:stop].reshape(part.shape)
        planes[...] = part.data
        if (weight := weights.get(name, 1)) != 1:
            planes *= weight
        start = stop
    return rewrap(first, data, ("feature", "y", "x"), coords)


@node
def join_bands(**parts: Part) -> Channels:
    """Make one image whose bands are all the planes of the inputs. Name the inputs as you like.

    Use it to give `classify` a second input, or further features, beside an image's own bands. A
    band keeps its name unless another has it too, and a grey one takes its input's name.
    """
    stacked = stack.function(**parts)
    unique = stacked["feature"].values.tolist()
    short = [_band_name(name) for name in unique]
    names = [name if short.count(name) == 1 else unique[n] for n, name in enumerate(short)]
    return xr.DataArray(stacked.data, {"channel": names}, ("channel", "y", "x"))


def _band_name(feature: str) -> str:
    """Shorten `image[channel=red]` to `red`, and `dem[channel=grey]` to `dem`."""
    if not (found := re.fullmatch(r"([^[]*)\[channel=(.*)\]", feature)):
        return feature
    return found[1] if found[2] == "grey" else found[2]


def _leading_dims(part: xr.DataArray) -> _LeadingDims:
    indexes, sizes = part.xindexes, list(part.sizes.items())[:-2]
    return tuple(
        (
            str(dim),
            tuple(indexes[dim].to_pandas_index().tolist() if dim in indexes else range(size)),
        )
        for dim, size in sizes
    )


def _feature_facts(part: xr.DataArray) -> _FeatureFacts:
    names, coords = ("weight", "group", "turn"), part.coords.variables
    if not all(name in coords for name in names):
        return ()
    return tuple(zip(*(coords[name].data.tolist() for name in names), strict=True))


@lru_cache(64)
def _coordinates(
    parts: tuple[tuple[str, float, _LeadingDims, _FeatureFacts], ...],
) -> xr.Coordinates:
    names, weights, groups, turns = [], [], [], []
    seen: dict[object, int] = {}
    for part, weight, axes, inherited in parts:
        for place in itertools.product(*(range(len(values)) for _, values in axes)):
            index = {dim: i for (dim, _), i in zip(axes, place, strict=True)}
            words = ",".join(
                f"{dim}={_coordinate_text(values[index[dim]])}" for dim, values in axes
            )
            names.append(f"{part}[{words}]" if words else part)
            earlier, group, turn = inherited[index.pop("feature")] if inherited else (1, 0, -1)
            weights.append(weight * earlier)
            turns.append(index.pop("orientation", turn))
            groups.append(seen.setdefault((part, group, *index.values()), len(seen)))
    others = {"weight": np.array(weights, np.float32), "group": groups, "turn": turns}
    return xr.Coordinates({"feature": names} | {n: ("feature", v) for n, v in others.items()})


def _coordinate_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
