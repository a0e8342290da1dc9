"""Read NumPy, Dask and xarray objects and `.npy` files, by the conventions of xarray and CF."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, Class, Placement, ReadOptions
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.headers import Header
from flowtex.io.sources.location import Location
from flowtex.io.sources.mapped import indexed_raster, mapped_raster
from flowtex.io.sources.raster import Raster, band_names
from flowtex.io.sources.record import with_record
from flowtex.io.units import Length, time_unit_named, unit_named

LONGEST_COORDINATE = 10**7


def open_array(name: str, image: Any, options: ReadOptions) -> Raster:
    array = image.data if hasattr(image, "dims") and image.chunks else image

    def samples(axes: Axes) -> Raster:
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        raster = indexed_raster(
            name, lambda at: np.asarray(array[at]), image.dtype, chunks, axes, token=id(array)
        )
        # It holds a row of chunks, their concatenation, and the row before it.
        rows, columns = raster.chunk
        column = max(math.prod(chunks) // columns, rows * axes.count) if chunks else 0
        memory = 3 * column * axes.width * image.dtype.itemsize
        raster = replace(raster, chunk_bytes=memory, windowed=False)
        if not isinstance(image, np.ma.MaskedArray):
            return raster
        hidden = np.ma.getmaskarray(image)
        return replace(raster, mask=lambda box: ~axes.arranged(hidden[axes.index(box)]).any(0))

    if hasattr(image, "dims"):
        header = xarray_header(image.shape, image.dims, image.coords, image.attrs, samples)
        return header.raster(name, options)
    return Header(image.shape, None, samples).raster(name, options)


def npy_header(location: Location) -> Header:
    with (path := location.local("a .npy file")).open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        offset = file.tell()
    check_type(location.name, dtype)
    order: Any = "F" if fortran else "C"
    return Header(
        shape, None, partial(mapped_raster, location.name, path, offset, dtype, order=order)
    )


def check_type(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise FlowtexError(
            f"{name}: pixels must be integers or real numbers, and these are {dtype}."
        )


def images_among(arrays: Mapping[Any, Any]) -> list[str]:
    """Return the names of a file's arrays that are images, and not the coordinates of others."""
    notes = (each.attrs.get(key) for each in arrays.values() for key in ("coordinates", "bounds"))
    places = {"xc", "yc", *re.findall(r"[\w.-]+", " ".join(map(str, filter(None, notes))))}
    numeric = (key for key, each in arrays.items() if each.ndim > 1 and each.dtype.kind in "buif")
    return sorted(key for key in numeric if key.rpartition("/")[2] not in places)


def xarray_header(
    shape: Sequence[int],
    dims: Sequence[Any],
    coords: Mapping[Any, Any],
    attrs: Mapping[str, Any],
    samples: Callable[[Axes], Raster],
) -> Header:
    """Describe an array by the band names, no data and place that xarray's conventions give it."""

    def values(axis: int) -> np.ndarray:
        usable = dims[axis] in coords and coords[dims[axis]].size <= LONGEST_COORDINATE
        return np.asarray(coords[dims[axis]][...]) if usable else np.empty(0)

    def described_samples(axes: Axes) -> Raster:
        names = values(axes.channels[0]) if len(axes.channels) == 1 else np.empty(0)
        listed = attrs["long_name"] if isinstance(attrs.get("long_name"), list | tuple) else ()
        marks = (attrs.get(key) for key in ("_FillValue", "missing_value", "nodata"))
        nodata = [float(mark) for mark in marks if isinstance(mark, int | float | np.number)]
        scaling = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
        meanings = str(attrs.get("flag_meanings", "")).split()  # This is how CF names classes.
        numbers = np.ravel(attrs.get("flag_values", ()))
        flags = zip(numbers, meanings, strict=False) if numbers.dtype.kind in "iuf" else ()
        rows, columns = _spacing(values(axes.y)), _spacing(values(axes.x))
        units = coords[dims[axes.x]].attrs.get("units") if rows and columns else None
        transform = rows and columns and (columns[0], 0.0, columns[1], 0.0, *rows)
        raster = replace(
            samples(axes),
            bands=band_names(axes.count, names.tolist() if names.dtype.kind in "OTU" else listed),
            nodata=tuple(filter(math.isfinite, nodata))[:1],
            scaling=(scaling,) * axes.count,
            legend={int(n): Class(name) for n, name in flags if n >= 0 and n not in nodata},
            placement=_placement(transform, units, coords, attrs),
        )
        # Objects from `Pipeline.run` have the attributes that their file would have.
        return with_record(raster, attrs) if attrs.get("numbered") == 1 else raster

    # CF marks the axes of a map, whatever they are called.
    marked = (coords[dim].attrs.get("axis") if dim in coords else None for dim in dims)
    names = [mark if mark in ("X", "Y") else dim for dim, mark in zip(dims, marked, strict=True)]
    listing = partial(_with_coordinate, coords)
    return Header(shape, names if all(names) else None, described_samples, with_coordinate=listing)


def _placement(transform: Any, units: Any, coords: Any, attrs: Mapping[str, Any]) -> Placement:
    """Place an array whose coordinates, if they are even, give `transform` in `units`."""
    mapping, unit = attrs.get("grid_mapping", "spatial_ref"), unit_named(units)
    reference = coords[mapping].attrs if mapping in coords else {}
    crs = reference.get("crs_wkt") or attrs.get("_CRS", {}).get("wkt")
    on_the_globe = re.fullmatch("degrees?_?(east|E)", str(units))
    if not crs and (on_the_globe or (unit and "grid_mapping_name" in reference)):
        from pyproj import CRS

        crs = CRS.from_cf(
            reference if "grid_mapping_name" in reference else CRS(4326).to_cf()
        ).to_wkt()
    if crs and unit:  # The coordinates may be in kilometres where the CRS counts metres.
        factor = Length(1, unit).to(Placement.on(transform, crs).unit) or 1
        transform = tuple(factor * term for term in transform)
    if geotransform := reference.get("GeoTransform"):
        c, a, b, f, d, e = map(float, geotransform.split())
        # Cropping changes these coordinates, but not the GeoTransform.
        if "xc" in coords and "yc" in coords:
            c, f = float(coords["xc"][0, 0]) - (a + b) / 2, float(coords["yc"][0, 0]) - (d + e) / 2
        transform = (a, b, c, d, e, f) if b or d or not transform else transform
    # A geostationary grid counts angles, which no transform can bring into its CRS.
    if not transform or not (crs or geotransform or unit) or str(units).startswith("rad"):
        return Placement()
    return Placement.on(transform, crs, unit)


def _with_coordinate(coords: Mapping[Any, Any], axis: Axis) -> Axis:
    """Give a stack's axis its coordinate, in which dates are numbers as CF has them."""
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
    """Return the step and first edge of evenly spaced pixel centres."""
    if len(centres) < 2 or centres.dtype.kind not in "uif":
        return None
    step = (float(centres[-1]) - float(centres[0])) / (len(centres) - 1)
    even = np.linspace(centres[0], centres[-1], len(centres))
    if not step or np.abs(centres - even).max() > abs(step) / 2:
        return None
    return step, float(centres[0]) - step / 2
