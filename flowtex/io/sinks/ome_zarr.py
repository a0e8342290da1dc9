"""Write a result as an OME-Zarr pyramid."""

from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import Axis
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.palette import colour_of, name_of
from flowtex.io.sinks.seal import BLANK
from flowtex.io.sinks.stacks import time_and_depth, unless_time_and_depth
from flowtex.io.sinks.windows import largest_label, pyramid_levels, walk, walk_memory, window_side
from flowtex.io.sinks.zarr_store import create_array, write_chunk
from flowtex.io.units import METRES

_TYPES = {"t": "time", "c": "channel", "z": "space"}
_LISTED_LABELS = 4096
"""More ids than this are regions rather than classes, and get no table of colours."""


def _leading(info: ResultInfo) -> dict[str, Axis]:
    """Return the axes ahead of y and x, in NGFF's order."""
    axes = time_and_depth(info) | {"c": Axis("", fmt.band_count(info))}
    return {name: axes[name] for name in _TYPES if name in axes and axes[name].size > 1}


def _multiscales(info: ResultInfo, depth: int) -> dict[str, Any]:
    unit = {"unit": info.placement.unit} if info.placement.unit in METRES else {}
    axes = [{"name": name, "type": "space", **unit} for name in "yx"]
    leading = [
        {"name": name, "type": _TYPES[name], **({"unit": axis.unit} if axis.unit else {})}
        for name, axis in _leading(info).items()
    ]
    steps = [axis.step or 1.0 for axis in _leading(info).values()]
    size = np.array(info.placement.pixel_size)
    corner = np.array([info.placement.transform[5], info.placement.transform[2]])
    if info.placement.on_a_map:  # NGFF has no axis that runs north; the record has the place
        corner = np.zeros(2)

    def dataset(level: int) -> dict[str, Any]:
        # NGFF places pixel centres, with the first of the input's full resolution at zero.
        shift = corner + size * (2**level - 1 / np.abs(info.placement.base)[[4, 0]]) / 2
        return {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": steps + (size * 2**level).tolist()},
                {"type": "translation", "translation": [0.0] * len(steps) + shift.tolist()},
            ],
        }

    return {
        "version": "0.4",
        "name": info.name,
        "axes": leading + axes,
        "datasets": [dataset(level) for level in range(depth)],
        "type": "mode" if info.labels else "mean",
    }


def _image_label(info: ResultInfo, read: Reader, workers: int) -> dict[str, Any]:
    """List each label's name and colour. The result is read again only if it has no legend."""
    largest = 0 if info.legend else min(largest_label(info, read, workers), _LISTED_LABELS)
    labels = sorted(info.legend) or range(1, max(largest, 1) + 1)
    return {
        "version": "0.4",
        "colors": [{"label-value": n, "rgba": [*colour_of(n, info.legend), 255]} for n in labels],
        "properties": [{"label-value": n, "class": name_of(n, info.legend)} for n in labels],
    }


def _omero(info: ResultInfo, overview: np.ndarray) -> dict[str, Any]:
    """Give each channel a name, and a display range without which viewers show it as black."""

    def channel(name: str, values: np.ndarray) -> dict[str, Any]:
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        high = high if high > low else low + 1
        window = {"min": low, "max": high, "start": low, "end": high}
        return {"label": name, "color": "FFFFFF", "window": window}

    planes = overview.reshape(fmt.band_count(info), -1)
    return {"channels": list(map(channel, fmt.output_band_names(info), planes))}


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    """Write version 0.4 on zarr 2, which more viewers read than 0.5."""
    import zarr

    group = zarr.create_group(path, zarr_format=2)
    levels, side = pyramid_levels(info), window_side(info)
    leading = _leading(info).values()
    sizes = tuple(axis.size for axis in leading)
    options = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    arrays = [
        create_array(group, str(n), info, sizes + box.shape, side // 2 if n else side, **options)
        for n, box in enumerate(levels)
    ]

    def index(place: dict[str, int], band: Any) -> tuple[Any, ...]:
        return tuple(place.get(axis.name, band) for axis in leading)

    def store(place: dict[str, int], level: int, box: Box, data: np.ndarray) -> None:
        for band, plane in enumerate(data.reshape(-1, *box.shape)):
            write_chunk(arrays[level], info, index(place, band), box, plane)

    walk(levels, store, info, read, workers)
    attributes: dict[str, Any] = {"multiscales": [_multiscales(info, len(levels))]}
    if info.labels:
        attributes["image-label"] = _image_label(info, read, workers)
    else:
        middle = {axis.name: axis.size // 2 for axis in info.stack}
        attributes["omero"] = _omero(info, arrays[-1][*index(middle, slice(None)), ...])
    group.attrs.update(attributes, flowtex=fmt.record(info), checksum=BLANK)


def _needs(info: ResultInfo) -> fmt.Needs:
    return fmt.Needs(walk_memory(info, len(pyramid_levels(info))), 4 * fmt.stored_bytes(info) // 3)


OME_ZARR = fmt.Format(unless_time_and_depth, _needs, _write, None)
