"""These are the panel's colours, and those of the classes as the layers draw them."""

from collections.abc import Iterable

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from flowtex.io.image import Legend
from flowtex.io.sinks.palette import colour_of

GOOD, WARNING, BAD, ACCENT, FAINT = "#4caf6e", "#e8a33d", "#f0625d", "#4d9be8", "#6a7380"
OUTLINE = "#ffe94d"
"""This colour is for the outlines of objects of no kind, and the ring around a place."""
LEAST_LUMA = 0.55
"""A class's colour is mixed with white until it is this bright, if the image is dark."""


def class_colours(labels: Iterable[int], classes: Legend, *, dark: bool) -> DirectLabelColormap:
    """Return the colours of some ids, for a layer over an image that may be `dark`."""
    colours: dict[int | None, object] = {0: "transparent", None: OUTLINE}
    for label in labels:
        colour = np.divide(colour_of(label, classes), 255)
        if dark and (luma := colour @ (0.299, 0.587, 0.114)) < LEAST_LUMA:
            colour += (1 - colour) * (LEAST_LUMA - luma) / (1 - luma)
        colours[label] = (*colour, 1)
    return DirectLabelColormap(color_dict=colours)


def object_colours(last: int, faint: int) -> DirectLabelColormap:
    """Return translucent colours for the ids up to `last`. The id `faint` gets a faint white."""
    colours: dict[int | None, object] = {0: "transparent", None: OUTLINE}
    colours |= {n: (*np.divide(colour_of(n, {}), 255), 0.6) for n in range(1, last + 1)}
    return DirectLabelColormap(color_dict=colours | {faint: (1, 1, 1, 0.2)})
