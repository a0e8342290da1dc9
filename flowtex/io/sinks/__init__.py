"""Write a finished result to a file, whose suffix picks the format."""

import os
from pathlib import Path

from flowtex.errors import FlowtexError, suggest
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import areas, geojson, ome_zarr, png, tiff, zarr_store
from flowtex.io.sinks.format import Format, Needs
from flowtex.io.sinks.publish import check_place, publishing

__all__ = ["FORMATS", "Needs", "check", "write"]

FORMATS: dict[str, Format] = {
    ".ome.tif": tiff.OME_TIFF,
    ".ome.tiff": tiff.OME_TIFF,
    ".ome.zarr": ome_zarr.OME_ZARR,
    ".png": png.PNG,
    ".tif": tiff.TIFF,
    ".tiff": tiff.TIFF,
    ".zarr": zarr_store.ZARR,
    ".geojson": geojson.GEOJSON,
    ".csv": areas.CSV,
}
"""By suffix, the longer before any that it ends in."""


def check(path: str | os.PathLike[str], info: ResultInfo, *, overwrite: bool) -> Needs:
    """What writing `info` to `path` will take. Raises if it cannot or may not be done."""
    chosen = _format(path, info)
    check_place(path, chosen.tail, overwrite=overwrite)
    return chosen.needs(info)


def write(
    path: str | os.PathLike[str],
    info: ResultInfo,
    read: Reader,
    *,
    overwrite: bool = False,
    workers: int = 1,
) -> None:
    """Stream a result to `path`, where it appears only when whole."""
    chosen = _format(path, info)
    with publishing(path, chosen.tail, overwrite=overwrite) as draft:
        chosen.write(draft, info, read, workers)


def _format(path: str | os.PathLike[str], info: ResultInfo) -> Format:
    name = Path(path).name.lower()
    suffix = next((suffix for suffix in FORMATS if name.endswith(suffix)), None)
    if suffix is None:
        given = Path(name).suffix
        problem = f"flowtex does not write '{given}' files" if given else "the name has no suffix"
        raise FlowtexError(f"{path}: {problem}. {suggest(given, FORMATS)}")
    if reason := FORMATS[suffix].refusal(info):
        able = [other for other in (".tif", ".zarr") if not FORMATS[other].refusal(info)]
        raise FlowtexError(f"{path}: {reason}. Write {' or '.join(able)} instead.")
    return FORMATS[suffix]
