"""Read OME-Zarr 0.4 and 0.5, with their levels, axes, pixel size and channel names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import zarr

from flowtex.io.image import Axis, Class, Legend, Placement, ReadOptions
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.headers import Header
from flowtex.io.sources.raster import Raster
from flowtex.io.sources.record import with_record
from flowtex.io.sources.zarr_chunks import zarr_raster
from flowtex.io.units import Length, unit_named


def ome_attributes(group: zarr.Group) -> Mapping[str, Any]:
    """Return a group's OME attributes, which 0.5 keeps under `ome` and 0.4 at the top."""
    attrs: dict[str, Any] = dict(group.attrs)
    return attrs.get("ome", attrs)


def open_multiscale(name: str, group: Any, options: ReadOptions) -> Callable[[ReadOptions], Raster]:
    """Read an image's metadata, and return the function that gives any of its planes."""
    ome, member = ome_attributes(group), cache(group.__getitem__)
    image = ome["multiscales"][0]
    datasets, finest = image["datasets"], group[image["datasets"][0]["path"]]
    described = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")
    ]
    dims = ["c" if axis.get("type") == "channel" else axis["name"] for axis in described]
    sizes, origin = _grid(finest.ndim, datasets[0], image)

    def samples(axes: Axes) -> Raster:
        levels, y, x = [], axes.y, axes.x
        for dataset in datasets[1:] if options.coarser else ():
            array, (coarse, _) = member(dataset["path"]), _grid(finest.ndim, dataset, image)
            plane = {n: at * array.shape[n] // axes.shape[n] for n, at in axes.plane.items()}
            # A level that also shrinks the stack has another plane, so only --level may ask for it.
            if options.level or all(array.shape[n] == axes.shape[n] for n in plane):
                level = zarr_raster(name, array, replace(axes, shape=array.shape, plane=plane))
                levels.append(replace(level, step=(coarse[y] / sizes[y], coarse[x] / sizes[x])))
        transform, unit = (
            (sizes[x], 0.0, origin[x], 0.0, sizes[y], origin[y]),
            described[x].get("unit"),
        )
        return replace(
            zarr_raster(name, finest, axes),
            levels=tuple(levels),
            placement=Placement(transform, unit=unit_named(unit) or unit) if unit else Placement(),
            legend=_legend(ome.get("image-label", {})),
        )

    steps = {
        Axis(dim.lower(), 0).role or dim.lower(): Length(size, axis.get("unit"))
        for dim, axis, size in zip(dims, described, sizes, strict=False)
        if dim.lower() != "x" and (axis.get("unit") or size != 1)
    }
    labels = [channel.get("label") for channel in ome.get("omero", {}).get("channels", ())]
    header, record = Header(finest.shape, dims, samples, steps, labels), group.attrs.get("flowtex")
    return lambda plane: with_record(header.raster(name, plane), record, whole=False)


def _legend(described: Mapping[str, Any]) -> Legend:
    """Return the classes that the `image-label` of a label image describes."""
    names = {each["label-value"]: each.get("class") for each in described.get("properties", ())}
    colours = {each["label-value"]: each.get("rgba", ()) for each in described.get("colors", ())}
    return {
        int(label): Class(str(names.get(label) or label), tuple(colours.get(label, ())[:3]) or None)
        for label in sorted({*colours, *names} - {0})
    }


def _grid(count: int, *owners: Mapping[str, Any]) -> tuple[list[float], list[float]]:
    """Return the step and the first position along each axis, after each owner's transforms."""
    size, origin = np.ones(count), np.zeros(count)
    for owner in owners:
        for step in owner.get("coordinateTransformations", ()):
            size = size * step.get("scale", 1)
            origin = origin * step.get("scale", 1) + step.get("translation", 0)
    return size.tolist(), origin.tolist()
