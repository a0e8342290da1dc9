"""Finding the image in a zarr store: OME-Zarr, xarray's layout, or a plain array."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.arrays import with_coordinates
from flowtex.io.sources.axes import find_axes
from flowtex.io.sources.location import Location
from flowtex.io.sources.ome_zarr import ome_attributes, open_multiscale
from flowtex.io.sources.pyramid import choose_level
from flowtex.io.sources.raster import Raster
from flowtex.io.sources.record import with_record
from flowtex.io.sources.zarr_chunks import inert, zarr_raster


def open_zarr(location: Location, options: ReadOptions) -> Raster:
    name, node = location.name, _node(location.address)
    if node is None and location.path:
        raise FlowtexError(
            f"{name}: this is a folder, not a zarr store. To run on the images in it, list them, "
            f"such as {name.rstrip('/')}/*.tif."
        )
    if node is None:
        raise FlowtexError(f"{name}: there is no zarr store there.")
    if isinstance(node, zarr.Array):
        # An array that names its axes has its coordinates beside it.
        parent = _node(location.address.rstrip("/").rpartition("/")[0]) if _dims(node) else None
        return _open_array(name, node, parent if isinstance(parent, zarr.Group) else None, options)
    group: Any = node["0"] if "bioformats2raw.layout" in ome_attributes(node) else node
    if "multiscales" in ome_attributes(group):
        return open_multiscale(name, group, options)
    return _open_array(name, _only_image(name, group), group, options)


def _open_array(name: str, array: zarr.Array, group: Any, options: ReadOptions) -> Raster:
    roles = dims = _dims(array)
    record = None if group is None else group.attrs.get("flowtex")
    if record and dims:  # The planes of a result are channels, as they are in its TIFF.
        roles = [dim if dim in ("y", "x", *options.plane) else "c" for dim in dims]
    axes = find_axes(name, array.shape, roles, options)
    raster = zarr_raster(name, array, axes)
    if dims:
        attrs = dict(array.attrs) | _fill_value(array)
        wanted = () if group is None else (*dims, attrs.get("grid_mapping", "spatial_ref"))
        coords = {key: inert(name, group[key]) for key in wanted if key and key in group}
        raster = with_coordinates(raster, axes, dims, coords, attrs)
    raster = with_record(raster, record)
    choose_level(name, [raster.placement], options)
    return raster


def _node(address: str) -> zarr.Array | zarr.Group | None:
    try:
        return zarr.open(address, mode="r")
    except (zarr.errors.NodeNotFoundError, FileNotFoundError):
        return None


def _dims(array: Any) -> Sequence[str] | None:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def _fill_value(array: zarr.Array) -> dict[str, Any]:
    """xarray keeps nodata as the fill value in zarr 2, and in zarr 3 spells a float in base64."""
    if array.metadata.zarr_format == 2:
        return {} if array.fill_value is None else {"_FillValue": array.fill_value}
    if isinstance(text := array.attrs.get("_FillValue"), str):
        return {"_FillValue": np.frombuffer(base64.b64decode(text), "<f8")[0]}
    return {}


def _only_image(name: str, group: zarr.Group) -> zarr.Array:
    images = {key: array for key, array in group.arrays() if array.ndim > 1}
    if len(images) == 1:
        return images.popitem()[1]
    if not (members := sorted(images) or sorted(group.group_keys())):
        raise FlowtexError(f"{name}: this zarr store holds no image.")
    raise FlowtexError(
        f"{name}: this zarr store holds {', '.join(members)}. "
        f"Name one, such as {name.rstrip('/')}/{members[0]}."
    )
