"""Parse YAML or Python data into mappings that know each key's line, for error messages."""

import datetime
import inspect
import itertools
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from flowtex.errors import FlowtexError, suggest

MAX_BYTES = 256_000
MAX_DEPTH = 32
MAX_ITEMS = 50_000


class Located(dict[str, Any]):
    """This mapping can say where each of its keys was written."""

    def __init__(self, items: Any = (), where: str = "", lines: dict[str, str] | None = None):
        super().__init__(items)
        self.where = where
        self._lines = lines or {}

    def at(self, key: str) -> str:
        return self._lines.get(key, self.where)

    def mapping(self, key: str) -> "Located":
        """Return the mapping under `key`, which is empty if the key is absent."""
        value = self.get(key)
        if not isinstance(value, dict | None):
            raise FlowtexError(f"{self.at(key)}: '{key}' must be a mapping, not {value!r}")
        return value if isinstance(value, Located) else Located(value or {}, self.at(key))

    def allow(self, *keys: str, otherwise: str = "") -> None:
        for key in self:
            if key not in keys:
                raise FlowtexError(
                    f"{self.at(key)}: unknown key '{key}'. {suggest(key, keys, otherwise)}"
                )


def parse(text: bytes | str, name: str) -> Any:
    """Parse YAML 1.2, and make every mapping a `Located`. `name` starts each message."""
    if len(text) > MAX_BYTES:
        raise FlowtexError(f"{name}: a graph file may hold at most {MAX_BYTES:,} bytes")
    try:
        _check_size(text, name)
        return _plain(YAML().load(text), name)
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise FlowtexError(
            f"{name}:{error.problem_mark.line + 1}: duplicate key '{key}'. Rename or remove one."
        ) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if isinstance(text, bytes) and (found := text.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            hint += f" Retype the no-break space on line {len(text[: found + 1].splitlines())}."
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise FlowtexError(f"{name}:{mark.line + 1}: not valid YAML: {cause}.{hint}") from None
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise FlowtexError(f"{name}: not YAML text in UTF-8: {cause}") from None


def with_locations(data: Any, name: str) -> Any:
    """Copy Python data, and make every mapping a `Located`. Its places are like `name['nodes']`."""
    counter = itertools.count(1)

    def copied(item: Any, where: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise FlowtexError(f"{name}: nested more than {MAX_DEPTH} levels deep")
        if next(counter) > MAX_ITEMS or getattr(item, "nbytes", 0) > 8 * MAX_ITEMS:
            raise FlowtexError(f"{name}: more than {MAX_ITEMS:,} items")
        item = _as_builtin(item, where)
        if isinstance(item, Mapping):
            own = item.where if isinstance(item, Located) else where
            lines = {
                str(key): item.at(key) if isinstance(item, Located) else f"{where}[{key!r}]"
                for key in item
            }
            items = {str(k): copied(value, lines[str(k)], depth + 1) for k, value in item.items()}
            return Located(items, own, lines)
        if isinstance(item, list | tuple | range):
            return [copied(value, where, depth + 1) for value in item]
        if isinstance(item, str | int | float | None):
            return item
        hint = f". For an estimator, write {item.__name__}()" if isinstance(item, type) else ""
        raise FlowtexError(
            f"{where}: a graph holds only numbers, text, lists and mappings, not {item!r:.60}{hint}"
        )

    return copied(data, name, 0)


def _as_builtin(item: Any, where: str) -> Any:
    """Convert a path, a NumPy array or number, or a scikit-learn estimator. Leave others alone."""
    kind = type(item)
    if isinstance(item, PurePath):
        return item.as_posix()
    if kind.__module__.startswith("sklearn.") and hasattr(kind, "get_params"):
        if any(name.endswith("_") for name in vars(item)):  # That is how scikit-learn tells.
            raise FlowtexError(
                f"{where}: this {kind.__name__} is already fitted, but flowtex takes only its "
                "settings and fits it to your labels. If you mean that, give sklearn.base.clone "
                "of it. To apply it as it is, call it in a node of your own."
            )
        usual = {name: repr(e.default) for name, e in inspect.signature(kind).parameters.items()}
        settings = item.get_params(deep=False).items()
        return {kind.__name__: {name: each for name, each in settings if repr(each) != usual[name]}}
    return item.tolist() if hasattr(kind, "tolist") else item


def _check_size(text: bytes | str, name: str) -> None:
    """Refuse a document that is too large or too deep once its aliases are expanded."""
    count, deepest = 0, 0
    anchors: dict[str, tuple[int, int]] = {}  # Items and depth.
    opened: list[tuple[str | None, int, int]] = []
    for event in YAML().parse(text):
        where = f"{name}:{event.start_mark.line + 1}"
        if getattr(event, "ctag", None) is not None:
            raise FlowtexError(f"{where}: a graph is plain data and takes no tag like {event.tag}")
        if isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                raise FlowtexError(f"{where}: the alias *{event.anchor} has no finished anchor")
            items, depth = anchors[event.anchor]
            count, deepest = count + items, max(deepest, len(opened) + depth)
        elif isinstance(event, events.ScalarEvent):
            count += 1
            anchors[event.anchor] = (1, 0)
        elif isinstance(event, events.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            opened.append((event.anchor, count, deepest))
            count, deepest = count + 1, len(opened)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, count_before, deepest_before = opened.pop()
            anchors[anchor or ""] = (count - count_before, deepest - len(opened))
            deepest = max(deepest, deepest_before)
        if deepest > MAX_DEPTH:
            raise FlowtexError(f"{where}: nested more than {MAX_DEPTH} levels deep")
        if count > MAX_ITEMS:
            raise FlowtexError(f"{where}: more than {MAX_ITEMS:,} items, counting aliases")


def _plain(item: Any, name: str) -> Any:
    if isinstance(item, dict):
        lines = {str(k): f"{name}:{at[0] + 1}" for k, at in (item.lc.data or {}).items()}  # type: ignore[attr-defined]
        where = f"{name}:{item.lc.line + 1}"  # type: ignore[attr-defined]
        return Located({str(key): _plain(value, name) for key, value in item.items()}, where, lines)
    if isinstance(item, list):
        return [_plain(value, name) for value in item]
    if isinstance(item, bool | ScalarBoolean):
        return bool(item)
    if isinstance(item, str | datetime.date):
        return str(item)
    return next((kind(item) for kind in (int, float) if isinstance(item, kind)), item)
