"""Do arithmetic on each pixel by itself.

An undefined result becomes a number, since filters would spread NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from flowtex import Dim, FlowtexError, Planes, node, rewrap

TINY = 1e-12
"""`log` clips its argument to at least this, so that its result is finite."""


def _finite(function: np.ufunc, *operands: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = function(*operands)
    result[~np.isfinite(result)] = 0
    return result


quotient = partial(_finite, np.divide)

OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": quotient,
    "power": partial(_finite, np.power),
    "min": np.minimum,
    "max": np.maximum,
}

FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "abs": lambda x: np.abs(x, out=x),
    "rectify": lambda x: np.maximum(x, 0, out=x),
    "square": lambda x: np.square(x, out=x),
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0, out=x), out=x),
    "log": lambda x: np.log(np.maximum(x, TINY, out=x), out=x),
    "exp": lambda x: np.exp(np.minimum(x, 80, out=x), out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "sigmoid": lambda x: np.add(np.tanh(x / 2, out=x) / 2, 0.5, out=x),
}
"""The functions of `pointwise`, each of which overwrites its argument."""


@node
def arithmetic(
    a: Planes,
    b: Planes | None = None,
    *,
    op: Literal["add", "subtract", "multiply", "divide", "power", "min", "max"] = "add",
    value: float | None = None,
) -> Planes:
    """Combine `a` with a second input `b`, or with a constant `value`.

    Dims pair up by name and planes by position. An input that lacks a dim, or has only one plane
    along it, is repeated. A division by 0, or a power with no finite real value, gives 0.

    op
        The operation, with `a` on its left.
    value
        The constant on the right, when `b` is not wired.
    """
    if (b is None) == (value is None):
        raise FlowtexError("it needs either a second input `b` or a constant `value`, not both")
    if b is None:
        return rewrap(a, OPERATIONS[op](a.data, np.float32(value)))
    for dim in set(a.dims) & set(b.dims):
        sizes = a.sizes[dim], b.sizes[dim]
        if sizes[0] != sizes[1] and 1 not in sizes:
            raise FlowtexError(f"`a` has {sizes[0]} planes along '{dim}', and `b` has {sizes[1]}")
    dims = (*dict.fromkeys((*a.dims[:-2], *b.dims[:-2])), "y", "x")
    data = OPERATIONS[op](*(each.variable.set_dims(dims).data for each in (a, b)))
    sizes_of = dict(zip(dims, data.shape, strict=True))
    coords = {
        name: coord.variable
        for each in (b, a)
        for name, coord in each.coords.items()
        if all(sizes_of[dim] == size for dim, size in coord.sizes.items())
    }
    return xr.DataArray(data, coords, dims)


@node(scratch=0.1)
def pointwise(
    image: Planes,
    *,
    function: Literal[
        "linear", "abs", "rectify", "square", "sqrt", "log", "exp", "tanh", "sigmoid"
    ] = "linear",
    gain: float = 1.0,
    offset: float = 0.0,
) -> Planes:
    """Replace each value x by function(gain * x + offset).

    function
        `rectify` is max(x, 0) and `sigmoid` is 1 / (1 + exp(-x)). To stay finite, `sqrt` takes at
        least 0, `log` at least 1e-12, and `exp` at most 80.
    gain
        A factor, applied first.
    offset
        Added next. With `log`, it keeps the noise in flat regions from being blown up.
    """
    data = np.empty(image.shape, np.float32)
    for index in np.ndindex(data.shape[:-2]):  # A plane at a time stays in the cache.
        plane = np.multiply(image.data[index], gain, out=data[index])
        if offset:
            plane += offset
        FUNCTIONS[function](plane)
    return rewrap(image, data)


@node
def collapse(
    image: Planes,
    *,
    dim: Dim = "channel",
    how: Literal["sum", "mean", "max", "min", "std", "norm"] = "mean",
) -> Planes:
    """Reduce a dim to one value at each pixel, and drop it.

    dim
        Such as `channel`, `orientation` or `scale`.
    how
        `std` is the standard deviation and `norm` the root of the sum of squares.
    """
    if dim not in image.dims[:-2]:
        raise FlowtexError(f"'{dim}' is not among the dims to collapse: {image.dims[:-2]}")
    reduction = np.linalg.norm if how == "norm" else getattr(np, how)
    data = reduction(image.data, axis=image.get_axis_num(dim))
    return rewrap(image, data, [each for each in image.dims if each != dim])
