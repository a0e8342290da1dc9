"""Calling a node's function, and checking that its results keep the contract."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from flowtex.contract.arrays import rewrap
from flowtex.contract.ports import Dims
from flowtex.contract.window import Window
from flowtex.errors import FlowtexError
from flowtex.graph.archive import as_stored
from flowtex.graph.graph import Ref
from flowtex.plan.steps import Step

Values = Mapping[Ref, xr.Dataset]
MOST_FRAGMENTS = 4
"""A window's only id is taken for a mask if it covers more separate regions than this."""


def call(
    step: Step, rasters: Mapping[str, xr.DataArray], values: Values, window: Window | None = None
) -> dict[Ref, Any]:
    """Return the function's results by output. Run this inside `step.blamed`."""
    assert step.node
    signature = step.node.signature
    given: dict[str, Any] = {port: values[ref] for port, ref in step.values.items()}
    for name, raster in rasters.items():
        if port := signature.ports.get(name, signature.any_port):
            given[name] = _presented(raster, port.dims)  # type: ignore[arg-type]
    if signature.window:
        given[signature.window] = window
    return _checked(step, step.node.function(**given, **step.params))


def _checked(step: Step, result: Any) -> dict[Ref, Any]:
    assert step.node
    signature = step.node.signature
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(step.outputs):
        raise FlowtexError(
            f"it returned {len(results)} results but declares {len(step.outputs)}. "
            "Several outputs take a NamedTuple as the return type."
        )
    if step.makes_windows:
        for port, each in zip(signature.outputs.values(), results, strict=True):
            if port.dims and port.dims.objects and _is_mask(np.asarray(each)):
                raise FlowtexError(
                    "it returned a mask, but each of its `Objects` needs a number of its own. "
                    "Number them with scipy.ndimage.label, or return `Labels`."
                )
    return {
        ref: _checked_raster(each, port.dims, ("z", "y", "x")[not step.takes_z :])
        if port.dims
        else _checked_value(each, port.table and step.op != "reduce")
        for ref, port, each in zip(step.outputs, signature.outputs.values(), results, strict=True)
    }


def finished(value: Any) -> xr.Dataset:
    """Return a value as it would be read back from a file, so that caching changes nothing."""
    try:
        value = as_stored(_checked_value(value))
    except (ValueError, TypeError, AttributeError) as error:
        raise FlowtexError(f"its value must hold plain arrays and JSON attrs: {error}") from None
    return value


def _presented(raster: xr.DataArray, dims: Dims) -> xr.DataArray:
    """Return a raster read-only, with the dims that its port names last and in their order."""
    named = tuple(dim for dim in dims.names if dim in raster.dims)
    if "z" in raster.dims and "z" not in named:
        named = (*named[:-2], "z", "y", "x")
    if raster.dims[-len(named) :] != named:
        order = [*(dim for dim in raster.dims if dim not in named), *named]
        raster = rewrap(raster, raster.data.transpose(raster.get_axis_num(order)), order)
    # Other steps read the same memory.
    raster.data.flags.writeable = False
    return raster


def _checked_value(value: Any, table: bool = False) -> xr.Dataset:
    if not isinstance(value, xr.Dataset):
        raise FlowtexError(f"it must return an xarray Dataset, not {type(value).__name__}")
    if table and (len(value.sizes) != 1 or any(each.ndim > 1 for each in value.values())):
        raise FlowtexError("it must return a table, in which every variable lies along one dim")
    return value


def _checked_raster(raster: Any, dims: Dims, axes: tuple[str, ...]) -> xr.DataArray:
    if not isinstance(raster, xr.DataArray):
        raise FlowtexError(
            f"it must return an xarray DataArray, not {type(raster).__name__}. "
            "`image.copy(data=...)` wraps an array of the image's shape, and "
            '`flowtex.rewrap(image, data, ("y", "x"))` one with other dims.'
        )
    if not dims.admit(raster.dims) or ("z" in axes and "z" not in raster.dims):
        raise FlowtexError(f"it returned dims ({', '.join(map(str, raster.dims))}), not {dims}")
    if raster.dims[-len(axes) :] != axes:
        raster = raster.transpose(..., *axes)
    coords = raster.coords.variables
    if stray := [name for name in coords if coords[name].ndim != 1 or coords[name].dims[0] in axes]:
        raster = raster.drop_vars(stray)
    kind = raster.dtype.kind
    if kind not in "buif":
        raise FlowtexError(f"it returned {raster.dtype}; a raster is float32, or integer labels")
    if dims.labels is False or (dims.labels is None and kind == "f"):
        return raster if raster.dtype == np.float32 else raster.astype(np.float32)
    if kind == "u" and raster.dtype.itemsize <= 4:
        return raster
    if kind == "f":
        raise FlowtexError(f"it returned {raster.dtype}, but labels are integers")
    if kind != "b" and raster.size and not 0 <= raster.data.min() <= raster.data.max() < 2**32:
        raise FlowtexError("it returned labels outside 0 to 2**32 - 1")
    return raster.astype(np.uint8 if kind == "b" else np.uint32)


def _is_mask(ids: np.ndarray) -> bool:
    """Tell whether an array marks all its objects alike: as True, as 255 or with one other id."""
    from scipy import ndimage

    if ids.dtype.kind not in "iu" or not ids.any():
        return ids.dtype == np.bool_
    if np.count_nonzero(ids) > np.count_nonzero(ids == (largest := ids.max())):
        return False
    regions = ndimage.label(ids, np.ones((3,) * ids.ndim))[1]
    return regions > (1 if largest == 255 else MOST_FRAGMENTS)
