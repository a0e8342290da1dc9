"""Which value of a mask is no label: as the user says, as the masks settle, or not at all."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from flowtex.errors import FlowtexError
from flowtex.io.class_list import ClassList
from flowtex.io.image import Colour
from flowtex.io.sources.record import parse_colour

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
TOPS = 255, 65_535, 2**32 - 1
"""What -1 becomes in each unsigned type, and so the usual marks of a void."""
SMALL_ID = 32
"""Greys that were chosen to be seen start above this."""
GROUND, STROKES = 0.5, 0.9
"""The shares above which 0 is the ground, and plainly so."""
DOUBTFUL = 0.75, 0.95
"""The shares of 0 that are as usual in a full mask as around strokes."""

log = logging.getLogger("flowtex")


@dataclass(frozen=True)
class Unlabelled:
    """What `--unlabelled` says."""

    values: frozenset[int] = frozenset()
    colours: frozenset[Colour] = frozenset()
    as_stored: bool = False
    """For `none`: even what a file declares to be no data is a class."""

    @classmethod
    def of(cls, given: "Unlabelled | str | int | Iterable[str | int]") -> Self:
        if isinstance(given, cls):
            return given
        parts = given if isinstance(given, list | tuple | set) else str(given).split(",")
        words = [str(part).strip().lower() for part in parts]
        if words == ["none"]:
            return cls(as_stored=True)
        values, colours = set(), set()
        for word in words:
            if re.fullmatch(r"-?\d{1,10}", word):
                values.add(int(word))
            elif re.fullmatch(r"#[0-9a-f]{6}|black|white", word):
                colours.add({"black": BLACK, "white": WHITE}.get(word) or parse_colour(word))
            else:
                raise FlowtexError(
                    f"--unlabelled takes a value such as 0 or 255, a colour such as white or "
                    f"'#ff00ff', several with commas between them, or none; not '{word}'."
                )
        return cls(frozenset(values), frozenset(colours))


@dataclass(frozen=True)
class Survey:
    """The masks of a set that declare no unlabelled value, taken together."""

    name: str
    tallies: list[Counter[int]]
    """For each mask, its pixels by id. Black is 0, and a white ground 255."""
    others: set[int]
    """The ids of the classes in the set's other files."""
    named: bool
    """Whether other files give classes by name, too."""
    coloured: bool

    @property
    def values(self) -> set[int]:
        return set().union(*self.tallies)

    def share(self, value: int) -> float:
        """Of the masks that hold it, since a full mask says nothing of another's strokes."""
        holding = [tally for tally in self.tallies if value in tally]
        return sum(tally[value] for tally in holding) / max(1, sum(map(Counter.total, holding)))

    @property
    def binary(self) -> bool:
        ids = self.values | self.others
        return len(ids) == 2 and min(ids) == 0 and not self.named

    @property
    def voids(self) -> set[int]:
        """Values other than 0 that may well mean no label."""
        values = self.values
        found = {value for value in values if value < 0}
        top = max(values, default=0)
        if top in TOPS and top - 1 not in values and not self.binary:
            ids = [value for value in values | self.others if 0 < value < top]
            if ids and (min(ids) < SMALL_ID or self.share(top) > GROUND):
                found.add(top)
        return found

    def called(self, value: int) -> str:
        return {0: "black", 255: "white"}.get(value, str(value)) if self.coloured else str(value)


def unlabelled_values(survey: Survey, listed: ClassList, expected: Collection[int]) -> set[int]:
    """The values that are no label. `expected` are ids known to be classes, as a result's are."""
    zero, voids = survey.values & {0}, survey.voids
    if not zero | voids:
        return set()
    if listed.numbered or expected:
        blank = _by_ids(survey, set(listed.classes or expected))
    else:
        blank = _by_length(survey, listed) if listed.classes else None
    if blank is None and survey.binary:
        blank = set()
    if blank is None:
        if voids or survey.share(0) <= GROUND:
            raise _undecided(survey)
        blank = zero
        if survey.share(0) < STROKES:
            _note(survey, 0, "no label. If it is a class, give --unlabelled none")
    plain = listed.numbered or expected or (survey.binary and survey.share(0) < STROKES)
    if zero - blank and not plain:
        _note(survey, 0, "a class. If it means no label, give --unlabelled 0")
    for value in sorted(blank - {0}):
        _note(survey, value, "no label, since it is none of the classes")
    return blank


def _by_ids(survey: Survey, ids: set[int]) -> set[int] | None:
    """The reading in which every class is one of `ids`, if there is one."""
    blank = (survey.values & {0} | survey.voids) - ids
    classes = survey.values - blank
    if survey.binary and len(ids) == 1 and classes == ids:  # Only the foreground is named.
        return set()
    if survey.binary and len(ids) == 2 and blank and classes <= ids:
        raise _undecided(survey, f"The classes are {min(ids)} and {max(ids)}, so ")
    return blank if classes <= ids else None


def _by_length(survey: Survey, listed: ClassList) -> set[int] | None:
    """The one reading that a list of names without ids fits, if there is only one."""
    voids, count = survey.voids, listed.length
    ids = (survey.values | survey.others) - voids
    top = max(ids, default=0)
    if 0 not in ids:
        return voids if top <= count else None
    if survey.binary and count <= 2 and (top != 2 or count == 1):
        return voids
    if top == count or (survey.binary and top < count):
        return voids | {0}
    if len(ids) != count:
        return None
    if survey.share(0) > DOUBTFUL[1] and not listed.starts_oddly:
        return voids | {0}
    if survey.share(0) > DOUBTFUL[0]:
        first, last = listed.classes[min(listed.classes)].name, listed.classes[count].name
        raise FlowtexError(
            f"{survey.name}: {survey.called(0)} covers {survey.share(0):.0%}, as it does around "
            f"strokes, but {listed.where} has a name for it as well as for the other "
            f"{count - 1} values. If it is '{first}', give --unlabelled none. If '{last}' just has "
            f"no labels, give --unlabelled {survey.called(0)}. If '{first}' is a heading, "
            "remove it."
        )
    return voids


def _note(survey: Survey, value: int, meaning: str) -> None:
    share = f"{survey.share(value):.0%} of the pixels"
    log.warning(f"{survey.name}: {survey.called(value)} ({share}) is read as {meaning}.")


def _undecided(survey: Survey, because: str = "") -> FlowtexError:
    doubtful = sorted(survey.values & {0} | survey.voids, key=survey.share, reverse=True)
    shares = " and ".join(f"{survey.called(v)} covers {survey.share(v):.0%}" for v in doubtful)
    choices = [f"--unlabelled {survey.called(value)}" for value in doubtful]
    if len(doubtful) > 1:
        choices.append("--unlabelled " + ",".join(map(survey.called, doubtful)))
    doubt = "it is not clear which value means no label"
    return FlowtexError(
        f"{survey.name}: {shares}. {because}{doubt if because else doubt.capitalize()}. Say so "
        f"with {' or '.join(choices)}, or give --unlabelled none if every value is a class."
    )
