"""What training found, and what to tell the user about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowtex.io.image import Legend
from flowtex.io.legend import file_id
from flowtex.scores import Confusion

MOSTLY_MISSED = 0.5
"""The recall below which a class is named."""


class Miss(NamedTuple):
    """A class that the model mostly misses."""

    recall: float
    taken_for: int
    """The class that most of its other pixels come out as."""
    own: bool
    """Whether even on the labels that it learned from, as opposed to held-out ones."""


@dataclass(frozen=True)
class Training:
    """What training found."""

    pixels: Mapping[int, int]
    """Labelled pixels by class id."""
    too_few: Mapping[int, str]
    """The classes that need more labels, and why."""
    held_out: Confusion | None = None
    """On labels that the fit which answered for them did not see."""
    held_as: str = ""
    """What was held out at a time, such as "whole images"."""
    cut: frozenset[int] = frozenset()
    """The classes that lie in one stroke or polygon, which was held out in parts."""
    calibration_error: float | None = None
    """The mean gap between `confidence` and the share of held-out pixels that are right."""
    missed: Mapping[int, Miss] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    """What the learners themselves have to say."""

    def advice(self, legend: Legend) -> list[str]:
        """A sentence for each thing that the user should know or do."""

        def named(label: int) -> str:
            return f"class {file_id(label, legend)} ({legend[label].name})"

        lines = [f"too few labels for {named(n)}: {cause}" for n, cause in self.too_few.items()]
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
