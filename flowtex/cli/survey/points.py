"""Writing the file of check points, and reading it back once their true classes are filled in."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from flowtex.cli.survey.class_map import NO_DATA, ClassMap
from flowtex.cli.survey.design import SamplingFrame
from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Class, Legend
from flowtex.io.labels.drawing import class_field_of, is_drawing, read_drawing
from flowtex.io.labels.features import Classification
from flowtex.io.legend import name_key
from flowtex.io.sinks import geopackage
from flowtex.io.sinks.publish import publishing
from flowtex.io.sources.location import Location

CLASS, STRATUM, STRATUM_AREA, AVOIDED = "class", "stratum", "stratum_area", "avoided"
_SHAPEFILE_NAME = 10
"""A shapefile keeps this many letters of a field's name."""
_DRAW_A_SAMPLE = "Draw one with: flowtex sample MAP -o points.gpkg"


def write_points(
    path: Path, frame: SamplingFrame, points: np.ndarray, record: Mapping[str, Any], overwrite: bool
) -> None:
    """Write each point at its pixel's centre, with all that is needed to weight it later."""
    labels, rows, columns = points.T
    info, centres = frame.classes.info, np.asarray(shapely.points(columns + 0.5, rows + 0.5))
    shapes = shapely.to_wkb(geopackage.placed(centres, info))
    mapped, free = (
        np.array([of[n] for n in labels.tolist()]) for of in (frame.mapped, frame.areas)
    )
    fields = {
        CLASS: np.full(len(labels), None, object),
        STRATUM: labels,
        STRATUM_AREA: mapped,
        AVOIDED: 1 - free / mapped,
    }
    with publishing(path, geopackage.GEOPACKAGE.tail, overwrite=overwrite, note=record) as draft:
        geopackage.write_layer(
            draft, "points", "Point", info.placement.crs, record, [(shapes, fields)]
        )


@dataclass(frozen=True)
class Points:
    name: str
    rows: np.ndarray
    columns: np.ndarray
    true: np.ndarray
    """The true class of each point, or `NO_DATA` where that is not filled in."""
    legend: Legend
    """The map's classes, and those that only the points have."""
    by_number: bool
    """Whether any class is given by its number and not by its name."""
    fields: Sequence[Mapping[str, Any]]

    def field(self, name: str) -> list[Any]:
        """Return each point's value of a field, which is None where it has none."""
        return [each.get(name, each.get(name[:_SHAPEFILE_NAME])) for each in self.fields]


def read_points(
    path: str, classes: ClassMap, field: str | None, new_classes: Sequence[int | str]
) -> Points:
    """Read the points. A class that is neither the map's nor among `new_classes` is a mistake."""
    if not is_drawing(path):
        raise FlowtexError(
            f"{path}: --areas takes a file of random points. For a label image, leave --areas out."
        )
    drawing = read_drawing(Location.of(path), classes.info, None, classed=False, apart=True)
    name, rows = drawing.name, list(drawing.rows.values())
    if (shapely.get_num_coordinates(drawing.geometries) != 1).any():
        raise FlowtexError(
            f"{name}: it holds polygons, lines or groups of points. Shapes that someone chose are "
            f"no probability sample, so they cannot give areas or margins. {_DRAW_A_SAMPLE}"
        )
    if "no geometry" in drawing.skipped:
        logging.getLogger("flowtex").warning(f"{name}: {drawing.skipped}.")
    fields = [{name_key(key): cell for key, cell in row.fields} for row in rows]
    if not field and any(STRATUM in each and AVOIDED in each for each in fields):
        field = CLASS
        if not any(CLASS in each for each in fields):
            raise FlowtexError(
                f"{name}: no point has its true class yet. Fill in the field '{CLASS}' and save "
                "the layer's edits, or name another field with --class-field."
            )
    key = name_key(class_field_of(name, rows, field, ("fid", STRATUM)))
    typed = [_typed(each.get(key)) for each in fields]
    legend = _with_new_classes(classes.legend, new_classes)
    ids = _ids(name, typed, [each.get("fid") for each in fields], legend)
    x, y = np.floor(shapely.get_coordinates(drawing.geometries)).clip(-1, 2**40).astype(int).T
    by_number = any(isinstance(each, int) for each in typed)
    return Points(name, y, x, ids, legend, by_number, fields)


def _typed(cell: Any) -> int | str | None:
    """Return a class's number or name. QGIS shows an empty cell as NULL, and may paste it so."""
    text = str(cell.name if isinstance(cell, Classification) else cell)
    if cell is None or text == "NULL":
        return None
    return int(float(text)) if re.fullmatch(r"\d{1,12}(\.0+)?", text) else text


def _with_new_classes(legend: Legend, new_classes: Sequence[int | str]) -> Legend:
    legend = {n: Class(str(n)) for n in new_classes if isinstance(n, int)} | dict(legend)
    for name in (each for each in new_classes if isinstance(each, str)):
        if name_key(name) not in {name_key(each.name) for each in legend.values()}:
            legend[max(legend, default=0) + 1] = Class(name)
    return dict(sorted(legend.items()))


def _ids(name: str, typed: list[int | str | None], keys: list[Any], legend: Legend) -> np.ndarray:
    known = {str(label): label for label in legend}
    known |= {name_key(each.name): label for label, each in legend.items()}
    unknown: dict[int | str, list[str]] = {}
    for number, (cell, key) in enumerate(zip(typed, keys, strict=True), 1):
        if cell is not None and name_key(str(cell)) not in known:
            unknown.setdefault(cell, []).append(str(number if key is None else key))
    if unknown:
        names = [each.name for each in legend.values()]
        lines = (
            f"\n  '{cell}', at point {', '.join(places[:5])}{' and more' * (len(places) > 5)}. "
            f"{suggest(cell, names)}"
            for cell, places in list(unknown.items())[:10]
        )
        raise FlowtexError(
            f"{name}: some points have a class that the map does not have. Correct it if it is "
            "mistyped. If the map really lacks that class, name it with --new-classes."
            + "".join(lines)
        )
    return np.array([NO_DATA if cell is None else known[name_key(str(cell))] for cell in typed])
