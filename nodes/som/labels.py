"""Learn which classes the units of a self-organising map stand for."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, FeatureSamples, Labels, LabelSamples, Scores, Value, learner, node

from ..learners.nearest import nearest
from .maps import hexagons, train_codebook

_EPOCHS, _RADIUS = 10, 0.4


@learner(samples=lambda samples: samples)
def _count_labels(
    features: FeatureSamples,
    units: LabelSamples,
    labels: LabelSamples,
    som: Value,
    *,
    purity: Annotated[float, Field(ge=0, le=1)] = 0.9,
    child_side: Annotated[int, Field(ge=2, le=8)] = 3,
    prior: Annotated[float, Field(gt=0)] = 2.0,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] | None = None,
) -> Value:
    classes, label = np.unique(labels.data, return_inverse=True)
    codebook, unit = som["codebook"].data, units.data.astype(np.intp) - 1
    counts = _frequencies(label, unit, len(classes), len(codebook))
    hits = counts.sum(axis=0)
    # A unit that no sample chose takes the probabilities of the nearest one that has samples.
    chosen = np.flatnonzero(hits)
    stand_in = np.where(
        hits > 0, np.arange(len(hits)), chosen[nearest(codebook.T, codebook[chosen])]
    )
    probability = counts[:, stand_in] / hits[stand_in]

    position = hexagons(child_side, child_side)
    mixed = (probability.max(axis=0) < purity) & (hits >= 2 * len(position))
    child_codebook = np.empty((mixed.sum(), len(position), codebook.shape[1]), np.float32)
    child_probability = np.empty((len(classes), mixed.sum(), len(position)), np.float32)
    for index, parent in enumerate(np.flatnonzero(mixed)):
        own = unit == parent
        child_codebook[index] = train_codebook(features.data[:, own], position, _EPOCHS, _RADIUS)
        child = nearest(features.data[:, own], child_codebook[index])
        evidence = _frequencies(label[own], child, len(classes), len(position))
        evidence = evidence + prior * probability[:, [parent]]
        child_probability[:, index] = evidence / evidence.sum(axis=0)
    return som.assign_coords({"class": classes}).assign(
        probability=(("class", "unit"), probability.astype(np.float32)),
        mixed=("unit", mixed),
        child_codebook=(("parent", "child", "feature"), child_codebook),
        child_probability=(("class", "parent", "child"), child_probability),
    )


def _frequencies(label: np.ndarray, unit: np.ndarray, classes: int, units: int) -> np.ndarray:
    return np.bincount(label * units + unit, minlength=classes * units).reshape(classes, units)


@node(fit=_count_labels)
def labelled_map(features: Features, units: Labels, labelled: Value) -> Scores:
    """Give each class its share of the training samples that chose the same unit as this pixel.

    `som` is a `batch_som` and `units` its `best_matching_unit`. A unit of mixed classes gets a
    child map, trained on its own samples, whose units answer in its place.

    purity
        A unit is mixed if its commonest class has less than this share. 0 makes no child maps.
    child_side
        A child map has this many rows and columns, and needs two samples for each of its units.
    prior
        A child's counts start from this many samples of its parent's mixture.
    samples
        How many pixels of each class to count.
    """
    unit = units.data.ravel().astype(np.intp) - 1
    scores = labelled["probability"].data.take(unit, axis=1)
    table = features.data.reshape(len(features), -1)
    codebooks, probabilities = labelled["child_codebook"].data, labelled["child_probability"].data
    for index, parent in enumerate(np.flatnonzero(labelled["mixed"].data)):
        own = np.flatnonzero(unit == parent)
        scores[:, own] = probabilities[:, index, nearest(table.take(own, axis=1), codebooks[index])]
    return xr.DataArray(
        scores.reshape(-1, *units.shape), {"class": labelled["class"].data}, ("class", "y", "x")
    )
