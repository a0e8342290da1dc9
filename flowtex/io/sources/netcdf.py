"""Read netCDF and HDF5. A file is opened for each read, so that it is never left locked."""

import json
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
import xarray as xr

from flowtex.io.sources.arrays import images_among, xarray_header
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.headers import Header
from flowtex.io.sources.location import Location
from flowtex.io.sources.mapped import indexed_raster
from flowtex.io.sources.raster import Raster
from flowtex.io.units import Length

DEFAULT_FILL = 9.969209968386869e36
"""The value that netCDF gives to floats that were never written, even if it declares no fill."""


def netcdf_header(location: Location, series: int | None) -> Header:
    """Parse netCDF 3. Version 4 is a kind of HDF5."""
    stored: Any = dict.fromkeys(("mask_and_scale", "decode_times", "decode_coords"), False)
    opened = partial(xr.open_dataset, location.local("netCDF"), engine="scipy", **stored)
    with opened() as file:
        names = images_among(file.variables)
        key = names[location.choose(names, series)]
        image = file.variables[key]
        coords = {str(k): each.load() for k, each in file.variables.items() if each.ndim < 2}
    dtype = image.dtype
    attrs: Any = image.attrs | ({"nodata": DEFAULT_FILL} if dtype.kind == "f" else {})
    if attrs.get("_Unsigned") == "true":  # These versions have only signed types.
        dtype = np.dtype(f"u{dtype.itemsize}")
        attrs |= {k: attrs[k].astype(dtype) for k in attrs.keys() & {"_FillValue", "missing_value"}}

    def read(index: tuple[Any, ...]) -> np.ndarray:
        with opened() as file:
            return file.variables[key][index].to_numpy().astype(dtype)

    samples = partial(indexed_raster, location.name, read, dtype, None)
    return xarray_header(image.shape, image.dims, coords, attrs, samples)


def hdf5_header(location: Location, series: int | None) -> Header:
    path = location.local("netCDF or HDF5")

    def read(index: tuple[Any, ...]) -> np.ndarray:
        with h5py.File(path) as file:
            return file[key][index]

    with h5py.File(path) as file:
        links: list[str] = []
        file.visit_links(links.append)
        arrays = {name: file[name] for name in links if isinstance(file.get(name), h5py.Dataset)}
        names = images_among(arrays)
        image = arrays[key := names[location.choose(names, series)]]
        attrs, shape, dtype, chunks = _attributes(image), image.shape, image.dtype, image.chunks
        if dtype.kind == "f" and image.fillvalue == DEFAULT_FILL:
            attrs["nodata"] = DEFAULT_FILL
        scales = {PurePosixPath(d[0].name).name: d[0] for d in image.dims if len(d)}
        dims = [PurePosixPath(d[0].name).name if len(d) else d.label for d in image.dims]
        if (mapping := attrs.get("grid_mapping")) and mapping in image.parent:
            scales[mapping] = image.parent[mapping]
        coords = {name: _coordinate(each) for name, each in scales.items()}
        # The pixels of a linked or a virtual dataset lie in other files.
        drawn_on = [each.file_name for each in image.virtual_sources()] if image.is_virtual else []
        others = {
            str(path.parent / name) for name in [image.file.filename, *drawn_on] if name != "."
        }

    def samples(axes: Axes) -> Raster:
        raster = indexed_raster(location.name, read, dtype, chunks, axes)
        return replace(raster, sidecars=tuple(sorted(others - {str(path)})))

    steps = {}
    if "element_size_um" in attrs:  # Fiji's HDF5 plugin gives z, y and x.
        sizes = zip("xyz", np.ravel(attrs["element_size_um"])[::-1], strict=False)
        steps = {dim: Length(float(str(size)), "micrometer") for dim, size in sizes}
        dims = dims if all(dims) or len(shape) != 3 else list("zyx")
    if "axistags" in attrs:  # This is how ilastik names the axes.
        dims = [axis["key"] for axis in json.loads(attrs["axistags"])["axes"]]
    return replace(xarray_header(shape, dims, coords, attrs, samples), steps=steps)


def _coordinate(dataset: h5py.Dataset) -> xr.Variable:
    values = (dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset)[...]
    return xr.Variable([f"axis {n}" for n in range(values.ndim)], values, _attributes(dataset))


def _attributes(dataset: h5py.Dataset) -> dict[str, Any]:
    """Return attributes as plain values. netCDF stores numbers as arrays, and text as bytes."""
    stored = ((key, np.asarray(value)) for key, value in dataset.attrs.items())
    plain = {key: value.item() if value.size == 1 else value for key, value in stored}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in plain.items()}
