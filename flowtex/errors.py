"""The errors that flowtex raises, and helpers for their messages."""

import difflib
from collections.abc import Iterable


class FlowtexError(Exception):
    """A mistake the user can mend. The command line prints it and exits 2, with no traceback."""


class BandsError(FlowtexError):
    """A node cannot work on the image's bands, though it could on others.

    A second argument may name a band that is missing, so that `flowtex check` can add it.
    """

    def __str__(self) -> str:
        return str(self.args[0])


class FlowtexWarning(UserWarning):
    """A node's doubt about one image, such as a poor fit. The result is made all the same."""


class NodeError(Exception):
    """A node's own code failed. The message names the node and the tile; the cause is chained."""


def suggest(name: object, known: Iterable[object], otherwise: str = "") -> str:
    """Return a hint for an unknown name, such as "Did you mean 'sigma'?".

    Parameters
    ----------
    name
        The name that the user gave.
    known
        The valid names.
    otherwise
        The hint if no valid name is close. By default it lists them all.
    """
    names = sorted(map(str, known))
    if close := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    if otherwise:
        return otherwise
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def size_text(count: float) -> str:
    """Format a number of bytes in decimal units, as `--memory` takes them."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:.{0 if count >= 100 * size else 1}f} {unit}"
    return f"{count / 1e3:.0f} kB"
