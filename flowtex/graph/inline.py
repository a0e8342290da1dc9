"""Read a graph that has no file, from YAML text or from a dict with the same keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

from flowtex.graph.document import FORMAT, Document, check_document
from flowtex.graph.syntax import parse, with_locations

NAME = "graph"
"""Messages call a graph that has no file by this name."""


def is_yaml(graph: Any) -> TypeGuard[str]:
    """Tell whether this is the text of a graph, and not the name of one or of its file."""
    return isinstance(graph, str) and bool(re.search(r"\n|^\s*(\{.*|flowtex|nodes): ", graph))


def document_of(graph: str | Mapping[str, Any]) -> Document:
    """Check a graph's structure. Paths in it are relative to the working directory."""
    if isinstance(graph, str):
        data = parse(graph, NAME)
    else:
        data = with_locations(graph, NAME)
        data.setdefault("flowtex", FORMAT)
    return check_document(data, NAME, Path(f"<{NAME}>"))
