"""Zarr: OME-Zarr 0.4 and 0.5, xarray's layout, and plain arrays."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Legend, Placement, ReadOptions
from flowtex.io.sources import recent
from flowtex.io.sources.arrays import with_coordinates
from flowtex.io.sources.axes import Axes, find_axes
from flowtex.io.sources.location import Location
from flowtex.io.sources.pyramid import choose_level, scaled
from flowtex.io.sources.raster import (
    LARGEST_WINDOWED_CHUNK,
    Fetch,
    Raster,
    band_names,
    check_size,
    picked,
)
from flowtex.io.sources.record import with_record


def open_zarr(location: Location, options: ReadOptions) -> Raster:
    name, node = location.name, _node(location.address)
    if node is None:
        raise FlowtexError(
            f"{name}: this is a folder, not a zarr store. To run on the images in it, list them, "
            f"such as {name.rstrip('/')}/*.tif."
            if location.path
            else f"{name}: there is no zarr store there."
        )
    group: Any = node
    if isinstance(node, zarr.Array):
        group = _node(location.address.rstrip("/").rpartition("/")[0]) if _dims(node) else None
    else:
        if "bioformats2raw.layout" in _ome(node):
            group = node["0"]
        if "multiscales" in _ome(group):
            return _multiscale(name, group, options)
        node = _only_image(name, group)
    dims = _dims(node)
    group = group if isinstance(group, zarr.Group) else None
    record: Any = None if group is None else group.attrs.get("flowtex")
    roles = dims
    if record and dims:  # The planes of a result are channels, as they are in its TIFF.
        roles = [dim if dim in ("y", "x", *options.plane) else "c" for dim in dims]
    axes = find_axes(name, node.shape, roles, options)
    raster = _raster(name, node, axes)
    if dims:
        attrs: dict[str, Any] = dict(node.attrs)
        wanted = [key for key in (*dims, attrs.get("grid_mapping", "spatial_ref")) if key]
        coords = {
            key: _inert(name, group[key]) for key in wanted if group is not None and key in group
        }
        raster = with_coordinates(raster, axes, dims, coords, attrs | _fill_value(node))
    raster = with_record(raster, record)
    choose_level(name, [raster.placement], options)
    return raster


def _node(address: str) -> zarr.Array | zarr.Group | None:
    try:
        return zarr.open(address, mode="r")
    except (zarr.errors.NodeNotFoundError, FileNotFoundError):
        return None


def _ome(group: zarr.Group) -> Mapping[str, Any]:
    """Version 0.5 keeps under `ome` what 0.4 keeps at the top."""
    attrs: dict[str, Any] = dict(group.attrs)
    return attrs.get("ome", attrs)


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


def _inert(name: str, array: zarr.Array) -> zarr.Array:
    """Zarr 2 lets a store name `pickle` as its codec, and decoding would then run its code."""
    if any(
        getattr(codec, "codec_id", "") == "pickle" for codec in array.filters + array.compressors
    ):
        raise FlowtexError(f"{name}: it is stored with pickle, which flowtex never loads.")
    return array


def _raster(name: str, array: zarr.Array, axes: Axes) -> Raster:
    _inert(name, array)
    chunk = min(array.chunks[axes.y], axes.height), min(array.chunks[axes.x], axes.width)
    check_size(name, axes.height, axes.width, axes.count, array.chunks)

    def decode(box: Box, bands: Sequence[int]) -> np.ndarray:
        index = list(axes.index(box))
        if len(axes.channels) != 1 or list(bands) == list(range(axes.count)):
            return picked(axes.arranged(array[tuple(index)]), bands)
        index[axes.channels[0]] = list(bands)
        return axes.arranged(array.oindex[tuple(index)])

    windowed = math.prod(chunk) <= LARGEST_WINDOWED_CHUNK
    # Small chunks are asked for several at a time, since each call to zarr costs a millisecond.
    rows, columns = (side * max(1, 512 // side) for side in chunk)
    fetch: Fetch = decode
    if windowed and rows * columns * axes.count * array.dtype.itemsize <= recent.LARGEST_PART:
        whole = Box(0, 0, axes.height, axes.width)
        fetch = recent.by_blocks(decode, array.dtype, whole, rows, columns)
    # Zarr decodes several chunks at a time, each held both encoded and decoded.
    at_once = min(zarr.config.get("async.concurrency"), array.nchunks)
    memory = 2 * at_once * math.prod(array.chunks) * array.dtype.itemsize
    if not windowed:
        memory += 2 * chunk[0] * axes.width * axes.count * array.dtype.itemsize
    names = band_names(axes.count)
    return Raster(axes.height, axes.width, names, array.dtype, fetch, chunk, memory, windowed)


def _multiscale(name: str, group: Any, options: ReadOptions) -> Raster:
    ome = _ome(group)
    image = ome["multiscales"][0]
    datasets = image["datasets"]
    described = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")
    ]
    dims = ["c" if axis.get("type") == "channel" else axis["name"] for axis in described]
    axes = find_axes(name, group[datasets[0]["path"]].shape, dims, options)

    grids = [_grid(axes, dataset, image) for dataset in datasets]
    (tall, wide), (top, left) = grids[0]
    finest = Placement()
    if unit := described[axes.x].get("unit"):
        finest = Placement((wide, 0.0, left, 0.0, tall, top), unit=unit)
    full = _raster(name, group[datasets[0]["path"]], axes)
    full = replace(full, placement=finest, legend=_legend(ome.get("image-label", {})))
    full = with_record(full, group.attrs.get("flowtex"))
    placements = [scaled(full.placement, size[0] / tall, size[1] / wide) for size, _ in grids]
    level = choose_level(name, placements, options)

    array = group[datasets[level]["path"]]
    raster = full.stored_as(_raster(name, array, replace(axes, shape=array.shape)))
    labels = [channel.get("label") for channel in ome.get("omero", {}).get("channels", ())]
    return replace(raster, bands=band_names(axes.count, labels), placement=placements[level])


def _legend(described: Mapping[str, Any]) -> Legend:
    colours = {int(each["label-value"]): each.get("rgba") for each in described.get("colors", ())}
    names = {
        int(each["label-value"]): each.get("class") for each in described.get("properties", ())
    }
    return {
        label: Class(
            str(names.get(label) or label),
            tuple(rgba[:3]) if (rgba := colours.get(label)) else None,
        )
        for label in sorted({*colours, *names} - {0})
    }


def _grid(axes: Axes, *owners: Mapping[str, Any]) -> tuple[list[float], list[float]]:
    """The pixel size and the first pixel's position, as y and x, after each owner's transforms."""
    size, origin = np.ones(len(axes.shape)), np.zeros(len(axes.shape))
    for owner in owners:
        for step in owner.get("coordinateTransformations", ()):
            size = size * step.get("scale", 1)
            origin = origin * step.get("scale", 1) + step.get("translation", 0)
    return size[[axes.y, axes.x]].tolist(), origin[[axes.y, axes.x]].tolist()
