"""Find nodes by name, among installed packages, plugins and the running program."""

import importlib
import logging
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from flowtex.contract.fingerprint import package_digest
from flowtex.contract.node import Node
from flowtex.errors import FlowtexError, suggest

ENTRY_POINT = "flowtex.nodes"
log = logging.getLogger("flowtex")

_nodes: dict[str, dict[str, Node]] = {}
"""The nodes by name, and then by module. A module that defines a name again replaces it."""
_failures: dict[str, str] = {}
GraphFormat = Callable[[Path], dict[str, Any] | None]
_graph_formats: dict[str, GraphFormat] = {}


def register(node: Node) -> None:
    if not node.name.startswith("_"):
        _nodes.setdefault(node.name, {})[node.function.__module__] = node


def graph_format(reader: GraphFormat) -> GraphFormat:
    """Register a function that lets another kind of file stand wherever a graph file can.

    Parameters
    ----------
    reader
        Given the path of a file or a folder, it returns a graph as a dict with the keys of a graph
        file, or None if the path is not of its kind.
    """
    _graph_formats[f"{reader.__module__}:{reader.__name__}"] = reader
    return reader


def convert_to_graph(path: Path) -> dict[str, Any] | None:
    """Return the graph that a registered format makes of a file, if any does."""
    _load_installed()
    return next(filter(None, (reader(path) for reader in _graph_formats.values())), None)


def forget(module: ModuleType) -> None:
    for name, by_module in list(_nodes.items()):
        if by_module.pop(module.__name__, None) and not by_module:
            del _nodes[name]


def available() -> dict[str, Node]:
    """Return the nodes by name. A name that two modules define is left out."""
    _load_installed()
    return {name: next(iter(by.values())) for name, by in sorted(_nodes.items()) if len(by) == 1}


def standard(name: str) -> Node | None:
    """Return the standard node of that name, even if a plugin defines the same name."""
    _load_installed()
    return next((node for node in _nodes.get(name, {}).values() if node.standard), None)


def find(name: str) -> Node:
    if node := available().get(name):
        return node
    if name in _nodes:
        raise FlowtexError(_clash(name))
    failed = "".join(f"\nIt may be in {failure}" for failure in _failures.values())
    hint = suggest(name, _nodes, otherwise="`flowtex nodes` lists them, and --plugin adds yours.")
    raise FlowtexError(f"there is no node '{name}'. {hint}{failed}")


def defined_in(module: ModuleType) -> Iterator[Node]:
    """Yield a module's own nodes and their fits, whether or not they are registered."""
    registered = (by[module.__name__] for by in _nodes.values() if module.__name__ in by)
    for found in [*vars(module).values(), *registered]:
        for node in (found, found.fit) if isinstance(found, Node) else ():
            if node and node.function.__module__ == module.__name__:
                yield node


@contextmanager
def skipping_if_broken(plugin: str) -> Iterator[None]:
    """Report an import that fails, and go on without it."""
    _failures.pop(plugin, None)
    try:
        yield
    except (Exception, SystemExit) as error:
        own = [
            each
            for each in traceback.extract_tb(error.__traceback__)
            if each.name == "<module>" and each.filename != "<string>"
        ]
        place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
        cause = f"{place}{type(error).__name__}: {error}"
        _failures[plugin] = f"the plugin {plugin}, which failed to import: {cause}"
        log.warning("skipping %s", _failures[plugin])


def report_clashes(modules: Iterable[str]) -> None:
    for name, by_module in _nodes.items():
        if len(by_module) > 1 and by_module.keys() & modules:
            log.warning("%s", _clash(name))


def _clash(name: str) -> str:
    files = " and ".join(node.function.__code__.co_filename for node in _nodes[name].values())
    return f"two nodes are named '{name}', in {files}. Rename one."


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINT):
        with skipping_if_broken(entry.module):
            modules = [package := importlib.import_module(entry.module)]
            for inner in pkgutil.walk_packages(
                getattr(package, "__path__", []), f"{entry.module}."
            ):
                with skipping_if_broken(inner.name):
                    modules.append(importlib.import_module(inner.name))
            source, standard = (
                package_digest(entry.module),
                entry.dist and entry.dist.name == "flowtex",
            )
            for module in modules:
                for node in defined_in(module):
                    node.installed = getattr(module, node.name, None) is node
                    node.source_digest, node.standard = source, bool(standard)
    report_clashes(list(sys.modules))
