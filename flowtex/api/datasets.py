"""Results as xarray objects."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from flowtex.io.image import ImageInfo
from flowtex.io.result import ResultInfo


def as_array(info: ResultInfo, data: Any, coords: Mapping[str, Any] | None = None) -> xr.DataArray:
    """Wrap a result's NumPy or Dask array as users get it. `coords` replace its own."""
    shown, dims = info.outward(), (*(axis.name for axis in info.stack), *info.dims)
    name = f"{info.name}_values" if info.name in (*info.dims, *info.coords) else info.name
    coords = {**shown.coordinates(), **(coords or {})}
    return xr.DataArray(info.outward_values(data), coords, dims, name, shown.attributes())


def as_dataset(arrays: list[xr.DataArray], image: ImageInfo) -> xr.Dataset:
    """Gather the outputs into one Dataset.

    A dim can have only one meaning there. If a later output's dim differs from an earlier one of
    the same name, it gets the output's name as a prefix.
    """
    seen: dict[str, xr.DataArray] = {}
    named = {array.name: array for array in arrays}
    for name, array in named.items():
        for dim in map(str, array.dims):
            if not seen.setdefault(dim, array[dim]).equals(array[dim]):
                along = {dim, *(str(each) for each in array[dim].coords)}
                named[name] = named[name].rename({each: f"{name}_{each}" for each in along})
    crs = image.placement.crs
    return xr.Dataset(named, attrs={"crs": crs} if crs else {})
