"""Migrations let the models that earlier releases stored give the labels that they gave.

The rest of the engine knows only today's format. A node whose learned value has changed its form
brings its own migration, as `migrate` of `@node`.
"""

from dataclasses import replace
from typing import Any

from flowtex.graph.expects import Expects
from flowtex.io.image import ReadOptions, Source
from flowtex.io.sources import open_image
from flowtex.io.sources.raster import Raster


def current_header(header: dict[str, Any]) -> dict[str, Any]:
    """Bring the header of a model file of any format to the current format."""
    if header["format"] > 1:
        return header
    expects = {name: each | {"as_shown": True} for name, each in header["expects"].items()}
    return header | {"expects": expects}


def open_as_trained(expects: Expects, image: Any, options: ReadOptions) -> Source:
    """Open an image as the release that trained a model would have opened it."""
    return open_image(image, options, as_shown) if expects.as_shown else open_image(image, options)


def as_shown(raster: Raster, options: ReadOptions) -> Raster:
    """Give an image the pixel values that flowtex 0.1.0 read, and that its models learned from.

    That release applied every colour table, alpha mark and orientation tag, but no declared scale
    or offset. It also averaged the finest level itself, where an `.ovr` file had overviews.
    """
    has_overview_file = any(file.lower().endswith(".ovr") for file in raster.sidecars)
    levels = () if has_overview_file else raster.levels
    return replace(raster, scaling=(), measured=False, levels=levels)
