"""Read the metadata that microscopes and slide scanners write into a TIFF."""

import re
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from flowtex.io.sources.headers import Spacings
from flowtex.io.sources.location import Location
from flowtex.io.units import Length, time_unit_named, unit_named

COARSEST_MICROGRAPH = 20.0
"""A resolution tag that is coarser than this many micrometres, as 300 dpi is, describes a print."""


def companion_of(location: Location, tiff: TiffFile) -> Path | None:
    """Return the file beside an OME-TIFF that holds the metadata of its whole set."""
    named = re.search(r'MetadataFile="([^"/\\]+\.ome)"', tiff.ome_metadata or "")
    file = location.path.with_name(named[1]) if named and location.path else None
    return file if file and file.is_file() else None


def own_ome(location: Location, tiff: TiffFile, companion: Path | None) -> str | None:
    """Return the OME-XML of a set of files, cut down to the images that have planes in this one.

    The names of the other files lose their folders. Return None if the XML names no files.
    """
    text = companion.read_text(encoding="utf-8") if companion else tiff.ome_metadata or ""
    if "FileName" not in text:
        return None
    root = ElementTree.fromstring(text)
    root.set("UUID", ElementTree.fromstring(tiff.ome_metadata or "").get("UUID", ""))
    for image in root.findall("{*}Image"):
        files = image.findall("{*}Pixels/{*}TiffData/{*}UUID")
        for file in files:
            file.set("FileName", PureWindowsPath(file.get("FileName", "")).name)
            if file.get("FileName") == PurePath(location.name).name:
                file.text = root.get("UUID")
        if files and all(file.text != root.get("UUID") for file in files):
            root.remove(image)
    return ElementTree.tostring(root, "unicode")


def own_position(tiff: TiffFile) -> TiffPageSeries:
    """Cut a Micro-Manager acquisition down to the stage position of this file, if it has only one.

    tifffile joins the files of all positions, and pads an acquisition that was stopped early.
    """
    series, page = tiff.series[0], tiff.series[0].keyframe
    pages: Any = np.fromiter(series, object).reshape(series.shape[: -page.ndim])
    positions, axes = set(tiff.micromanager_metadata["IndexMap"][:, 3]), series.axes  # type: ignore[index]
    if "R" in axes and len(positions) == 1:
        pages, axes = np.array(pages.take(positions.pop(), axes.index("R"))), axes.replace("R", "")
    last = np.argwhere(pages != None).max(axis=0)  # noqa: E711, as this compares each page
    pages = pages[..., *map(slice, last + 1)]
    layout = pages.shape + page.shape, page.dtype, axes
    return TiffPageSeries([*pages.flat], *layout, parent=tiff, kind="mmstack", multifile=True)


def channel_names(tiff: TiffFile, series: int) -> list[Any]:
    if (pixels := _ome_pixels(tiff, series)) is None:
        return _summary(tiff).get("ChNames", [])
    return [each.get("Name") for each in pixels.iterfind("{*}Channel")]


def _ome_pixels(tiff: TiffFile, series: int) -> ElementTree.Element | None:
    if tiff.series[series].kind not in ("ome", "mmstack") or not tiff.ome_metadata:
        return None
    images = parse_xml(tiff.ome_metadata).findall("{*}Image/{*}Pixels[{*}TiffData]")
    return images[series] if images else None


parse_xml = lru_cache(maxsize=4)(ElementTree.fromstring)


def _summary(tiff: TiffFile) -> dict[str, Any]:
    """Return what Micro-Manager notes of an acquisition, and of the first image in this file."""
    notes = tiff.pages.first.tags.valueof("MicroManagerMetadata", {})
    return (tiff.micromanager_metadata or {}).get("Summary", {}) | notes


def spacings(tiff: TiffFile, series: int) -> Spacings:
    """Return the distances between pixels, slices and frames that the file gives."""
    imagej = tiff.imagej_metadata or {}
    if (pixels := _ome_pixels(tiff, series)) is not None:
        keys = {dim: f"PhysicalSize{dim.upper()}" for dim in "xyz"} | {"t": "TimeIncrement"}
        given: dict[str, Any] = {
            dim: (pixels.get(key), pixels.get(f"{key}Unit", "s" if dim == "t" else "um"))
            for dim, key in keys.items()
        }
    elif notes := _summary(tiff):
        # Its resolution tags count centimetres under ImageJ's unit um, and say 1 um for no size.
        given = {
            "x": (notes.get("PixelSizeUm", notes.get("PixelSize_um")), "um"),
            "z": (abs(float(notes.get("z-step_um") or 0)), "um"),
            "t": (notes.get("Interval_ms"), "ms"),
        }
    else:
        unit = imagej.get("zunit", imagej.get("unit", ""))
        given = {
            **dict(zip("xy", _pixel_sizes(tiff, series), strict=False)),
            "z": (imagej.get("spacing"), unit),  # ImageJ's default of 1 is not stored, nor known.
            "t": (imagej.get("finterval"), imagej.get("tunit", "s")),
        }
    return {
        dim: Length(float(size), (time_unit_named if dim == "t" else unit_named)(unit))
        for dim, (size, unit) in given.items()
        if size
    }


def _pixel_sizes(tiff: TiffFile, series: int) -> list[tuple[Any, str]]:
    """Return a pixel's width and, if it is given apart, its height, each with its unit."""
    page, imagej = tiff.series[series].keyframe, tiff.imagej_metadata or {}
    if page.is_svs and (found := re.search(r"\|\s*MPP = (\d*[.,]?\d+)", page.description)):
        return [(found[1].replace(",", "."), "um")]
    across, down = page.resolution
    if unit_named(imagej.get("unit")) and across > 0 and down > 0:
        return [(1 / across, imagej["unit"]), (1 / down, imagej.get("yunit", imagej["unit"]))]
    scan, zeiss = (tiff.fei_metadata or {}).get("Scan", {}), tiff.sem_metadata or {}
    if stated := [scan[key] for key in ("PixelWidth", "PixelHeight") if scan.get(key)]:
        return [(metres * 1e9, "nm") for metres in stated]
    # Zeiss's other pixel size is that of an image 1,024 wide, whatever was stored.
    for key, times in ("ap_image_pixel_size", 1), ("ap_pixel_size", 1024 / page.imagewidth):
        if len(stated := zeiss.get(key, ())) == 3:
            return [(stated[1] * times, stated[2])]
    length = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}.get(page.resolutionunit, 0)
    if "XResolution" in page.tags and min(across, down) * COARSEST_MICROGRAPH >= length > 0:
        return [(length / across, "um"), (length / down, "um")]
    return []
