"""Hold the features of a file of shapes in one form, whichever format they came from."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from flowtex.io.image import Colour

PositionZT = tuple[int | None, int | None]
"""A position in z and in t, from 0. None stands for every position along that axis."""
EVERY_PLANE: PositionZT = (None, None)


class Classification(NamedTuple):
    """This holds a class as QuPath's GeoJSON describes it."""

    name: str
    colour: Colour | None


class Attributes(NamedTuple):
    """This holds everything that a feature has besides its geometry."""

    fields: tuple[tuple[str, Any], ...]
    """The fields that hold a number, a text or a classification."""
    plane: PositionZT

    @classmethod
    def of(cls, fields: Iterable[tuple[str, Any]], plane: PositionZT = EVERY_PLANE) -> Self:
        cells = ((key, _cell(value)) for key, value in fields)
        return cls(tuple(cell for cell in cells if cell[1] not in (None, "")), plane)


@dataclass(frozen=True)
class FeatureCollection:
    geometries: Sequence[Any]
    """Shapely's geometry of each feature, or None where it has none."""
    rows: list[Attributes]
    crs: str | None = None
    record: dict[str, Any] = field(default_factory=dict)
    """The record that flowtex stores in its outputs. It is empty in other programs' files."""
    in_pixels: bool = False
    """Whether the format's coordinates are pixels, even if the image is georeferenced."""
    drawn_on: tuple[int, int] | None = None
    """The height and width of the image that the shapes were drawn on, if the file says."""
    keys_and_dates: tuple[str, ...] = ()
    """The fields that are taken for the class only if the user names them."""
    key: str = ""
    """The name of the field that is the key of a GeoPackage."""
    columns: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    """Each field's cells and NumPy type, if the format has a table."""


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("{"):
        # GDAL and GeoPandas save QuPath's classification as text.
        with suppress(ValueError, SyntaxError, TypeError):
            return _cell(ast.literal_eval(value)) or value
    if isinstance(value, str | bool):
        return value.strip() if isinstance(value, str) else str(value).lower()
    if isinstance(value, int | float):
        return value if value == value else None  # An empty cell of numbers is NaN.
    if not isinstance(value, dict):
        return None
    name = value.get("name") or ": ".join(value.get("names", ()))  # A derived class has parts.
    if parent := _cell(value.get("parentClass")):  # Before QuPath 0.4, it had a parent.
        name = f"{parent.name}: {name}"
    return Classification(str(name).strip(), _colour(value)) if name else None


def _colour(classification: dict[str, Any]) -> Colour | None:
    colour = classification.get("color", classification.get("colorRGB"))
    if isinstance(colour, int):  # Before 0.4, QuPath packed it into a signed ARGB integer.
        colour = [colour >> 16, colour >> 8, colour]
    if isinstance(colour, list):
        return int(colour[0]) & 255, int(colour[1]) & 255, int(colour[2]) & 255
    return None
