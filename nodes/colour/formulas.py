"""Arithmetic that a user wrote as text. It is parsed into a tree, and never run as code."""

import ast
from collections.abc import Callable

import numpy as np

LONGEST = 300
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "min": np.minimum,
    "max": np.maximum,
}

Lookup = Callable[[str], np.ndarray]
"""Gives the values that a name in a formula stands for."""


def calculate(formula: str, lookup: Lookup) -> np.ndarray:
    """Return a formula's values, which are 0 where it is undefined.

    Raise a ValueError if it is anything but arithmetic.
    """
    if len(formula) > LONGEST:
        raise ValueError(f"should have no formula of over {LONGEST} characters")
    try:
        tree = ast.parse(" ".join(formula.replace("^", "**").split()), mode="eval")
    except (SyntaxError, MemoryError):
        raise ValueError(f"holds '{formula}', whose brackets or signs are amiss") from None
    with np.errstate(all="ignore"):
        values = _value(tree.body, lookup)
    return np.where(np.isfinite(values), values, np.float32(0))


def _value(part: ast.expr, lookup: Lookup) -> np.ndarray:
    match part:
        case ast.Name(name):
            return lookup(name)
        case ast.Constant(int(number) | float(number)):
            return np.array(float(number), np.float32)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _value(operand, lookup) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left, lookup), _value(right, lookup))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            if len(arguments) == _FUNCTIONS[name].nin:
                return _FUNCTIONS[name](*(_value(each, lookup) for each in arguments))
    raise ValueError(
        f"holds '{ast.unparse(part)}', and a formula takes only names of bands, numbers, "
        "+ - * / ^, abs(a), sqrt(a), log(a), exp(a), min(a, b) and max(a, b)"
    )
