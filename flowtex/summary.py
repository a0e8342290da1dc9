"""Lines and tables that print as plain text, and that a notebook shows as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are text. A title that starts with `>` aligns its column to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __post_init__(self) -> None:
        if any(len(row) != len(self.header) for row in self.rows):
            raise ValueError("a table's rows must be as long as its header")

    def __str__(self) -> str:
        lines = [[title.removeprefix(">") for title in self.header], *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

        def aligned(line: Sequence[str]) -> str:
            cells = (
                cell.rjust(width) if title.startswith(">") else cell.ljust(width)
                for cell, width, title in zip(line, widths, self.header, strict=True)
            )
            return "  ".join(cells).rstrip()

        return "\n".join(map(aligned, lines))

    def html(self) -> str:
        sides = ["right" if title.startswith(">") else "left" for title in self.header]

        def row(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(cells, sides, strict=True)
            tagged = (f'<{tag} style="text-align: {s}">{escape(c)}</{tag}>' for c, s in pairs)
            return f"<tr>{''.join(tagged)}</tr>"

        head = row("th", [title.removeprefix(">") for title in self.header])
        body = "".join(row("td", cells) for cells in self.rows)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


Summary = Sequence[str | TextTable]
"""A summary is a list of lines and tables. An empty line separates its paragraphs."""


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> TextTable:
    return TextTable(list(header), [[str(cell) for cell in row] for row in rows])


def as_text(summary: Summary) -> str:
    return "\n".join(map(str, summary))


def as_html(summary: Summary) -> str:
    """Return a summary as HTML, in which all of its text stays text."""
    parts = (
        part.html() if isinstance(part, TextTable) else f"<div>{escape(part) or '&nbsp;'}</div>"
        for part in summary
    )
    # These classes keep Jupyter from reading two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
