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


def lengths_in_pixels(graph: Graph, image: ImageInfo) -> dict[tuple[str, str], float]:
    """Convert each length that has a unit, and list it by its node's and its parameter's name."""
    found = {}
    for use in graph.uses.values():
        for name in (n for n in use.node.lengths if isinstance(use.params[n], LengthWithUnit)):
            pixels = _in_pixels(Length.parse(use.params[name]), image) / use.pixel
            where = f"{use.params[name]} is {pixels:.4g} pixels of {image.name}"
            found[use.name, name] = validate_value(
                use.node.signature.parameters[name], pixels, where
            )
    return found


def with_lengths(graph: Graph, lengths: dict[tuple[str, str], float]) -> Graph:
    """Return the graph with the result of `lengths_in_pixels` put in."""
    uses = dict(graph.uses)
    for (node, name), pixels in lengths.items():
        uses[node] = replace(uses[node], params={**uses[node].params, name: pixels})
    return replace(graph, uses=uses)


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
