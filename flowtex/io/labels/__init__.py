"""Opening labels: masks and polygons, numbered alike across a whole set of files."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Colour, ImageInfo, Legend, ReadOptions, Source
from flowtex.io.labels.masks import Mask, open_mask
from flowtex.io.labels.numbering import Numbering
from flowtex.io.sources import WHOLE_IMAGE
from flowtex.io.sources.location import Location

if TYPE_CHECKING:
    from flowtex.io.labels.geojson import Drawing

__all__ = ["open_labels"]

OTHER_VECTORS = (".shp", ".gpkg", ".kml", ".qpdata")


def open_labels(
    items: Sequence[tuple[Any, ImageInfo | None]],
    *,
    class_field: str | None = None,
    names: Mapping[int, str] | None = None,
    legend: Legend | None = None,
    reading: ReadOptions = WHOLE_IMAGE,
    any_ids: bool = False,
) -> tuple[list[Source], Legend]:
    """Each `(labels, image)` as `(1, y, x)` ids on that image's grid, 0 being unlabelled.

    `names` is a class list, and `legend` fixes the ids of colours and names that are known already.
    `reading` is how the images were opened, and picks the same plane of a stack of labels.
    Ids past those that a model can hold are refused, unless `any_ids`.
    Masks are read through once, to find their classes and to refuse blurred ones.
    """
    numbering = Numbering(names or {}, legend or {})
    masks = {
        n: open_mask(*item, reading) for n, item in enumerate(items) if not _is_drawing(item[0])
    }
    drawings = {n: _drawing(*item, class_field) for n, item in enumerate(items) if n not in masks}

    _check_palettes(list(masks.values()))
    colours = {colour for mask in masks.values() for colour in mask.colours}
    numbering.used.update(numbering.of_greys(colours).values())
    for mask in masks.values():
        if not any_ids:
            mask.check_ids()
        if not mask.colours:
            numbering.used.update(mask.found.tolist())
        for label, described in mask.legend.items():
            numbering.describe(label, described)
    sources = _polygons(items, drawings, class_field, numbering) if drawings else {}

    ids = numbering.of_greys(colours) or numbering.of_colours(colours)
    for n, mask in masks.items():
        sources[n] = mask.numbered([ids[colour] for colour in mask.colours])
    return [sources[n] for n in range(len(items))], numbering.legend


def _is_drawing(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return False
    name = os.fspath(labels).partition("?")[0].lower()
    if name.endswith(OTHER_VECTORS):
        raise FlowtexError(
            f"{labels}: flowtex reads shapes as GeoJSON. Export them in that format."
        )
    return name.endswith((".geojson", ".json"))


def _drawing(labels: Any, image: ImageInfo | None, field: str | None) -> "Drawing":
    from flowtex.io.labels.geojson import read_drawing

    if image is None:
        raise FlowtexError(
            f"{labels}: shapes have no pixels of their own. Give a label image here."
        )
    return read_drawing(Location.of(labels), image, field)


def _polygons(
    items: Sequence[tuple[Any, Any]],
    drawings: Mapping[int, "Drawing"],
    field: str | None,
    numbering: Numbering,
) -> dict[int, Source]:
    from flowtex.io.labels.polygons import polygon_source

    files = {label: str(items[n][0]) for n in drawings for label in drawings[n].classes}
    numbering.used.update(label for label in files if isinstance(label, int))
    for drawing in drawings.values():
        for number, name in drawing.names.items():
            numbering.describe(number, Class(name))
    named = numbering.of_names({name: files[name] for name in files if isinstance(name, str)})
    ids = {label: named[label] if isinstance(label, str) else label for label in files}
    for drawing in drawings.values():
        for label, colour in drawing.colours.items():
            numbering.describe(ids[label], Class(str(label), colour))
    return {
        n: polygon_source(Location.of(items[n][0]), items[n][1], field, ids, drawing)
        for n, drawing in drawings.items()
    }


def _check_palettes(masks: list[Mask]) -> None:
    """An optimiser gives each file its own palette, and then the indices are not the classes."""
    first: dict[Colour, tuple[set[int], str]] = {}
    for mask in masks:
        shown: dict[Colour, set[int]] = {}
        for label, described in mask.legend.items():
            if described.colour and label in mask.found:
                shown.setdefault(described.colour, set()).add(label)
        for colour, labels in shown.items():
            earlier, file = first.setdefault(colour, (labels, mask.source.name))
            if not earlier & labels:
                raise FlowtexError(
                    f"{mask.source.name}: the colour #{bytes(colour).hex()} is id {min(labels)} "
                    f"here but id {min(earlier)} in {file}. Save the masks with one palette, or "
                    "as RGB, which is read by colour."
                )
