"""Where the shells of Windows differ from the others: wildcards and quoting."""

import glob
import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\=+-]+")


def with_wildcards_expanded(arguments: Iterable[str]) -> list[str]:
    """Replace each `*.tif` by the files that it matches, as only a POSIX shell does by itself."""
    if sys.platform != "win32":
        return list(arguments)
    expanded = []
    for argument in arguments:
        # Windows allows no `*` or `?` in a name, but it does allow brackets.
        pattern = argument.replace("[", "[[]")
        matches = glob.glob(pattern) if re.search(r"[*?]", argument) else []  # noqa: PTH207
        expanded += sorted(matches) or [argument]
    return expanded


def command_line(words: Iterable[object]) -> str:
    """Join `words` into a command that the user can paste into this system's shell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(_quoted_for_windows(str(word)) for word in words)


def _quoted_for_windows(word: str) -> str:
    """Use double quotes, which are the only kind that both cmd and PowerShell know."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
