"""Report a training's scores to the user, with advice on what to label next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowtex.io.image import Class, Legend
from flowtex.io.legend import file_id
from flowtex.scores import Confusion
from flowtex.summary import Summary, as_html, as_text, table

MOSTLY_MISSED = 0.5
"""The user is told of a class whose recall is below this."""
FEW_STROKES = 2
"""The user is told if a class has no more strokes or polygons than this."""


class Miss(NamedTuple):
    """This describes a class whose pixels the model mostly gets wrong."""

    recall: float
    taken_for: int
    """The class that it is most often mistaken for."""
    own: bool
    """Whether it is missed even on the labels that the fit saw, and not only on held-out ones."""


@dataclass(frozen=True, repr=False)
class TrainingReport:
    """This holds the held-out scores of a training, and what it found wrong with the labels."""

    pixels: Mapping[int, int]
    """The number of labelled pixels of each class."""
    too_few: Mapping[int, str]
    """The classes that need more labels, and why."""
    held_out: Confusion | None = None
    """The confusion matrix of the labels, each predicted by a fit that did not see it."""
    held_as: str = ""
    """What was held out at a time, in words, such as "whole images"."""
    cut: frozenset[int] = frozenset()
    """The classes that lie in one stroke or polygon, which was held out in parts."""
    images: int = 0
    """The number of images that have labels."""
    strokes: Mapping[int, int] = field(default_factory=dict)
    """The number of separate strokes or polygons of each class."""
    calibration_error: float | None = None
    """The mean gap between `confidence` and the share of held-out pixels that are right."""
    missed: Mapping[int, Miss] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    """The learners' own messages to the user."""
    unit: str = "pixels"
    """What `pixels` and `held_out` count. It is `objects` for a graph that classifies objects."""
    legend: Legend = field(default_factory=dict)
    """The classes, by the ids that nodes know them by."""

    @property
    def caveat(self) -> str:
        """A warning about the held-out score, if it rests on too few labels to promise much."""
        scarce = ["one image"] if self.images == 1 else []
        if min(self.strokes.values(), default=np.inf) <= FEW_STROKES:
            scarce.append("very few strokes" if self.unit == "pixels" else "very few objects")
        return " and on ".join(scarce)

    def summary(self) -> Summary:
        """Return the classes and their scores. A model keeps this."""
        scores, classes = self.held_out, self._classes
        recall = {n: f"{each:.1%}" for n, each in scores.recall.items()} if scores else {}
        rows = [
            (file_id(n, classes), each.name, f"{self.pixels.get(n, 0):,}", recall.get(n, ""))
            for n, each in classes.items()
        ]
        lines = []
        if scores:
            lines += [
                "",
                f"held-out mean recall: {scores.mean_recall:.1%}, holding out {self.held_as}",
                f"held-out accuracy: {scores.accuracy:.1%} on {scores.total:,} {self.unit}",
            ]
        if (error := self.calibration_error) is not None:
            lines.append(f"calibration error of `confidence`: {100 * error:.1f} points")
        return [table((">id", "class", f">labelled {self.unit}", ">held-out recall"), rows), *lines]

    @property
    def _classes(self) -> Legend:
        return {**self.legend, **{n: Class(str(n)) for n in self.pixels if n not in self.legend}}

    def __repr__(self) -> str:
        return as_text([*self.summary(), *self.advice(self._classes)])

    def _repr_html_(self) -> str:
        summary, classes = [*self.summary(), *self.advice(self._classes)], self._classes
        if scores := self.held_out:
            names = [classes[n].name if n in classes else "none" for n in scores.predicted]
            pairs = zip(scores.truth, scores.counts, strict=True)
            rows = [(classes[n].name, *(f"{count:,}" for count in row)) for n, row in pairs]
            summary += ["", table(["held-out labels", *(f">taken for {n}" for n in names)], rows)]
        return as_html(summary)

    def advice(self, legend: Legend) -> list[str]:
        """Return a sentence for each thing that the user should know or do."""

        def named(label: int) -> str:
            return f"class {file_id(label, legend)} ({legend[label].name})"

        lines = [f"too few labels for {named(n)}: {cause}" for n, cause in self.too_few.items()]
        if self.held_out and self.caveat:
            lines.append(
                f"the score rests on {self.caveat}, so expect less of the map, and above all of "
                "other images. Label every class in several places of three images or more."
            )
        if cut := sorted(self.cut - self.too_few.keys()):
            which = " and ".join(map(named, cut)) if len(cut) < 3 else f"{len(cut)} classes"
            lines.append(
                f"the score flatters {which}: one stroke or polygon holds nearly all of a class, "
                "so only parts of it could be held out. Label another place or image."
            )
        for label, miss in self.missed.items():
            found = f"{miss.recall:.0%} is found, and most of the rest is taken for"
            other = named(miss.taken_for) if miss.taken_for in legend else "no class"
            if miss.own:
                lines.append(
                    f"{named(label)} is mostly missed even on its own labels: {found} {other}. "
                    "Check the labels of both for slips. If they are right, the two look alike "
                    "here: merge them, or try other bands or another --pixel-size."
                )
            else:
                lines.append(
                    f"{named(label)} is mostly missed on held-out labels: {found} {other}. "
                    "Label more of both, in other places and images, above all where they meet."
                )
        return [*lines, *self.notices]


def misses(table: Confusion, *, own: bool) -> dict[int, Miss]:
    found = {}
    for counts, (label, recall) in zip(table.counts, table.recall.items(), strict=True):
        if recall < MOSTLY_MISSED:
            other = table.predicted[np.argmax(counts * (table.predicted != label))]
            found[label] = Miss(recall, int(other), own)
    return found
