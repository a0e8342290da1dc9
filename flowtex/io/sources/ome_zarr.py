"""OME-Zarr 0.4 and 0.5: levels, axes, pixel size and channel names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from flowtex.io.image import Axis, Class, Legend, Placement, ReadOptions
from flowtex.io.sources.axes import find_axes, spaced
from flowtex.io.sources.raster import Raster, band_names
from flowtex.io.sources.record import with_record
from flowtex.io.sources.zarr_chunks import zarr_raster
from flowtex.io.units import unit_named


def ome_attributes(group: zarr.Group) -> Mapping[str, Any]:
    """Version 0.5 keeps under `ome` what 0.4 keeps at the top."""
    attrs: dict[str, Any] = dict(group.attrs)
    return attrs.get("ome", attrs)


def open_multiscale(name: str, group: Any, options: ReadOptions) -> Raster:
    ome = ome_attributes(group)
    image = ome["multiscales"][0]
    datasets = image["datasets"]
    described = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")
    ]
    dims = ["c" if axis.get("type") == "channel" else axis["name"] for axis in described]

    def with_spacing(axis: Axis) -> Axis:
        if axis.name not in (names := [dim.lower() for dim in dims]):  # --axes has renamed it.
            return axis
        step = _grid([place := names.index(axis.name)], len(dims), datasets[0], image)[0][0]
        unit = described[place].get("unit")
        return replace(axis, step=step, unit=unit) if unit or step != 1 else axis

    with spaced(with_spacing):
        axes = find_axes(name, group[datasets[0]["path"]].shape, dims, options)

    grids = [_grid([axes.y, axes.x], len(axes.shape), dataset, image) for dataset in datasets]
    (tall, wide), (top, left) = grids[0]
    finest = Placement()
    if unit := described[axes.x].get("unit"):
        finest = Placement((wide, 0.0, left, 0.0, tall, top), unit=unit_named(unit) or unit)
    full, levels = zarr_raster(name, group[datasets[0]["path"]], axes), []
    for dataset, (size, _) in zip(datasets[1:], grids[1:], strict=True) if options.coarser else ():
        array = group[dataset["path"]]
        plane = {n: at * array.shape[n] // axes.shape[n] for n, at in axes.plane.items()}
        # A level that also shrinks the stack has another plane, so only --level may ask for it.
        if options.level or all(array.shape[n] == axes.shape[n] for n in plane):
            level = zarr_raster(name, array, replace(axes, shape=array.shape, plane=plane))
            levels.append(replace(level, step=(size[0] / tall, size[1] / wide)))
    labels = [channel.get("label") for channel in ome.get("omero", {}).get("channels", ())]
    full = replace(
        full,
        bands=band_names(axes.count, labels),
        levels=tuple(levels),
        placement=finest,
        legend=_legend(ome.get("image-label", {})),
    )
    return with_record(full, group.attrs.get("flowtex"), whole=False)


def _legend(described: Mapping[str, Any]) -> Legend:
    """From the `image-label` of a label image."""
    names = {each["label-value"]: each.get("class") for each in described.get("properties", ())}
    colours = {each["label-value"]: each.get("rgba", ()) for each in described.get("colors", ())}
    return {
        int(label): Class(str(names.get(label) or label), tuple(colours.get(label, ())[:3]) or None)
        for label in sorted({*colours, *names} - {0})
    }


def _grid(
    along: list[int], count: int, *owners: Mapping[str, Any]
) -> tuple[list[float], list[float]]:
    """The step and the first position along some axes, after each owner's transforms."""
    size, origin = np.ones(count), np.zeros(count)
    for owner in owners:
        for step in owner.get("coordinateTransformations", ()):
            size = size * step.get("scale", 1)
            origin = origin * step.get("scale", 1) + step.get("translation", 0)
    return size[along].tolist(), origin[along].tolist()
