"""Linear discriminant analysis."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, FeatureSamples, LabelSamples, Scores, Value, node

from .layers import pack_layers, probabilities

RIDGE = 0.01


def linear_rule(table: np.ndarray, labels: np.ndarray, ridge: float = RIDGE) -> xr.Dataset:
    """Fit the one layer that tells apart the Gaussian classes of a `(sample, feature)` table."""
    classes, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = (index == np.arange(len(classes))[:, None]) / counts[:, None] @ table
    residuals = table - means[index]
    scatter = residuals.T @ residuals / len(table) + ridge * np.eye(table.shape[1])
    weights = np.linalg.solve(scatter, means.T).T
    return pack_layers([(weights, -0.5 * (weights * means).sum(axis=1))], classes)


def _fit_discriminant(
    features: FeatureSamples, labels: LabelSamples, *, ridge: Annotated[float, Field(gt=0)] = RIDGE
) -> Value:
    return linear_rule(features.data.T, labels.data, ridge)


@node(fit=_fit_discriminant, scratch=0.5)
def discriminant(features: Features, rule: Value) -> Scores:
    """Give class probabilities from a linear discriminant that is fitted to `labels`.

    The classes are taken to be equally likely Gaussians with one covariance. The labels may be
    another node's: fitting to a rough segmentation and smoothing the result improves it. Put
    `standardise` in front.

    ridge
        Added to every feature's variance within the classes, so that none is trusted without limit.
    """
    return probabilities(features, rule)
