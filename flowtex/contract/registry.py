"""Finding nodes by name: in installed packages, plugin files and the running program."""

import importlib
import importlib.util
import logging
import pkgutil
import sys
import traceback
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

import cloudpickle

from flowtex.contract.node import Node
from flowtex.errors import FlowtexError, suggest

ENTRY_POINT = "flowtex.nodes"
log = logging.getLogger("flowtex")

_nodes: dict[str, dict[str, Node]] = {}
"""Name, then defining module. A module that defines a name again, as notebooks do, replaces it."""
_failures: dict[str, str] = {}
_plugin_modules: dict[Path, list[str]] = {}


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
    _forget(*_plugin_modules.pop(path, ()))
    name = f"flowtex_plugin_{len(sys.modules)}_{path.stem}"
    module = ModuleType(name)
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[name] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Bytecode files go by whole seconds and size, so they can hide a quick edit.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    _failures.pop(str(path), None)
    try:
        importlib.invalidate_caches()
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except Exception as error:
        _failed(str(path), error)
    finally:
        sys.dont_write_bytecode = writes_bytecode
    _plugin_modules[path] = [n for n in set(sys.modules) - before if _beside(n, path)]
    for own in _plugin_modules[path]:
        cloudpickle.register_pickle_by_value(sys.modules[own])
    _report_clashes()


def _beside(name: str, plugin: Path) -> bool:
    """Whether a module is the plugin, or was imported from its folder."""
    file = getattr(sys.modules[name], "__file__", None)
    top = plugin.parent / name.partition(".")[0]
    return file is not None and (
        Path(file) in (plugin, top.with_suffix(".py")) or Path(file).is_relative_to(top)
    )


def _forget(*modules: str) -> None:
    for module in modules:
        sys.modules.pop(module, None)
        for name, by_module in list(_nodes.items()):
            if by_module.pop(module, None) and not by_module:
                del _nodes[name]


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINT):
        if package := _import(entry.module):
            inner = pkgutil.walk_packages(getattr(package, "__path__", []), f"{entry.module}.")
            for module in [package, *(_import(found.name) for found in inner)]:
                for name, found in vars(module).items() if module else ():
                    if isinstance(found, Node) and name == found.name:
                        found.installed = found.function.__module__.startswith(entry.module)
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
