"""Plain aligned tables, in which users' text stays text."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns. A title that starts with `>` aligns its column right."""
    lines = [
        [title.removeprefix(">") for title in header],
        *([str(c) for c in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(width) if title.startswith(">") else cell.ljust(width)
            for cell, width, title in zip(line, widths, header, strict=True)
        )
        print("  ".join(cells).rstrip())
