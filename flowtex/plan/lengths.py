"""Lengths that a graph gives with a unit, such as `5um`.

A halo may depend on them, so they are converted to pixels before the image's plan is made.
"""

import math
from dataclasses import replace

from flowtex.contract.ports import LengthWithUnit
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.params import validate_value
from flowtex.io.ground import Ground
from flowtex.io.image import ImageInfo
from flowtex.io.units import Length


def with_lengths_in_pixels(graph: Graph, image: ImageInfo) -> Graph:
    """Return the graph with each length that has a unit converted to the image's pixels."""
    for use in graph.uses.values():
        for name in (n for n in use.node.lengths if isinstance(use.params[n], LengthWithUnit)):
            pixels = _in_pixels(Length.parse(use.params[name]), image) / use.pixel
            where = f"{use.params[name]} is {pixels:.4g} pixels of {image.name}"
            length = validate_value(use.node.signature.parameters[name], pixels, where)
            use = replace(use, params={**use.params, name: length})
            graph = replace(graph, uses={**graph.uses, use.name: use})
    return graph


def _in_pixels(length: Length, image: ImageInfo) -> float:
    """Convert a length to pixels. On a map, the size of the central pixel is used."""
    ruler = Ground(image.placement, image.box.plane)
    height, width = ruler.central_pixel()
    if (value := length.to(ruler.unit)) is None or not width:
        raise FlowtexError(
            f"{image.name} does not say how large its pixels are. In place of {length}, give a "
            "bare number of pixels, or add such as --stated-pixel-size 0.5um."
        )
    if not math.isclose(height, width, rel_tol=0.02):
        raise FlowtexError(
            f"the pixels of {image.name} are not square, so {length} is no one number of them. "
            "Give a bare number of pixels."
        )
    if value < width * (1 - 1e-9):
        raise FlowtexError(f"{length} is less than a pixel of {image.name}. Give a greater length.")
    return float(f"{value / width:.9g}")  # Rounding makes 1 um exactly 5 pixels of 0.2 um.
