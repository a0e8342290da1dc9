"""Give each label its name and colour, alike in every format and picture."""

import colorsys
from collections.abc import Iterable

import numpy as np

from flowtex.io.image import Colour, Legend

_FIRST = (
    "3b7dd8 f28e2b 3fa34d d9434e 9466c9 f2d03b 2cc2c9 ee86c3 8c5a3c a9d65c "
    "1f3f8f ffc9a0 14665a 8f1d4f c9b8f0 8a8a1e a6dcf5 ff5c1f 9aa0a6 5b2a86"
)
_CHOSEN = [tuple(bytes.fromhex(code)) for code in _FIRST.split()]
_PALE = 215, 215, 205
"""This is the colour of a class 0, which is most often the background."""
_GOLDEN = 0.6180339887


def name_of(label: int, legend: Legend) -> str:
    return legend[label].name if label in legend else str(label)


def colour_of(label: int, legend: Legend) -> Colour:
    """Return the legend's colour, or else one that stands apart from those of nearby ids."""
    if label in legend and (given := legend[label].colour) is not None:
        return given
    if label in legend and legend[label].zero:
        return _PALE
    if label == 0:
        return 0, 0, 0
    if label <= len(_CHOSEN):
        red, green, blue = _CHOSEN[label - 1]
        return red, green, blue
    shade = colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.45 + label % 3 / 4, 0.95 - label % 4 / 8)
    red, green, blue = (round(255 * part) for part in shade)
    return red, green, blue


def palette(labels: Iterable[int], legend: Legend) -> np.ndarray:
    """Return one row of red, green and blue for each of `labels`."""
    return np.array([colour_of(int(label), legend) for label in labels], np.uint8).reshape(-1, 3)


def hex_colour(label: int, legend: Legend) -> str:
    return "#" + bytes(colour_of(label, legend)).hex()
