"""Write a result as a zarr store that xarray opens with its coordinates."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc

from flowtex.contract.window import Box
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.seal import BLANK
from flowtex.io.sinks.windows import walk, walk_memory, window_side


def create_array(
    group: Any, name: str, info: ResultInfo, shape: tuple[int, ...], side: int, **options: Any
) -> Any:
    """Create an array for `write_chunk`, with one chunk for each plane of each window."""
    from zarr.codecs import BloscCodec

    codec, old = _codec(info), group.metadata.zarr_format == 2
    return group.create_array(
        name,
        shape=shape,
        dtype=info.dtype,
        chunks=(1,) * (len(shape) - 2) + (min(side, shape[-2]), min(side, shape[-1])),
        compressors=codec if old else BloscCodec(cname=codec.cname, clevel=1, shuffle="shuffle"),
        fill_value=info.nodata if info.labels else np.nan,
        # Even empty chunks are written, so that a reader can tell when one is lost.
        attributes={**options.pop("attributes", {}), "all_chunks_written": True},
        **options,
    )


def _codec(info: ResultInfo) -> Blosc:
    return Blosc("zstd" if info.labels else "lz4", clevel=1, shuffle=Blosc.SHUFFLE)


def write_chunk(
    array: Any, info: ResultInfo, index: tuple[int, ...], box: Box, plane: np.ndarray
) -> None:
    """Write a window of the plane at `index`. Assigning to the array takes four times as long."""
    height, width = array.chunks[-2:]
    chunk = np.ascontiguousarray(plane, array.dtype)
    if any(lacking := np.subtract((height, width), box.shape)):
        chunk = np.pad(chunk, [(0, each) for each in lacking], constant_values=array.fill_value)
    key = array.metadata.encode_chunk_key((*index, box.top // height, box.left // width))
    file = array.store.root / array.path / key
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(_codec(info).encode(chunk))


def write_all(path: Path, results: Sequence[tuple[ResultInfo, Reader]], workers: int) -> None:
    """Write a variable for each result. The store's record is the first one's."""
    import zarr

    attributes = {"flowtex": fmt.record(results[0][0]), "checksum": BLANK}
    group = zarr.create_group(path, attributes=attributes)
    axes: dict[str, np.ndarray] = {}
    for info, read in results:
        array = _variable(group, info, _own_names(info, axes))
        if len(results) > 1:
            array.attrs["flowtex"] = fmt.record(info)
        walk([Box.of(info.shape)], partial(_store, array, info), info, read, workers)
    # xarray warns without consolidated metadata, and zarr warns that it is not yet specified.
    warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
    zarr.consolidate_metadata(path)


def _store(
    array: Any, info: ResultInfo, place: dict[str, int], level: int, box: Box, data: np.ndarray
) -> None:
    for band in np.ndindex(data.shape[:-2]):
        write_chunk(array, info, (*place.values(), *band), box, data[band])


def _own_names(info: ResultInfo, axes: dict[str, np.ndarray]) -> dict[str, str]:
    """Return the stored name of each dim and coordinate. `axes` gathers each dim's values.

    All the variables of a Dataset share a dim's values. So if a later output has other values, its
    dim is renamed, with the output's name as a prefix.
    """
    coordinates = info.coordinates()
    differing = set()
    for dim, size in zip(info.dims, info.shape, strict=True):
        values = coordinates[dim][1] if dim in coordinates else np.arange(size)
        if not np.array_equal(axes.setdefault(dim, values), values):
            differing.add(dim)
    along = {dim: dim for dim in info.dims} | {name: each[0] for name, each in coordinates.items()}
    along["spatial_ref"] = "x" if "x" in differing else "y"
    prefix = info.name.replace("/", ".")
    return {name: f"{prefix}_{name}" if dim in differing else name for name, dim in along.items()}


def _variable(group: Any, info: ResultInfo, names: dict[str, str]) -> Any:
    coordinates = info.coordinates()
    for name, (dim, values, notes) in coordinates.items():
        if names[name] in group:
            continue
        text = values.dtype.kind in "OSU"  # zarr specifies only strings of variable length
        stored = group.create_array(
            names[name],
            shape=values.shape,
            dtype=str if text else values.dtype,
            dimension_names=[names[dim]],
            attributes=dict(notes),
        )
        stored[:] = values.astype(str) if text else values
    dims = (*(axis.name for axis in info.stack), *info.dims)
    shape = (*(axis.size for axis in info.stack), *info.shape)
    auxiliary = [names[name] for name in coordinates if name not in dims]
    # Not `_FillValue`, for which xarray would turn the ids into floats.
    attributes: dict[str, Any] = {"nodata": info.nodata} if info.labels else {}
    if info.placement.on_a_map:
        mapping = attributes["grid_mapping"] = names["spatial_ref"]
        auxiliary.append(mapping)
        if mapping not in group:
            group.create_array(mapping, shape=(), dtype="int32", attributes=_reference(info))
    if auxiliary:
        attributes["coordinates"] = " ".join(auxiliary)
    name = info.name.replace("/", ".")
    name = f"{name}_values" if name in group else name
    options = {"dimension_names": [names[dim] for dim in dims], "attributes": attributes}
    return create_array(group, name, info, shape, window_side(info), **options)


def _reference(info: ResultInfo) -> dict[str, str]:
    a, b, c, d, e, f = info.placement.transform
    reference = {"GeoTransform": " ".join(str(float(v)) for v in (c, a, b, f, d, e))}
    if crs := info.placement.crs:
        reference |= {"crs_wkt": crs, "spatial_ref": crs}
    return reference


ZARR = fmt.Format(
    refusal=lambda info: None,
    needs=lambda info: fmt.Needs(walk_memory(info), fmt.stored_bytes(info)),
    write=lambda path, info, read, workers: write_all(path, [(info, read)], workers),
    tail=None,
)
