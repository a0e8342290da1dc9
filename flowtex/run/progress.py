"""Telling the user how a run is going."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flowtex.errors import FlowtexWarning


class Progress:
    """Says nothing but warnings. The command line overrides it."""

    def note(self, text: str) -> None:
        """Something worth one line."""

    def warn(self, text: str) -> None:
        """A doubt about the result."""
        warnings.warn(text, FlowtexWarning, stacklevel=2)

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        """A pass of `total` parts. Gives a function to call as each is done."""
        yield lambda: None
