"""Write a finished result to a file, whose suffix picks the format."""

import os
from collections.abc import Sequence
from pathlib import Path

from flowtex.errors import FlowtexError, suggest
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import (
    areas,
    class_table,
    geojson,
    geopackage,
    ome_zarr,
    png,
    tiff,
    zarr_store,
)
from flowtex.io.sinks.format import Format, Needs, record
from flowtex.io.sinks.publish import check_place, publishing
from flowtex.io.sinks.table import check_table, write_table

__all__ = [
    "FORMATS",
    "Needs",
    "check",
    "check_table",
    "check_together",
    "write",
    "write_table",
    "write_together",
]

FORMATS: dict[str, Format] = {
    ".ome.tif": tiff.OME_TIFF,
    ".ome.tiff": tiff.OME_TIFF,
    ".ome.zarr": ome_zarr.OME_ZARR,
    ".png": png.PNG,
    ".tif": tiff.TIFF,
    ".tiff": tiff.TIFF,
    ".zarr": zarr_store.ZARR,
    ".geojson": geojson.GEOJSON,
    ".gpkg": geopackage.GEOPACKAGE,
    ".csv": areas.CSV,
}
"""The formats by suffix. `.ome.tif` must come before `.tif`, so that the longer one matches."""


def check(path: str | os.PathLike[str], info: ResultInfo, *, overwrite: bool) -> Needs:
    """Return what writing `info` to `path` will take. Raise if it cannot or may not be done."""
    shown = info.outward()
    chosen = _format(path, shown)
    check_place(path, chosen.tail, overwrite=overwrite)
    if chosen is tiff.TIFF and not overwrite:
        class_table.check_replaceable(path)
    return chosen.needs(shown)


def write(
    path: str | os.PathLike[str],
    info: ResultInfo,
    read: Reader,
    *,
    overwrite: bool = False,
    workers: int = 1,
) -> None:
    """Stream a result to `path`, where it appears only when whole."""
    shown, read = _outward(info, read)
    chosen = _format(path, shown)
    note = record(shown) if chosen.noted else None
    with publishing(path, chosen.tail, overwrite=overwrite, note=note) as draft:
        chosen.write(draft, shown, read, workers)
        if chosen is tiff.TIFF:
            class_table.remove_beside(path, overwrite=overwrite)
    if chosen is tiff.TIFF and class_table.is_wanted(shown):
        class_table.write_beside(path, shown.legend)


def check_together(
    path: str | os.PathLike[str], infos: Sequence[ResultInfo], *, overwrite: bool
) -> Needs:
    """Check, as `check` does, that several results can be the variables of one zarr store."""
    if _suffix(path) != ".zarr":
        raise FlowtexError(
            f"{path}: only a plain .zarr store holds several outputs. For a file each, put "
            "{output} in the name."
        )
    each = [check(path, info, overwrite=overwrite) for info in infos]
    return Needs(max(needs.memory for needs in each), sum(needs.disk for needs in each))


def write_together(
    path: str | os.PathLike[str],
    results: Sequence[tuple[ResultInfo, Reader]],
    *,
    overwrite: bool = False,
    workers: int = 1,
) -> None:
    check_together(path, [info for info, _ in results], overwrite=overwrite)
    with publishing(path, None, overwrite=overwrite) as draft:
        zarr_store.write_all(draft, [_outward(*result) for result in results], workers)


def _outward(info: ResultInfo, read: Reader) -> tuple[ResultInfo, Reader]:
    """Convert a result from the ids that nodes use to those that users see."""
    return info.outward(), lambda box: info.outward_values(read(box))


def _suffix(path: str | os.PathLike[str]) -> str:
    name = Path(path).name.lower()
    suffix = next((suffix for suffix in FORMATS if name.endswith(suffix)), None)
    if suffix is None:
        given = Path(name).suffix
        problem = f"flowtex does not write '{given}' files" if given else "the name has no suffix"
        raise FlowtexError(f"{path}: {problem}. {suggest(given, FORMATS)}")
    return suffix


def _format(path: str | os.PathLike[str], info: ResultInfo) -> Format:
    chosen = FORMATS[_suffix(path)]
    if reason := chosen.refusal(info):
        able = [other for other in (".tif", ".zarr") if not FORMATS[other].refusal(info)]
        raise FlowtexError(f"{path}: {reason}. Write {' or '.join(able)} instead.")
    return chosen
