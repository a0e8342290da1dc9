"""Counting the images or strokes of each class, whose number matters more than their area."""

import numpy as np

from flowtex import CrossValidation


def count_places(labels: np.ndarray, groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Count, for each class, the images or strokes that hold its real samples. The least is 1."""
    validation = CrossValidation(groups)
    places, real = validation.places(), ~validation.made_up()
    return np.array([len(np.unique(places[real & (labels == n)])) or 1 for n in classes])
