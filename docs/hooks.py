"""MkDocs calls this for each page of the site."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Show the name that an example is saved under, `file=NAME`, as the title of its block."""
    return re.sub(r"^(```\w+) file=(\S+)$", r'\1 title="\2"', markdown, flags=re.MULTILINE)
