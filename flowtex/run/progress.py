"""Telling the user how a run is going."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The command line overrides it."""

    def note(self, text: str) -> None:
        """Something worth one line."""

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        """A pass of `total` parts. Gives a function to call as each is done."""
        yield lambda: None
