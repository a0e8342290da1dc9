"""Hints for the U-Net, from the features of a pretrained network."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Device, Dims, Features, Objects, Valid, Value, Window, node, reduce, rewrap

from ..colour.bands import Band
from ..colour.spaces import Colours
from ..filters.passes import mix
from ..pretrained.backbone import Backbone
from ..pretrained.features import pretrained
from .maps import CELLS
from .network import Diameter, grid_for
from .targets import targets_of

Features3D = Annotated[xr.DataArray, Dims("feature", "z?", "y", "x")]

PATCH, SIDE, OVERLAP = 8, 18, 2
"""A patch covers this many cells of the U-Net's grid. The windows are measured in patches."""
FITTING = 4
"""The hints are fitted on a grid that is this many times coarser than the U-Net's."""
RIM = 0.4
"""An object's rim is where its depth is below this."""
SPREAD = 0.5
"""Each hint has this deviation in the training images."""


@node(grid=grid_for, coarsen=PATCH, window=SIDE * PATCH, overlap=OVERLAP * PATCH, cost=100)
def features_for_objects(
    image: Colours,
    *,
    backbone: Backbone = "facebook/dinov2-small",  # type: ignore[assignment]
    bands: tuple[Band, Band, Band] | None = None,
    diameter: Diameter = None,
    device: Device = "cpu",
    window: Window,
) -> Features:
    """Give the features of `pretrained`, on cells that suit objects of a given size.

    backbone, bands, device
        This is as for `pretrained`.
    diameter
        The width of a typical object, in pixels. A cell is 8 pixels wide, and twice that for each
        doubling of the diameter from 20.
    """
    options = {"backbone": backbone, "bands": bands, "device": device}
    return pretrained.function(image, step=PATCH, window=window, **options).features


def _ridge_regression(partials: Iterator[Value], shrinkage: float) -> Value:
    products = sum(each["products"].data for each in partials)
    products = products / np.array(products)[0, 0]
    count = products.shape[0] - 1
    means = products[0, 1:]
    covariance = products[1:, 1:] - np.outer(means[:count], means)
    own, with_targets = covariance[:, :count], covariance[:, count:]
    ridge = shrinkage * np.trace(own) / count + 1e-9
    weights = np.linalg.solve(own + ridge * np.eye(count), with_targets).T
    spreads = np.sqrt(np.maximum((weights @ own * weights).sum(axis=1), 0)) + 1e-6
    weights = (SPREAD * weights / spreads[:, None]).astype(np.float32)
    biases = -weights @ means[:count].astype(np.float32)
    return xr.Dataset({"weights": (("hint", "feature"), weights), "biases": ("hint", biases)})


@reduce(
    combine=_ridge_regression,
    grid=lambda diameter: FITTING * grid_for(diameter),
    near_labels=CELLS // FITTING**2,
)
def _fit_hints(
    features: Features3D,
    labels: Objects,
    valid: Valid,
    *,
    diameter: Diameter = None,
    shrinkage: Annotated[float, Field(gt=0)] = 3.0,
    window: Window,
) -> Value:
    """Sum the products of 1 and the features with 1, the features and the four targets."""
    inside, depth, weight, *_ = targets_of(labels, valid, window)
    targets = np.stack([inside, depth, inside & (depth < RIM), inside * weight], dtype=np.float32)
    planes, count = features.data.reshape(len(features), *inside.shape), 1 + len(features)
    products = np.zeros((count, count + len(targets)))
    for z, known in enumerate(weight > 0):
        rows = np.vstack(
            [np.ones(known.sum(), np.float32), planes[:, z, known], targets[:, z, known]]
        )
        products += rows[:count] @ rows.T
    return xr.Dataset({"products": (("row", "column"), products)})


@node(fit=_fit_hints, scratch=0)
def object_hints(features: Features, regression: Value) -> Features:
    """Reduce many features to four guesses at where objects lie, as `hints` for `object_maps`.

    Wire `labels`, which number the objects. A ridge regression guesses whether a place is inside an
    object, how deep, whether it is on a rim, and whether the object is small. Given all the
    features, the U-Net would learn the training images by heart.

    diameter
        The width of a typical object, in pixels.
    shrinkage
        The ridge penalty, as a multiple of the features' mean variance.
    """
    weights, biases = (regression.variables[name].data for name in ("weights", "biases"))
    return rewrap(
        features, mix(features.data, weights, biases), coords={"feature": range(len(biases))}
    )
