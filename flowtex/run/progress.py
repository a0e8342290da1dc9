"""Telling the user how a run is going, and what it did."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from flowtex.errors import FlowtexWarning


class Progress:
    """This reports only warnings. The command line overrides it to show progress too."""

    def note(self, text: str) -> None:
        """Tell the user something in one line."""

    def warn(self, text: str) -> None:
        """Report a doubt about the result."""
        warnings.warn(text, FlowtexWarning, stacklevel=2)

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        """Show a pass of `total` parts. This gives a function to call as each is done."""
        yield lambda: None


@dataclass
class Tally:
    """A tally counts what a run computed, and what it took from the cache."""

    seconds: Counter[str] = field(default_factory=Counter)
    """CPU time by node."""
    reused: set[str] = field(default_factory=set)
    """The names of the nodes that had any result in the cache."""
    notices: list[str] = field(default_factory=list)
    fitted: int = 0
    fits_reused: int = 0
    tiles: int = 0
    tiles_reused: int = 0

    def __str__(self) -> str:
        counts = [(self.tiles_reused, self.tiles, "tiles"), (self.fits_reused, self.fitted, "fits")]
        parts = [f"{old} of {old + new} {what}" for old, new, what in counts if old + new]
        return f"reused {' and '.join(parts)} from the cache"
