"""What any file of shapes holds, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from flowtex.io.image import Colour
from flowtex.io.labels.shapes import Shapes


class Classification(NamedTuple):
    """QuPath's."""

    name: str
    colour: Colour | None


class Row(NamedTuple):
    """All that a feature has besides its shape."""

    fields: tuple[tuple[str, Any], ...]
    """Those that are filled in with what may be a class: a number, a text or a classification."""
    plane: tuple[int, int] | None
    """Its z and t, if the file names them. A t of -1 leaves open which axis the first is."""

    @classmethod
    def of(cls, fields: Iterable[tuple[str, Any]], plane: tuple[int, int] | None = None) -> Self:
        cells = ((key, _cell(value)) for key, value in fields)
        return cls(tuple(cell for cell in cells if cell[1] not in (None, "")), plane)


@dataclass(frozen=True)
class Features:
    shapes: Shapes
    rows: list[Row]
    row_of: np.ndarray
    """The row of each feature. Those that are alike may share one."""
    crs: str | None
    record: dict[str, Any] = field(default_factory=dict)
    """Of a file that flowtex wrote."""
    in_pixels: bool = False
    """Whether the format counts in pixels, even on a map."""
    drawn_on: tuple[int, int] | None = None
    """The height and width of the image, if the file tells."""


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int | float):
        return value if value == value else None  # An empty cell of numbers is NaN.
    if not isinstance(value, dict):
        return None
    name = value.get("name") or ": ".join(value.get("names", ()))  # A derived class has parts.
    if parent := _cell(value.get("parentClass")):  # and had a parent before QuPath 0.4
        name = f"{parent.name}: {name}"
    return Classification(str(name).strip(), _colour(value)) if name else None


def _colour(classification: dict[str, Any]) -> Colour | None:
    colour = classification.get("color", classification.get("colorRGB"))
    if isinstance(colour, int):  # Before 0.4, QuPath packed it into a signed ARGB integer.
        return colour >> 16 & 255, colour >> 8 & 255, colour & 255
    if isinstance(colour, list):
        return int(colour[0]) & 255, int(colour[1]) & 255, int(colour[2]) & 255
    return None
