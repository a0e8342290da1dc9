"""Sort objects into classes by conditions on the columns of their table."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ValidationInfo, WithJsonSchema

from flowtex import FlowtexError, NamedClasses, Ruler, suggest
from flowtex_nodes.colour import formulas
from flowtex_nodes.objects.runs import Columns

ELSE = "else"
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_MOST_CLASSES = 100
_QUANTITY = re.compile(
    r"(?<![\w.])(\d*\.?\d+(?:e[-+]?\d+)?)\s*([nu\N{GREEK SMALL LETTER MU}mck]?m)(?:\^?([23]))?\b"
)
"""This matches a number, its unit and any power, as in `5um` or `50 um2`."""
_SIZES = {
    1: ("length", "diameter|perimeter|_axis|feret_|_distance|^[xyz]$"),
    2: ("area", "area|surface"),
    3: ("volume", "volume"),
}
"""This gives each power of a unit its kind of size, and a pattern for the columns of that kind."""


def _conditions_by_class(rule: Any, info: ValidationInfo) -> dict[str, str]:
    """Return a condition for each class, one of which is `ELSE`.

    The engine validates the rule again for each image, with that image's `Context`.
    """
    if not rule:
        return {}
    if isinstance(rule, str):
        rule = {"negative": ELSE, "positive": rule}
    if not isinstance(rule, Mapping) or len(rule) > _MOST_CLASSES:
        raise ValueError(
            'should be a condition, such as "area > 50", or a mapping from at most '
            f'{_MOST_CLASSES} names to conditions, such as "{{large: area > 50, small: else}}"'
        )
    conditions = {str(name): str(text).strip() for name, text in rule.items()}
    for text in set(conditions.values()) - {ELSE}:
        bare = _without_units(text, info.context.ruler if info.context else Ruler())
        try:
            _is_met(formulas.parsed(bare), lambda name: np.zeros(0))
        except ValueError:
            raise ValueError(
                f"holds '{text}', which is not a condition. Compare columns and numbers by <, "
                "> or ==, and join those by `and` or `or`, as in: area > 50 and solidity < 0.9"
            ) from None
    if ELSE not in conditions.values() and "other" in conditions:
        raise ValueError(f"needs a class for the objects that meet no condition, as `rest: {ELSE}`")
    return conditions if ELSE in conditions.values() else conditions | {"other": ELSE}


def _without_units(condition: str, ruler: Ruler) -> str:
    """Convert each size that has a unit, such as `50um2`, to a number in the table's unit."""

    def converted(quantity: re.Match[str]) -> str:
        number, unit, power = float(quantity[1]), quantity[2], int(quantity[3] or 1)
        kind, columns = _SIZES[power]
        if not any(re.search(columns, word) for word in words_in([condition])):
            raise ValueError(f"holds '{condition}', which compares {quantity[0]} with no {kind}")
        return f"{number * ruler.length_of(unit) ** power:.12g}"

    return _QUANTITY.sub(converted, unicodedata.normalize("NFKC", condition))


Rule = Annotated[
    NamedClasses,
    BeforeValidator(_conditions_by_class),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "null"}]}),
]


def words_in(conditions: Iterable[str]) -> set[str]:
    """Return the names that some conditions use."""
    return {word.lower() for text in conditions for word in re.findall(r"\w+", text)}


def classes_by(rule: Mapping[str, str], columns: Columns, ruler: Ruler) -> np.ndarray:
    """Return each object's class, from 1: the first whose condition it meets.

    An object gets 0 if it comes to a condition on a column in which it has no value.
    """
    numbers = (name for name, each in columns.items() if each.dtype.kind in "buif")
    known = {re.sub(r"\W+", "_", name).lower(): name for name in numbers if name[0] != "_"}
    del known["class"]
    undecided, unknown = np.ones(len(columns["id"]), bool), np.zeros(len(columns["id"]), bool)

    def column(name: str) -> np.ndarray:
        if name.lower() not in known:
            raise FlowtexError(
                f"the rule uses '{name}', which is not a column of numbers. {_hint(name, known)}"
            )
        values = columns[known[name.lower()]].astype(float)
        unknown[undecided & np.isnan(values)] = True
        return values

    classes = np.full(len(undecided), list(rule.values()).index(ELSE) + 1, np.uint32)
    for label, text in enumerate(rule.values(), 1):
        if text != ELSE:
            met = undecided & _is_met(formulas.parsed(_without_units(text, ruler)), column)
            classes[met], undecided[met] = label, False
    classes[unknown] = 0
    return classes


def _hint(name: str, known: Mapping[str, str]) -> str:
    """Say how to get a column that a setting or an input would add."""
    name, has_bands = name.lower(), any(each.startswith("mean_") for each in known)
    if name.startswith(("cell_", "ring_")) and "cell_pixels" not in known:
        return "Grow the objects into cells, with such as --set grow=5."
    if re.search("(mean|median|std|min|max|sum)_", name) and not has_bands:
        return "Give the image to measure, with --input image=FILE."
    if name.endswith(("_dab", "_eosin", "_hematoxylin")) and "mean_red" in known:
        return "Separate the stains, with --set stains=H-DAB or --set stains=H-E."
    return suggest(name, known)


def _is_met(part: ast.expr, column: formulas.Lookup) -> np.ndarray:
    match part:
        case ast.BoolOp(operator, parts):
            joining = np.logical_and if isinstance(operator, ast.And) else np.logical_or
            return reduce(joining, (_is_met(each, column) for each in parts))
        case ast.UnaryOp(ast.Not(), operand):
            return np.logical_not(_is_met(operand, column))
        case ast.Compare(left, signs, rights) if all(type(s) in _COMPARISONS for s in signs):
            values = (formulas.value_of(each, column, np.float64) for each in (left, *rights))
            pairs = zip(signs, pairwise(values), strict=True)
            return reduce(np.logical_and, (_COMPARISONS[type(s)](*pair) for s, pair in pairs))
        case ast.Name("on_edge"):
            return column("on_edge") > 0
    raise ValueError(f"'{ast.unparse(part)}' is not a comparison")
