"""Tell a node about the image that it runs on, such as its pixel size and its classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, PositiveFloat, WithJsonSchema

from flowtex.contract.object_ids import CLASS_BASE
from flowtex.contract.ports import Mark
from flowtex.contract.window import Box

AREA = Mark("an area, in pixels or with a unit")
KEPT = Mark("the only classes that a node's result holds")
DROPPED = Mark("classes that a node's result lacks")
BY_CLASS = Mark("a number for each of some classes")
NAMED = Mark("the classes that a node sorts into")


def _number_or_text(value: Any) -> float | str:
    if type(value) not in (int, float, str):
        raise ValueError("should be a number of pixels, or an area such as 50um2")
    return value


def listed_classes(value: Any) -> tuple[int | str, ...]:
    """Read classes from one name or id, a list of them, or a text of them with commas."""
    several = isinstance(value, list | tuple)
    items = value if several else value.split(",") if isinstance(value, str) else [value]
    if not all(isinstance(each, str | int | np.integer) for each in items):
        raise ValueError("should be a class's name or id, or a list of them")
    texts = (str(each).strip() for each in items)
    return tuple(int(text) if text.isdecimal() else text for text in texts)


_CLASS = [{"type": "integer"}, {"type": "string"}]
_CLASSES = (
    PlainValidator(listed_classes),
    WithJsonSchema({"anyOf": [*_CLASS, {"type": "array"}]}),
)

Area = Annotated[
    float,
    AREA,
    PlainValidator(_number_or_text),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]}),
]
"""A graph gives an area in image pixels or as `50um2`, and the node gets it in cells."""
KeptClasses = Annotated[tuple[int, ...], KEPT, *_CLASSES]
"""These are the classes of the node's first input that its result keeps.

A graph gives them by name or by id, and the node gets ids.
"""
DroppedClasses = Annotated[tuple[int, ...], DROPPED, *_CLASSES]
"""These are the classes of the node's first input that its result leaves out.

They are ignored if the node is also given `KeptClasses`.
"""
ClassFactors = Annotated[dict[int | str, PositiveFloat], BY_CLASS]
"""This maps some classes of the node's first input to a factor each.

A graph gives the classes by name or by id, and the node gets ids.
"""
NamedClasses = Annotated[dict[str, str], NAMED]
"""A mapping from class names to texts, such as rules.

The result's ids 1, 2, ... get those names.
"""


@dataclass
class Ruler:
    """A ruler converts pixels to the image's units. This base class serves an image with none."""

    spacing: float | None = field(default=None, kw_only=True)
    """The distance between the planes of a volume, in `unit`. It is None on a picture."""

    @property
    def unit(self) -> str:
        """The unit of lengths."""
        return "pixel"

    def length_of(self, symbol: str) -> float:
        """Return the length of another unit in `unit`. With no image to go by, it is 1.

        Parameters
        ----------
        symbol
            The other unit, such as `um`.
        """
        return 1.0

    def areas(self, box: Box) -> np.ndarray | float:
        """Return the area of each pixel in `unit` squared, or one number if it holds for all.

        Parameters
        ----------
        box
            The pixels whose areas are wanted.
        """
        return 1.0

    def steps(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Return the vectors in space of one pixel down and one across, as `(..., axis, 2)`.

        Parameters
        ----------
        row
            The row of each place.
        column
            The column of each place.
        """
        return np.eye(2)

    def places(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the y and x of some places in the image's own coordinates.

        Parameters
        ----------
        row
            The row of each place. The centre of the first pixel is at 0.
        column
            The column of each place.
        """
        return row, column


@dataclass(frozen=True)
class Context:
    """A context tells a node about the image at hand.

    A node asks for it by a keyword argument of this type, whose default is used with no image.
    """

    ruler: Ruler = field(default_factory=Ruler)
    classes: tuple[int, ...] = ()
    """The ids of the named classes that its first input may hold."""
    overlaps: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """Where a port takes overlapping shapes, each overlap has an id of its own. This maps that id
    to the ids of the shapes that overlap there."""
    pairs: tuple[tuple[int, ...], ...] = ()
    """The pairs of a class of the first input and one of the second, which the result's ids 1, 2
    and so on stand for. It is set only if the result has `Dims(..., pairs=True)`.
    """
    numbered: bool = False
    """Whether the first input holds numbered objects, as a result of the type `Objects` does.
    If it also has `classes`, each id encodes its object's class, which `class_ids` returns.
    """
    dtype: str | None = None
    """The type in which a file stores its first input, if that is an input of the graph."""

    def class_ids(self, ids: np.ndarray) -> np.ndarray:
        """Return the classes that some ids stand for.

        Parameters
        ----------
        ids
            Ids of the node's first input.
        """
        return ids % CLASS_BASE if self.numbered and self.classes else ids
