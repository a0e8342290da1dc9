"""Compute the statistics of groups of cells, such as their means and discriminants.

A grouping is an array with each cell's group, counted from 0 with none left out.
"""

import numpy as np

from ..kernels import add_by_group

RIDGE = 0.003
"""This variance is added to every feature's, so that none is trusted without limit."""


def compacted(groups: np.ndarray) -> np.ndarray:
    """Renumber a grouping so as to leave no number out."""
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


def sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Add up the rows of `values` by group."""
    table = np.ascontiguousarray(values, np.float32).reshape(len(values), -1)
    totals = np.zeros((groups.max() + 1, table.shape[1]), np.float32)
    return add_by_group(table, groups.astype(np.uintp), totals).reshape(
        len(totals), *values.shape[1:]
    )


def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sums(values, groups) / np.bincount(groups)[:, None].astype(np.float32)


def whitening(residuals: np.ndarray) -> np.ndarray:
    """Return the matrix after which `residuals` vary by about 1 in every direction."""
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(float) / len(residuals))
    return (axes / np.sqrt(variances.clip(0) + RIDGE)).astype(np.float32)


def fit_discriminant(table: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return weights `(group, feature)` and biases that give each group's log likelihood."""
    centres = means(table, groups)
    white = whitening(table - centres[groups])
    return centres @ white @ white.T, -0.5 * np.square(centres @ white).sum(axis=1)
