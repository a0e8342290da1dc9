"""Import a plugin file and the helper modules beside it, anew each time so that edits count."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

import cloudpickle

from flowtex.contract import registry
from flowtex.contract.fingerprint import digest, files_digest, files_imported_by, in_library
from flowtex.errors import FlowtexError

_files: dict[Path, set[Path]] = {}
"""The source files of each plugin, as they were found when it was last imported."""


def load_plugin(path: str | Path) -> None:
    """Import a Python file, so that graphs can use the nodes that it defines.

    Parameters
    ----------
    path
        The file. It may import modules that lie beside it.
    """
    path = Path(path).resolve()
    if path.suffix != ".py" or not path.is_file():
        raise FlowtexError(f"{path}: no such plugin. A plugin is a Python file that ends in .py")
    registry.available()
    module = ModuleType(f"flowtex_plugin_{digest(str(path))[:12]}")
    module.__file__ = str(path)
    named = files_imported_by(path)
    _unload(path, named | _files.get(path, set()))
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    with _importing_from(path.parent), registry.skipping_if_broken(str(path)):
        try:
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            registry.forget(module)  # The nodes above the failure may rely on what is below it.
            raise
    # Parsing the source finds imports inside functions, and `sys.modules` shows dynamic ones.
    seen = {f for n, f in _sources().items() if n not in before and path.parent in f.parents}
    files = _files[path] = named | seen
    source = files_digest(files)
    own = [name for name, file in _sources().items() if file in files]
    for loaded in map(sys.modules.__getitem__, own):
        cloudpickle.register_pickle_by_value(loaded)
        for node in registry.defined_in(loaded):
            node.source_digest = source
    registry.report_clashes(own)


def _unload(plugin: Path, files: set[Path]) -> None:
    """Unload a plugin's modules, and any helper modules of other plugins with the same names."""
    names = {file.relative_to(plugin.parent).parts[0].removesuffix(".py") for file in files}
    others = set().union(*_files.values())
    for name, file in _sources().items():
        if name != "__main__" and (
            file in files or (file in others and name.split(".")[0] in names)
        ):
            registry.forget(sys.modules.pop(name))
            # Otherwise `from package import module` would still find the old one.
            package, _, inner = name.rpartition(".")
            with suppress(KeyError, AttributeError):
                delattr(sys.modules[package], inner)
    for file in files:
        # Python validates bytecode by size and by whole seconds, so it can miss a quick edit.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()


def _sources() -> dict[str, Path]:
    """Return the file of each imported module that is not a library's."""
    modules = {n: each for n, each in list(sys.modules.items()) if isinstance(each, ModuleType)}
    files = {n: vars(each).get("__file__") for n, each in modules.items() if not in_library(each)}
    return {name: Path(file).resolve() for name, file in files.items() if str(file).endswith(".py")}  # type: ignore[arg-type]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Put a plugin's folder on the import path while the plugin is imported.

    The folder stays at the end of the path afterwards, for imports inside its functions.
    """
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
