"""Strokes can also outline objects, each with a number of its own, for a graph such as `detect`."""

from dataclasses import replace

from flowtex.io.image import Class, Legend
from flowtex.io.labels.strokes import Strokes
from flowtex.paint.stroke_set import StrokeSet

AREA = 1
"""This id marks the background of an area in which every object is outlined."""
_CLASSES = {AREA: Class("finished area", (255, 255, 255))}


class OutlineSet(StrokeSet):
    """Its only class is `AREA`. Any other id is an object."""

    @property
    def count(self) -> int:
        return sum(len(strokes.pixels.keys() - {AREA}) for strokes in self.by_image)

    @property
    def next_number(self) -> int:
        """This is a number that no object has on any of the images."""
        return max([AREA, *self.pixels]) + 1

    @property
    def without_area(self) -> list[int]:
        """These images have outlines, but no finished area."""
        return [n for n, own in enumerate(self.by_image) if own.planes and AREA not in own.pixels]

    @property
    def can_teach(self) -> bool:
        return bool(self.count) and not self.without_area

    def reconcile(self) -> None:
        self.save(self.with_classes(_CLASSES))

    def start_with(self, classes: Legend) -> None:
        """Do nothing, as outlines have no classes."""

    def name(self, listed: Legend) -> list[str]:
        self.keeps_names = False
        return [each.name for each in listed.values()]

    def classes_with(self, strokes: Strokes) -> Legend:
        return self.classes


def for_training(outlines: Strokes) -> tuple[Strokes, Strokes]:
    """Return the numbered objects, and the mask within which they are complete."""
    return replace(outlines.renumbered({AREA: 0}), known={}), outlines
