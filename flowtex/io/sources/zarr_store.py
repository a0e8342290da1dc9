"""Finding the image in a zarr store: OME-Zarr, xarray's layout, or a plain array."""

import base64
import itertools
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import zarr

from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.arrays import with_coordinate, with_coordinates
from flowtex.io.sources.axes import find_axes, spaced
from flowtex.io.sources.location import Location
from flowtex.io.sources.ome_zarr import ome_attributes, open_multiscale
from flowtex.io.sources.raster import PREVIEWS, Raster
from flowtex.io.sources.record import with_record
from flowtex.io.sources.zarr_chunks import inert, zarr_raster

MOST_NAMED = 12


def open_zarr(location: Location, options: ReadOptions) -> Raster:
    name, node = location.name, _node(location)
    if node is None and location.path:
        raise FlowtexError(
            f"{name}: this is a folder, not a zarr store. To run on the images in it, list them, "
            f"such as {name.rstrip('/')}/*.tif."
        )
    if node is None:
        raise FlowtexError(f"{name}: there is no zarr store there.")
    if isinstance(node, zarr.Array):
        # An array that names its axes has its coordinates beside it.
        parent = _node(location, up=True) if _dims(node) else None
        return _open_array(name, node, parent if isinstance(parent, zarr.Group) else None, options)
    group: Any = node
    if paths := _images_in(node):
        if (len(paths) > 1 and not options.as_shown) or "plate" in ome_attributes(node):
            raise _choice(name, paths)
        group = node[paths[0]]
    if "multiscales" in ome_attributes(group):
        return open_multiscale(name, group, options)
    return _open_array(name, _only_image(name, group), group, options)


def _open_array(name: str, array: zarr.Array, group: Any, options: ReadOptions) -> Raster:
    roles = dims = _dims(array)
    record = None if group is None else group.attrs.get("flowtex")
    if record and dims:  # The planes of a result are channels, as they are in its TIFF.
        kept = ("y", "x", *options.plane, *record.get("stack", ()))
        roles = [dim if dim in kept else "c" for dim in dims]
    wanted = (*(dims or ()), array.attrs.get("grid_mapping", "spatial_ref"), "xc", "yc")
    known = [key for key in wanted if key and key in group] if dims and group is not None else []
    coords = {key: inert(name, group[key]) for key in known}
    with spaced(partial(with_coordinate, coords)):
        axes = find_axes(name, array.shape, roles, options)
    raster = zarr_raster(name, array, axes)
    if dims:
        attrs = dict(array.attrs) | _fill_value(array)
        raster = with_coordinates(raster, axes, dims, coords, attrs)
    return with_record(raster, record)


def _node(location: Location, up: bool = False) -> zarr.Array | zarr.Group | None:
    address, _, query = location.address.partition("?" if location.on_the_web else "\0")
    store: Any = address.rstrip("/").rpartition("/")[0] if up else address.rstrip("/")
    if location.on_the_web:
        from flowtex.io.sources.web import WebFiles

        store = zarr.storage.FsspecStore(WebFiles(query, asynchronous=True), True, store)
    try:
        return zarr.open(store, mode="r")
    except (zarr.errors.NodeNotFoundError, FileNotFoundError):
        return None


def _images_in(group: Any) -> list[str]:
    """The fields of a plate's wells or of one well, or what bioformats2raw found in a file."""
    ome = ome_attributes(group)
    if "plate" in ome:
        return [f"{well['path']}/0" for well in ome["plate"]["wells"]]
    if "well" in ome:
        return [image["path"] for image in ome["well"]["images"]]
    if "bioformats2raw.layout" not in ome:
        return []
    found = itertools.takewhile(group.__contains__, map(str, range(MOST_NAMED + 1)))
    names = {path: ome_attributes(group[path])["multiscales"][0].get("name") for path in found}
    return [path for path in names if path == "0" or not re.search(PREVIEWS, names[path] or "")]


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
    images = {key: images[key] for key in images.keys() - {"xc", "yc"}}  # A turned grid's places.
    if len(images) == 1:
        return images.popitem()[1]
    if not (members := sorted(images) or sorted(group.group_keys())):
        raise FlowtexError(f"{name}: this zarr store holds no image.")
    raise _choice(name, members)


def _choice(name: str, members: list[str]) -> FlowtexError:
    listed = ", ".join(members[:MOST_NAMED]) + (" and more" if members[MOST_NAMED:] else "")
    return FlowtexError(
        f"{name}: this zarr store holds {listed}. "
        f"Name one, such as {name.rstrip('/')}/{members[0]}."
    )
