"""Plain aligned tables, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from flowtex.summary import table


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns. A title that starts with `>` aligns its column right."""
    print(table(header, list(rows)))
