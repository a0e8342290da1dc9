"""A zarr store that xarray opens with its coordinates."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.seal import BLANK
from flowtex.io.sinks.windows import WINDOW, walk, walk_memory


def chunks(shape: tuple[int, ...], side: int) -> tuple[int, ...]:
    return (1,) * (len(shape) - 2) + (min(side, shape[-2]), min(side, shape[-1]))


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    import zarr
    from zarr.codecs import BloscCodec

    group = zarr.create_group(path, attributes={"flowtex": fmt.record(info), "checksum": BLANK})
    coordinates = info.coordinates()
    for name, (dim, values, notes) in coordinates.items():
        text = values.dtype.kind in "OSU"  # zarr specifies only strings of variable length
        stored = group.create_array(
            name,
            shape=values.shape,
            dtype=str if text else values.dtype,
            dimension_names=[dim],
            attributes=dict(notes),
        )
        stored[:] = values.astype(str) if text else values
    auxiliary = [name for name in coordinates if name not in info.dims]
    attributes: dict[str, Any] = {}
    if info.placement.on_a_map:
        a, b, c, d, e, f = info.placement.transform
        reference = {"GeoTransform": " ".join(str(float(v)) for v in (c, a, b, f, d, e))}
        if crs := info.placement.crs:
            reference |= {"crs_wkt": crs, "spatial_ref": crs}
        group.create_array("spatial_ref", shape=(), dtype="int32", attributes=dict(reference))
        auxiliary.append("spatial_ref")
        attributes["grid_mapping"] = "spatial_ref"
    if auxiliary:
        attributes["coordinates"] = " ".join(auxiliary)
    name = info.name.replace("/", ".")
    array = group.create_array(
        f"{name}_values" if name in coordinates else name,
        shape=info.shape,
        dtype=info.dtype,
        chunks=chunks(info.shape, WINDOW),
        compressors=BloscCodec(cname="zstd" if info.labels else "lz4", clevel=1, shuffle="shuffle"),
        fill_value=0 if info.labels else np.nan,
        dimension_names=info.dims,
        attributes=attributes,
    )

    def store(level: int, box: Box, data: np.ndarray) -> None:
        array[(..., *box.slices)] = data

    walk([Box.of(info.shape)], store, info, read, workers)
    # xarray warns without consolidated metadata, and zarr warns that it is not yet specified.
    warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
    zarr.consolidate_metadata(path)


def _needs(info: ResultInfo) -> fmt.Needs:
    return fmt.Needs(walk_memory(info), fmt.stored_bytes(info))


ZARR = fmt.Format(lambda info: None, _needs, _write, None)
