"""How a U-Net is described, and how a trained one is applied to a window."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..filters.grids import add_upsampled, strided
from ..filters.passes import convolved

Weights = dict[str, np.ndarray]
"""Each layer's kernels, `(unit, input, y, x)`, under its name, and its `NAME biases`."""


def as_value(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Put named arrays of any shapes, such as weights, into a value that a model can keep."""
    dims = {name: [f"{name} {axis}" for axis in range(each.ndim)] for name, each in arrays.items()}
    return xr.Dataset({name: (dims[name], each) for name, each in arrays.items()})


def as_arrays(value: xr.Dataset) -> dict[str, np.ndarray]:
    """Undo `as_value`."""
    return {str(name): value.variables[name].data for name in value}


class Layer(NamedTuple):
    """A convolution whose stride is 1 if its side is odd, and 2 if its side is even."""

    inputs: int
    units: int
    side: int = 3
    rectified: bool = True
    """Whether its sums are batch-normalised and rectified. Otherwise it is linear."""

    @property
    def stride(self) -> int:
        return 1 if self.side % 2 else 2


class UNet(NamedTuple):
    layers: Mapping[str, Layer]
    wiring: Callable[..., Any]
    """A function of the inputs' maps, `layer` and `join`, which returns the last maps.

    `layer(name, maps)` applies a layer. `join(fine, coarse)` adds each cell of `coarse` to the four
    of `fine` that it covers. Training and `applied` each give their own two functions.
    """


class _Maps(NamedTuple):
    data: np.ndarray
    margin: int
    """How many cells they reach beyond the wanted ones, on each side."""

    def within(self, margin: int) -> np.ndarray:
        surplus, (_, height, width) = self.margin - margin, self.data.shape
        if not 0 <= margin <= self.margin:
            raise ValueError("the inputs' margins are too narrow for this network")
        return self.data[:, surplus : height - surplus, surplus : width - surplus]


def applied(
    network: UNet, weights: Weights, inputs: Sequence[np.ndarray], margins: Sequence[int]
) -> np.ndarray:
    """Return the last maps for `(plane, y, x)` inputs, less each input's margin of cells.

    What lies within the margins must be whole cells of the coarsest layer. Nothing is padded, so a
    result does not depend on the window that it was computed in.
    """

    def layer(name: str, maps: _Maps) -> _Maps:
        shape, kernels = network.layers[name], weights[name]
        if shape.stride == 2:
            overhang = shape.side // 2 - 1
            margin = (maps.margin - overhang) // 2
            data, kernels = strided(maps.within(2 * margin + overhang), kernels)
        else:
            data, margin = maps.data, maps.margin - shape.side // 2
        least = 0 if shape.rectified else -np.inf
        return _Maps(convolved(data, kernels, weights[f"{name} biases"], least), margin)

    def join(fine: _Maps, coarse: _Maps) -> _Maps:
        margin = min(coarse.margin, fine.margin // 2)
        return _Maps(add_upsampled(fine.data, coarse.within(margin)), 2 * margin)

    return network.wiring(*map(_Maps, inputs, margins), layer, join).within(0)
