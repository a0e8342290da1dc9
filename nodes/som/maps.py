"""Train Kohonen's self-organising map in batches, and find each pixel's nearest unit."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, FeatureSamples, FlowtexError, Labels, Value, learner, node

from ..kernels import add_by_group
from ..learners.nearest import nearest

_MapSide = Annotated[int, Field(ge=1, le=32)]


@learner(samples=lambda samples: samples)
def batch_som(
    features: FeatureSamples,
    *,
    columns: _MapSide = 8,
    rows: _MapSide = 9,
    epochs: Annotated[int, Field(ge=1, le=1000)] = 15,
    radius: Annotated[float, Field(gt=0)] = 0.4,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] | None = None,
) -> Value:
    """Train a hexagonal self-organising map in batches, from the two leading eigenvectors.

    Each epoch moves every unit to the mean of the samples, weighted by a Gaussian of the distance
    on the map between that unit and each sample's best matching one. Nothing is random.

    The value holds each unit's `codebook` vector, its `position` on the map, its `hits` among the
    samples, and the `u_matrix`: its mean distance to its neighbours' vectors.

    columns, rows
        The size of the map.
    epochs
        Passes over the samples.
    radius
        The Gaussian's sigma in the last epoch, in units. It starts at a third of the longer side.
    samples
        How many pixels to train on: of the image, or of each class in training.
    """
    position = hexagons(columns, rows)
    codebook = train_codebook(features.data, position, epochs, radius)
    hits = np.bincount(nearest(features.data, codebook), minlength=len(codebook))
    return xr.Dataset(
        {
            "codebook": (("unit", "feature"), codebook),
            "position": (("unit", "axis"), position),
            "hits": ("unit", hits),
            "u_matrix": ("unit", _u_matrix(codebook, position)),
        },
        {"unit": np.arange(1, len(codebook) + 1), "axis": ["x", "y"]},
    )


@node
def best_matching_unit(features: Features, som: Value) -> Labels:
    """Find the unit of a `batch_som` that is nearest to each pixel's features, counted from 1."""
    codebook = som["codebook"].data
    if codebook.shape[1] != len(features):
        raise FlowtexError(
            f"the map was trained on {codebook.shape[1]} features, but is given {len(features)}. "
            "Wire the same features to both."
        )
    units = nearest(features.data.reshape(len(features), -1), codebook) + np.uint16(1)
    return xr.DataArray(units.reshape(features.shape[1:]), dims=("y", "x"))


def hexagons(columns: int, rows: int) -> np.ndarray:
    """Return the x and y of each unit, row by row, with neighbours 1 apart."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    return np.stack([column + row % 2 / 2, row * np.sqrt(0.75)], axis=1)


def train_codebook(
    table: np.ndarray, position: np.ndarray, epochs: int, radius: float
) -> np.ndarray:
    """Return the `(unit, feature)` codebook for a `(feature, sample)` table."""
    table = np.ascontiguousarray(table, np.float32)
    by_sample = np.ascontiguousarray(table.T)
    codebook = _linear_start(by_sample, position)
    apart = _squared_distances(position)
    widest = max((np.ptp(position, axis=0).max() + 1) / 3, radius)
    for sigma in np.linspace(radius, widest, epochs)[::-1]:
        winners = nearest(table, codebook)
        hits = np.bincount(winners, minlength=len(codebook))
        won = hits > 0
        # Measured from the nearest unit that has samples, a narrow Gaussian cannot underflow.
        excess = apart[:, won] - apart[:, won].min(axis=1, keepdims=True)
        pull = np.exp(-excess / (2 * sigma**2))
        sums = add_by_group(by_sample, winners, np.zeros(codebook.shape))
        codebook = pull @ sums[won] / (pull @ hits[won])[:, None]
    return codebook.astype(np.float32)


def _linear_start(by_sample: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Lay the map flat on the two leading eigenvectors, one standard deviation each way."""
    mean = by_sample.mean(axis=0, dtype=np.float64)
    centred = by_sample - mean
    variances, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    axes = (vectors * np.sqrt(variances.clip(0))).T[::-1][:2]
    # An eigenvector's sign is arbitrary, so it is fixed here to keep the map from flipping.
    axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1))
    extent = np.ptp(position, axis=0)
    spread = (2 * (position - position.min(axis=0)) - extent) / np.maximum(extent, 1)
    longer_first = np.argsort(-extent, kind="stable")
    return mean + spread[:, longer_first[: len(axes)]] @ axes


def _squared_distances(position: np.ndarray) -> np.ndarray:
    x, y = position.T
    return np.square(x[:, None] - x) + np.square(y[:, None] - y)


def _u_matrix(codebook: np.ndarray, position: np.ndarray) -> np.ndarray:
    unit, neighbour = np.nonzero(np.isclose(_squared_distances(position), 1))
    gaps = np.linalg.norm(codebook[unit] - codebook[neighbour], axis=1)
    count = len(codebook)
    return np.bincount(unit, gaps, count) / np.bincount(unit, minlength=count).clip(1)
