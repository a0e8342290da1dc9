"""This module stores outlined objects as strokes, for a graph such as `detect` to learn from."""

from dataclasses import replace

from flowtex.io.image import Class, Legend
from flowtex.io.labels.strokes import Strokes
from flowtex.paint.stroke_set import StrokeSet

FINISHED_AREA = 1
"""This id marks the background of an area in which every object is outlined."""
_CLASSES = {FINISHED_AREA: Class("finished area", (255, 255, 255))}


class OutlineSet(StrokeSet):
    """These strokes give each object an id of its own. Their only class is `FINISHED_AREA`."""

    @property
    def count(self) -> int:
        return sum(len(strokes.pixels.keys() - {FINISHED_AREA}) for strokes in self.by_image)

    @property
    def next_number(self) -> int:
        """This is a number that no object has on any of the images."""
        return max([FINISHED_AREA, *self.pixels]) + 1

    @property
    def without_area(self) -> list[int]:
        """The indices of the images that have outlines, but no finished area."""
        return [
            n
            for n, own in enumerate(self.by_image)
            if own.planes and FINISHED_AREA not in own.pixels
        ]

    @property
    def can_train(self) -> bool:
        return bool(self.count) and not self.without_area

    def match_classes(self) -> None:
        self.save(self.with_classes(_CLASSES))

    def adopt_classes(self, classes: Legend) -> None:
        """Do nothing, as outlines have no classes."""

    def name_classes(self, listed: Legend) -> list[str]:
        """Ignore all the names."""
        return [each.name for each in listed.values()]

    @property
    def _has_only_names(self) -> bool:
        return False

    def classes_with(self, strokes: Strokes) -> Legend:
        return self.classes


def for_training(outlines: Strokes) -> tuple[Strokes, Strokes]:
    """Return the numbered objects, and the mask of the area in which every object is outlined."""
    return replace(outlines.renumbered({FINISHED_AREA: 0}), known={}), outlines
