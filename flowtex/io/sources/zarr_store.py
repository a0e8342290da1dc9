"""Find the image in a zarr store, which may be OME-Zarr, xarray's layout or a plain array."""

import base64
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr

from flowtex.io.image import ReadOptions
from flowtex.io.shared import once
from flowtex.io.sources.arrays import LONGEST_COORDINATE, images_among, xarray_header
from flowtex.io.sources.axes import shared_by
from flowtex.io.sources.location import MOST_NAMED, Location
from flowtex.io.sources.ome_zarr import ome_attributes, open_multiscale
from flowtex.io.sources.raster import PREVIEWS, Raster
from flowtex.io.sources.record import with_record
from flowtex.io.sources.zarr_chunks import refuse_pickle, zarr_raster


def open_zarr(location: Location, options: ReadOptions) -> Raster | None:
    """Open the image in a zarr store, or return None if the folder is no such store."""
    # The planes of a stack differ in nothing that is read here.
    key = location, options.level, options.coarser, tuple(options.plane)
    opened = once(shared_by(options), key, partial(_opened, location, options))
    return opened and opened(options)


def _opened(location: Location, options: ReadOptions) -> Callable[[ReadOptions], Raster] | None:
    """Read a store's metadata, and return the function that gives any of its planes."""
    if (node := _node(location)) is None:
        return None
    # An array that names its axes has its coordinates in the group above it.
    group = _node(location, up=True) if isinstance(node, zarr.Array) and _dims(node) else None
    name = location.name
    while isinstance(node, zarr.Group):
        if "multiscales" in ome_attributes(node):
            return open_multiscale(name, node, options)
        members = _images_in(node) or images_among(dict(node.arrays())) or sorted(node.group_keys())
        member = members[location.choose(members)]
        location = replace(location, name=f"{location.name.rstrip('/')}/{member}")
        group, node = node, node[member]
    return _open_array(name, node, group if isinstance(group, zarr.Group) else {}, options)


def _open_array(
    name: str, array: zarr.Array, group: Any, options: ReadOptions
) -> Callable[[ReadOptions], Raster]:
    dims, record = _dims(array), getattr(group, "attrs", {}).get("flowtex")
    wanted = (*dims, array.attrs.get("grid_mapping", "spatial_ref"), "xc", "yc") if dims else ()
    coords = {
        key: _loaded(refuse_pickle(name, group[key])) for key in wanted if key and key in group
    }
    attrs = dict(array.attrs) | _fill_value(array) if dims else {}
    samples = partial(zarr_raster, name, array)
    header = xarray_header(array.shape, dims or [""] * array.ndim, coords, attrs, samples)
    if record and dims:  # The planes of a result are channels, as they are in its TIFF.
        kept = ("y", "x", *options.plane, *record.get("stack", ()))
        header = replace(header, dims=[dim if dim in kept else "c" for dim in dims])
    return lambda plane: with_record(header.raster(name, plane), record)


def _loaded(coordinate: zarr.Array) -> Any:
    if coordinate.ndim != 1 or coordinate.size > LONGEST_COORDINATE:
        return coordinate
    return xr.Variable("along", np.asarray(coordinate[...]), dict(coordinate.attrs), fastpath=True)


def _node(location: Location, up: bool = False) -> zarr.Array | zarr.Group | None:
    address, _, query = location.address.partition("?" if location.on_the_web else "\0")
    store: Any = address.rstrip("/").rpartition("/")[0] if up else address.rstrip("/")
    if location.path:
        store = location.path.parent if up else location.path
    elif location.on_the_web:
        from flowtex.io.sources.web import WebFiles

        store = zarr.storage.FsspecStore(WebFiles(query, asynchronous=True), True, store)
    try:
        return zarr.open(store, mode="r")
    except (zarr.errors.NodeNotFoundError, FileNotFoundError):
        return None


def _images_in(group: Any) -> list[str]:
    """List a plate's wells, a well's fields, or the images that bioformats2raw found in a file."""
    ome = ome_attributes(group)
    if "plate" in ome:
        return [well["path"] for well in ome["plate"]["wells"]]
    if "well" in ome:
        return [image["path"] for image in ome["well"]["images"]]
    if "bioformats2raw.layout" not in ome:
        return []
    found = itertools.takewhile(group.__contains__, map(str, range(MOST_NAMED + 1)))
    names = {path: ome_attributes(group[path])["multiscales"][0].get("name") for path in found}
    return [path for path in names if path == "0" or not re.search(PREVIEWS, names[path] or "")]


def _dims(array: Any) -> Sequence[str]:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS", ()
    )


def _fill_value(array: zarr.Array) -> dict[str, Any]:
    """Return xarray's `_FillValue`: the fill value in zarr 2, or base64 text in zarr 3."""
    if array.metadata.zarr_format == 2:
        return {} if array.fill_value is None else {"_FillValue": array.fill_value}
    if isinstance(text := array.attrs.get("_FillValue"), str):
        return {"_FillValue": np.frombuffer(base64.b64decode(text), "<f8")[0]}
    return {}
