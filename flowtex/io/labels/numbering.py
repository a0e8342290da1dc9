"""One id for each class, whether a file gives it by number, by name or by colour."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Class, Colour, Legend
from flowtex.io.labels.unlabelled import BLACK
from flowtex.io.legend import folded

LARGEST_CLASS = 2**16 - 1


class Numbering:
    """The legend as it grows, by the files' own ids. What is known first prevails."""

    def __init__(self, listed: Legend, known: Legend) -> None:
        self.classes: dict[int, Class] = dict(listed)
        self.listed = listed
        self.used: set[int] = set()
        """Ids that some file gives as numbers, so no new colour or name may take them."""
        for label, known_class in known.items():
            self.describe(label, known_class)

    @property
    def legend(self) -> Legend:
        legend = {n: Class(str(n)) for n in self.used}
        for label, each in self.classes.items():
            # XML, which TIFFs keep names in, cannot hold control characters.
            name = re.sub(r"[\0-\x1f\x7f\ud800-\udfff]", " ", each.name)
            legend[label] = Class(unicodedata.normalize("NFC", name), each.colour)
        return dict(sorted(legend.items()))

    def describe(self, label: int, new: Class) -> None:
        """Add what is still unknown of `label`. A name that is just the id is no name."""
        old = self.classes.get(label, new)
        name = new.name if old.name == str(label) else old.name
        self.classes[label] = Class(name, old.colour or new.colour)

    def describe_all(self, legend: Legend, file: str) -> None:
        """Add a file's own legend, whose numbers must mean what they mean in the others."""
        ids = self._by_name()
        for label, new in legend.items():
            if (other := ids.get(folded(new.name), label)) != label and not new.name.isdigit():
                raise FlowtexError(
                    f"{file}: '{new.name}' is id {label} here, but id {other} in what it goes "
                    "with. Number the classes alike."
                )
            self.describe(label, new)

    def _by_name(self) -> dict[str, int]:
        return {folded(each.name): label for label, each in self.classes.items()}

    def of_names(self, names: Mapping[str, str]) -> dict[str, int]:
        """`names` gives a file that each is from. New ones go from A to Z."""
        known = self._by_name()
        free = (n for n in itertools.count(1) if n not in self.classes and n not in self.used)
        for name in sorted(names, key=folded):
            if folded(name) not in known:
                if self.listed and not name.endswith("*"):
                    listed = [each.name for each in self.classes.values()]
                    raise FlowtexError(
                        f"{names[name]}: the class '{name}' is not in the class list. "
                        f"{suggest(name, listed)}"
                    )
                known[folded(name)] = label = next(free)
                self.classes[label] = Class(name)
        return {name: known[folded(name)] for name in names}

    def of_greys(self, colours: set[Colour]) -> dict[Colour, int]:
        """A grey mask that was saved as RGB keeps its values. Empty if these are real colours."""
        known = {each.colour for each in self.classes.values()}
        if (colours - {BLACK}) & known or any(min(colour) < max(colour) for colour in colours):
            return {}
        return {colour: colour[0] for colour in colours}

    def of_colours(self, colours: Iterable[Colour]) -> dict[Colour, int]:
        """Black is 0. Other new ones count up by hex code, through the ids with no colour yet."""
        known = {
            each.colour: label for label, each in reversed(self.classes.items()) if each.colour
        }
        taken = self.used | {label for label, each in self.classes.items() if each.colour}
        free = (n for n in itertools.count(1) if n not in taken)
        for colour in sorted(set(colours) - known.keys()):
            known[colour] = label = 0 if colour == BLACK else next(free)
            self.describe(label, Class(f"#{bytes(colour).hex()}", colour))
        return known
