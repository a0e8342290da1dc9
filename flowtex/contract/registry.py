"""Finding nodes by name: in installed packages, plugin files and the running program."""

import importlib
import importlib.util
import logging
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

import cloudpickle

from flowtex.contract.fingerprint import digest, files_digest, files_imported_by, package_digest
from flowtex.contract.node import Node
from flowtex.errors import FlowtexError, suggest

ENTRY_POINT = "flowtex.nodes"
log = logging.getLogger("flowtex")

_nodes: dict[str, dict[str, Node]] = {}
"""Name, then defining module. A module that defines a name again, as notebooks do, replaces it."""
_failures: dict[str, str] = {}
_helpers: set[Path] = set()
"""The files that plugins have brought in, to be imported afresh when a plugin is."""


def register(node: Node) -> None:
    if not node.name.startswith("_"):
        _nodes.setdefault(node.name, {})[node.function.__module__] = node


def available() -> dict[str, Node]:
    """Every node whose name is not in dispute."""
    _load_installed()
    return {name: next(iter(by.values())) for name, by in sorted(_nodes.items()) if len(by) == 1}


def find(name: str) -> Node:
    if node := available().get(name):
        return node
    if name in _nodes:
        raise FlowtexError(_clash(name))
    failed = "".join(f"\nIt may be in {failure}" for failure in _failures.values())
    raise FlowtexError(f"there is no node '{name}'. {suggest(name, _nodes)}{failed}")


def load_plugin(path: str | Path) -> None:
    """Import a Python file for the nodes it defines. It may import modules that lie beside it."""
    path = Path(path).resolve()
    if path.suffix != ".py" or not path.is_file():
        raise FlowtexError(f"{path}: no such plugin. A plugin is a Python file that ends in .py")
    _load_installed()
    files = files_imported_by(path)
    module = ModuleType(f"flowtex_plugin_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    for file in files - {path}:
        # Bytecode files go by whole seconds and size, so they can hide a quick edit.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    helpers = {file.relative_to(path.parent).parts[0].removesuffix(".py") for file in files}
    _helpers.update(files)
    _forget(module.__name__, *(n for n in _loaded_from(_helpers) if n.partition(".")[0] in helpers))
    _failures.pop(str(path), None)
    sys.modules[module.__name__] = module
    with _importing_from(path.parent):
        try:
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except Exception as error:
            _failed(str(path), error)
    source = files_digest(files)
    for loaded in _loaded_from(files).values():
        cloudpickle.register_pickle_by_value(loaded)
        for node in _defined_in(loaded):
            node.source_digest = source
    _report_clashes()


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The folder stays on the path afterwards, last, for imports inside functions."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _loaded_from(files: set[Path]) -> dict[str, ModuleType]:
    names = set(map(str, files))
    modules = list(sys.modules.items())
    return {
        n: each for n, each in modules if getattr(each, "__dict__", {}).get("__file__") in names
    }


def _forget(*modules: str) -> None:
    for module in modules:
        sys.modules.pop(module, None)
        for name, by_module in list(_nodes.items()):
            if by_module.pop(module, None) and not by_module:
                del _nodes[name]


def _defined_in(module: ModuleType) -> Iterator[Node]:
    for found in list(vars(module).values()):
        for node in (found, found.fit) if isinstance(found, Node) else ():
            if node and node.function.__module__ == module.__name__:
                yield node


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINT):
        if package := _import(entry.module):
            source = package_digest(entry.module)
            inner = pkgutil.walk_packages(getattr(package, "__path__", []), f"{entry.module}.")
            for module in filter(None, [package, *(_import(found.name) for found in inner)]):
                for node in _defined_in(module):
                    node.installed = getattr(module, node.name, None) is node
                    node.source_digest = source
                    node.standard = bool(entry.dist and entry.dist.name == "flowtex")
    _report_clashes()


def _import(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except Exception as error:
        _failed(name, error)
        return None


def _failed(plugin: str, error: Exception) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>"]
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    cause = f"{place}{type(error).__name__}: {error}"
    _failures[plugin] = f"the plugin {plugin}, which failed to import: {cause}"
    log.warning("skipping %s", _failures[plugin])


def _clash(name: str) -> str:
    files = " and ".join(node.function.__code__.co_filename for node in _nodes[name].values())
    return f"two nodes are named '{name}', in {files}. Rename one to use either."


def _report_clashes() -> None:
    for name, by_module in _nodes.items():
        if len(by_module) > 1:
            log.warning("%s", _clash(name))
