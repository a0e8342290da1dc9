"""NumPy, Dask and xarray objects, and `.npy` files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, ReadOptions
from flowtex.io.sources.axes import Axes, find_axes
from flowtex.io.sources.gdal import crs_unit
from flowtex.io.sources.location import Location
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.microscopy import UNITS
from flowtex.io.sources.pyramid import choose_level
from flowtex.io.sources.raster import Raster, band_names, check_size, picked

LONGEST_COORDINATE = 10**7


def open_array(name: str, image: Any, options: ReadOptions) -> Raster:
    dims = getattr(image, "dims", None)
    array = image.data if dims is not None and image.chunks else image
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
    choose_level(name, [raster.placement], options)
    return raster


def open_npy(location: Location, options: ReadOptions) -> Raster:
    name = location.name
    if not location.path:
        raise FlowtexError(
            f"{name}: a .npy file must be local. Download it, or convert it to zarr."
        )
    with location.open() as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        offset = file.tell()
    check_type(name, dtype)
    choose_level(name, [Placement()], options)
    axes = find_axes(name, shape, None, options)
    return mapped_raster(name, location.path, offset, dtype, axes, "F" if fortran else "C")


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

    if len(axes.channels) == 1 and (names := values(axes.channels[0])).dtype.kind in "OTU":
        raster = replace(raster, bands=band_names(axes.count, names.tolist()))
    nodata = attrs.get("_FillValue", attrs.get("nodata"))
    if isinstance(nodata, int | float | np.number):
        raster = replace(raster, nodata=(float(nodata),))

    mapping = attrs.get("grid_mapping", "spatial_ref")
    crs = coords[mapping].attrs.get("crs_wkt") if mapping in coords else None
    rows, columns = _spacing(values(axes.y)), _spacing(values(axes.x))
    if rows is None or columns is None:
        return raster
    unit = coords[dims[axes.x]].attrs.get("units")
    unit = crs_unit(crs) if crs else unit if unit in UNITS.values() else UNITS.get(unit)
    if unit is None:
        return raster
    transform = (columns[0], 0.0, columns[1], 0.0, *rows)
    return replace(raster, placement=Placement(transform, crs, unit))


def _spacing(centres: np.ndarray) -> tuple[float, float] | None:
    """The step and first edge of evenly spaced pixel centres."""
    if len(centres) < 2 or centres.dtype.kind not in "uif":
        return None
    step = (float(centres[-1]) - float(centres[0])) / (len(centres) - 1)
    even = np.linspace(centres[0], centres[-1], len(centres))
    if not step or np.abs(centres - even).max() > abs(step) / 2:
        return None
    return step, float(centres[0]) - step / 2
