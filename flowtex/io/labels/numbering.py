"""One id for each class, whether a file gives it by number, by name or by colour."""

import itertools
import re
from collections.abc import Iterable, Mapping

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Class, Colour, Legend
from flowtex.io.sources.record import parse_colour

LARGEST_CLASS = 2**16 - 1


class Numbering:
    """The legend as it grows. What is known first prevails."""

    def __init__(self, names: Mapping[int, str], known: Legend) -> None:
        self.classes: dict[int, Class] = {}
        self.listed = bool(names)
        self.used: set[int] = set()
        """Ids that some file gives as numbers, so no new colour or name may take them."""
        for label, line in names.items():
            if found := re.fullmatch(r"(.+?)[\s,;]+#([0-9a-fA-F]{6})", line):
                self.describe(label, Class(found[1], parse_colour(found[2])))
            else:
                self.describe(label, Class(line))
        for label, known_class in known.items():
            self.describe(label, known_class)

    @property
    def legend(self) -> Legend:
        return dict(sorted(self.classes.items()))

    def describe(self, label: int, new: Class) -> None:
        """Add what is still unknown of `label`. A name that is just the id is no name."""
        old = self.classes.get(label, new)
        name = new.name if old.name == str(label) else old.name
        self.classes[label] = Class(name, old.colour or new.colour)

    def of_names(self, names: Mapping[str, str]) -> dict[str, int]:
        """`names` gives a file that each is from. Case is ignored; new ones go from A to Z."""
        known = {each.name.casefold(): label for label, each in self.classes.items()}
        free = (n for n in itertools.count(1) if n not in self.classes and n not in self.used)
        for name in sorted(names, key=str.casefold):
            if name.casefold() not in known:
                if self.listed:
                    listed = [each.name for each in self.classes.values()]
                    raise FlowtexError(
                        f"{names[name]}: the class '{name}' is not in the class list. "
                        f"{suggest(name, listed)}"
                    )
                known[name.casefold()] = label = next(free)
                self.classes[label] = Class(name)
        return {name: known[name.casefold()] for name in names}

    def of_greys(self, colours: set[Colour]) -> dict[Colour, int]:
        """A grey mask that was saved as RGB keeps its values. Empty if these are real colours."""
        known = {each.colour for each in self.classes.values()}
        if colours & known or any(min(colour) < max(colour) for colour in colours):
            return {}
        return {colour: colour[0] for colour in colours}

    def of_colours(self, colours: Iterable[Colour]) -> dict[Colour, int]:
        """New ones count up in the order of their hex codes, through the ids with no colour yet."""
        known = {
            each.colour: label for label, each in reversed(self.classes.items()) if each.colour
        }
        taken = self.used | {label for label, each in self.classes.items() if each.colour}
        free = (n for n in itertools.count(1) if n not in taken)
        for colour in sorted(set(colours) - known.keys()):
            known[colour] = label = next(free)
            self.describe(label, Class(f"#{bytes(colour).hex()}", colour))
        return known
