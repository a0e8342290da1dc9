"""Evaluate arithmetic that a user wrote as text. It is parsed, and never run as code."""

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
"""This function gives the values that a name in a formula stands for."""


def calculate(formula: str, lookup: Lookup) -> np.ndarray:
    """Return a formula's values, which are 0 where it is undefined.

    Raise a ValueError if it is anything but arithmetic.
    """
    values = value_of(parsed(formula), lookup, np.float32)
    return np.where(np.isfinite(values), values, np.float32(0))


def parsed(formula: str) -> ast.expr:
    """Return a formula as a tree. Raise a ValueError if it is too long, or is no expression."""
    if len(formula) > LONGEST:
        raise ValueError(f"should have no formula of over {LONGEST} characters")
    try:
        return ast.parse(" ".join(formula.replace("^", "**").split()), mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError(f"holds '{formula}', whose brackets or signs are amiss") from None


@np.errstate(all="ignore")
def value_of(part: ast.expr, lookup: Lookup, dtype: type) -> np.ndarray:
    """Return the values of a tree of arithmetic, whose numbers are taken in `dtype`."""
    match part:
        case ast.Name(name):
            return lookup(name)
        case ast.Constant(int(number) | float(number)):
            return np.array(float(number), dtype)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return value_of(operand, lookup, dtype) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            operands = (value_of(each, lookup, dtype) for each in (left, right))
            return _OPERATORS[type(operator)](*operands)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            if len(arguments) == _FUNCTIONS[name].nin:
                return _FUNCTIONS[name](*(value_of(each, lookup, dtype) for each in arguments))
    raise ValueError(
        f"holds '{ast.unparse(part)}', and a formula takes only names of bands, numbers, "
        "+ - * / ^, abs(a), sqrt(a), log(a), exp(a), min(a, b) and max(a, b)"
    )
