"""NumPy, Dask and xarray objects, and `.npy` files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, Placement, ReadOptions
from flowtex.io.sources.axes import Axes, find_axes, spaced
from flowtex.io.sources.location import Location
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.raster import Raster, band_names, check_size, picked
from flowtex.io.units import time_unit_named, unit_named

LONGEST_COORDINATE = 10**7


def open_array(name: str, image: Any, options: ReadOptions) -> Raster:
    dims = getattr(image, "dims", None)
    array = image.data if dims is not None and image.chunks else image
    with spaced(partial(with_coordinate, getattr(image, "coords", {}))):
        axes = find_axes(name, image.shape, dims, options)
    check_size(name, axes.height, axes.width, axes.count)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = array[axes.index(box)]
        window = window if hasattr(window, "dask") else np.asarray(window)
        return np.asarray(picked(axes.arranged(window), bands))

    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
    chunk, memory = (1, 1), 0
    if chunks:  # A row of chunks, its concatenation, and the row before it.
        chunk = chunks[axes.y], chunks[axes.x]
        memory = 3 * math.prod(chunks) // chunk[1] * axes.width * image.dtype.itemsize
        memory = max(memory, 3 * chunk[0] * axes.width * axes.count * image.dtype.itemsize)
    raster = Raster(
        axes.height, axes.width, band_names(axes.count), image.dtype, fetch, chunk, memory, False
    )
    if isinstance(image, np.ma.MaskedArray):
        hidden = np.ma.getmaskarray(image)
        raster = replace(raster, mask=lambda box: ~axes.arranged(hidden[axes.index(box)]).any(0))
    if dims is not None:
        raster = with_coordinates(raster, axes, dims, image.coords, image.attrs)
    return raster


def open_npy(location: Location, options: ReadOptions) -> Raster:
    name, path = location.name, location.local("a .npy file")
    with location.open() as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        offset = file.tell()
    check_type(name, dtype)
    axes = find_axes(name, shape, None, options)
    return mapped_raster(name, path, offset, dtype, axes, "F" if fortran else "C")


def check_type(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise FlowtexError(
            f"{name}: pixels must be integers or real numbers, and these are {dtype}."
        )


def with_coordinates(
    raster: Raster, axes: Axes, dims: Sequence[Any], coords: Any, attrs: Mapping[str, Any]
) -> Raster:
    """`raster` with the band names, nodata and placement that xarray's conventions give it."""

    def values(axis: int) -> np.ndarray:
        usable = dims[axis] in coords and coords[dims[axis]].size <= LONGEST_COORDINATE
        return np.asarray(coords[dims[axis]][...]) if usable else np.empty(0)

    if len(axes.channels) == 1:
        names = values(axes.channels[0])
        listed = attrs["long_name"] if isinstance(attrs.get("long_name"), list | tuple) else ()
        given = names.tolist() if names.dtype.kind in "OTU" else listed
        raster = replace(raster, bands=band_names(axes.count, given))
    marks = (attrs.get(key) for key in ("_FillValue", "missing_value", "nodata"))
    nodata = [float(mark) for mark in marks if isinstance(mark, int | float | np.number)]
    scaling = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
    raster = replace(
        raster, nodata=tuple(filter(math.isfinite, nodata))[:1], scaling=(scaling,) * axes.count
    )

    mapping = attrs.get("grid_mapping", "spatial_ref")
    reference = coords[mapping].attrs if mapping in coords else {}
    crs = reference.get("crs_wkt") or attrs.get("_CRS", {}).get("wkt")
    rows, columns = _spacing(values(axes.y)), _spacing(values(axes.x))
    transform = rows and columns and (columns[0], 0.0, columns[1], 0.0, *rows)
    if told := reference.get("GeoTransform"):
        c, a, b, f, d, e = map(float, told.split())
        if "xc" in coords and "yc" in coords:  # A crop moves these, and leaves the text as it was.
            c, f = float(coords["xc"][0, 0]) - (a + b) / 2, float(coords["yc"][0, 0]) - (d + e) / 2
        transform = (a, b, c, d, e, f) if b or d or not transform else transform
    unit = unit_named(coords[dims[axes.x]].attrs.get("units")) if columns else None
    if not transform or not (crs or told or unit):
        return raster
    return replace(raster, placement=Placement.on(transform, crs, unit))


def with_coordinate(coords: Mapping[Any, Any], axis: Axis) -> Axis:
    """A stack's axis with its coordinate, in which dates are numbers as CF has them."""
    found = next((coords[key] for key in coords if str(key).lower() == axis.name), None)
    if found is None or found.shape != (axis.size,):
        return axis
    values = np.asarray(found[...])
    notes = {key: found.attrs[key] for key in ("units", "calendar") if key in found.attrs}
    if values.dtype.kind == "M":
        from xarray.coding.times import encode_cf_datetime

        values, notes["units"], notes["calendar"] = encode_cf_datetime(values)
    elif values.dtype.kind not in "uif":
        values = np.array(list(map(str, values)))
    unit = unit_named(notes.get("units")) or time_unit_named(notes.get("units"))
    if unit and (even := _spacing(values)) and np.allclose(np.diff(values), even[0], rtol=1e-3):
        axis = replace(axis, step=abs(even[0]), unit=unit)
    return replace(axis, listed=(values, notes))


def _spacing(centres: np.ndarray) -> tuple[float, float] | None:
    """The step and first edge of evenly spaced pixel centres."""
    if len(centres) < 2 or centres.dtype.kind not in "uif":
        return None
    step = (float(centres[-1]) - float(centres[0])) / (len(centres) - 1)
    even = np.linspace(centres[0], centres[-1], len(centres))
    if not step or np.abs(centres - even).max() > abs(step) / 2:
        return None
    return step, float(centres[0]) - step / 2
