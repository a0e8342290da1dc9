"""Hash a node's code alike in every process, so that the cache notices an edit."""

import ast
import hashlib
import importlib
import json
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
"""Libraries may also lie outside the environment: the user's own, the system's or a cluster's."""


def digest(*parts: Any) -> str:
    """Return a hash of JSON data as 32 hex digits. Any other object is hashed by its `repr`."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


def files_digest(files: Iterable[Path]) -> str:
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)])


def package_digest(module: str) -> str:
    """Digest every source file and `.npz` file in the top-level package around a module."""
    top = importlib.import_module(module.partition(".")[0])
    if folders := getattr(top, "__path__", None):
        files = (file for folder in folders for file in Path(folder).rglob("*"))
        return files_digest(file for file in files if file.suffix in (".py", ".npz"))
    return files_digest(files_imported_by(Path(top.__file__ or "")))


def files_imported_by(script: Path) -> set[Path]:
    """Return the file and those beside it that it imports, however indirectly."""
    found, waiting = set(), {script}
    while waiting:
        found.add(file := waiting.pop())
        for name in _imports(file):
            top, module = (
                script.parent / name.split(".")[0],
                script.parent.joinpath(*name.split(".")),
            )
            if (top / "__init__.py").is_file():
                waiting |= set(top.rglob("*.py")) - found
            elif name and module.with_suffix(".py").is_file():
                waiting |= {module.with_suffix(".py")} - found
    return found


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Importing the file will report it.
        for part in ast.walk(ast.parse(file.read_bytes())):
            match part:
                case ast.Import(names=names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module=str(module), names=names):
                    yield from (module, *(f"{module}.{alias.name}" for alias in names))
                case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                    if ast.unparse(function).endswith(("import_module", "__import__")):
                        yield name


def code_digest(thing: Any) -> str:
    """Hash code that has no file, as in a notebook, together with all that it refers to."""
    return digest(_as_data(thing, set()))


def _as_data(thing: Any, seen: set[int]) -> Any:
    if isinstance(thing, str | int | float | None):
        return thing
    if isinstance(thing, tuple | list):
        return [_as_data(item, seen) for item in thing]
    if isinstance(thing, set | frozenset):
        return sorted(digest(_as_data(item, seen)) for item in thing)
    if isinstance(thing, dict | MappingProxyType):
        return _as_data(list(thing.items()), seen)
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, _as_data(thing.co_consts, seen)]
    if isinstance(thing, partial):
        return _as_data((thing.func, thing.args, thing.keywords), seen)
    if isinstance(thing, ModuleType):
        top = sys.modules.get(thing.__name__.partition(".")[0], thing)
        if id(top) in seen or in_library(thing):
            return thing.__name__
        seen.add(id(top))
        return thing.__name__, package_digest(thing.__name__)
    if isinstance(thing, FunctionType | type):
        return _definition(thing, seen)
    if wrapped := getattr(thing, "__wrapped__", None):  # A numba kernel, or another node.
        return _as_data(wrapped, seen)
    try:
        return [_definition(type(thing), seen), hashlib.sha256(pickle.dumps(thing)).hexdigest()]
    except (pickle.PicklingError, TypeError, AttributeError):
        return [_definition(type(thing), seen), repr(thing)]


def _definition(thing: FunctionType | type, seen: set[int]) -> Any:
    module = sys.modules.get(thing.__module__)
    if id(thing) in seen:
        return thing.__qualname__
    if module and in_library(module):
        return thing.__module__, thing.__qualname__
    seen.add(id(thing))
    if isinstance(thing, type):
        members = {k: getattr(v, "__func__", getattr(v, "fget", v)) for k, v in vars(thing).items()}
        own = {k: v for k, v in members.items() if callable(v) or not k.startswith("_")}
        return _as_data((thing.__bases__, own), seen)
    names = list(_names(thing.__code__))
    referred = {name: thing.__globals__[name] for name in names if name in thing.__globals__}
    # A setting such as `config.GAIN` may have been changed since its module was imported.
    modules = [each for each in referred.values() if isinstance(each, ModuleType)]
    settings = [
        [vars(each).get(name) for name in names] for each in modules if not in_library(each)
    ]
    enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
    defaults = (thing.__defaults__, thing.__kwdefaults__, vars(thing))
    return _as_data((thing.__code__, defaults, referred, settings, enclosed), seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def in_library(module: ModuleType) -> bool:
    if module.__name__.partition(".")[0] in (*sys.stdlib_module_names, "flowtex"):
        return True
    file = str(vars(module).get("__file__"))
    return file.startswith(_LIBRARIES) or not _LIBRARY_FOLDERS.isdisjoint(Path(file).parts)
