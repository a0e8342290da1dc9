"""What microscopes and slide scanners write into a TIFF: pixel size, channels, other files."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from xml.etree import ElementTree

from tifffile import TiffFile

from flowtex.io.image import Axis, Placement
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import band_names
from flowtex.io.units import Length, time_unit_named, unit_named

COARSEST_MICROGRAPH = 20.0
"""Micrometres. Coarser resolution tags, such as 72 or 300 dpi, describe a print, not a specimen."""


def own_ome(location: Location, tiff: TiffFile) -> str | None:
    """Of a set of OME-TIFFs, the images with planes in this one, from files of its own folder."""
    text = tiff.ome_metadata or ""
    if (named := re.search(r'MetadataFile="([^"/\\]+)"', text)) and location.path:
        companion = location.path.with_name(named[1])
        if companion.suffix == ".ome" and companion.is_file():
            text = companion.read_text(encoding="utf-8")
    if "FileName" not in text:
        return None
    root = ElementTree.fromstring(text)
    root.set("UUID", ElementTree.fromstring(tiff.ome_metadata or "").get("UUID", ""))
    for image in root.findall("{*}Image"):
        files = image.findall("{*}Pixels/{*}TiffData/{*}UUID")
        for file in files:
            file.set("FileName", PurePath(file.get("FileName", "").replace("\\", "/")).name)
            if file.get("FileName") == PurePath(location.name).name:
                file.text = root.get("UUID")
        if files and all(file.text != root.get("UUID") for file in files):
            root.remove(image)
    return ElementTree.tostring(root, "unicode")


def channel_names(tiff: TiffFile, series: int, count: int) -> tuple[str, ...]:
    pixels = _ome_pixels(tiff, series)
    names = [] if pixels is None else [each.get("Name") for each in pixels.iterfind("{*}Channel")]
    return band_names(count, names) if len(names) == count else ()


def _ome_pixels(tiff: TiffFile, series: int) -> ElementTree.Element | None:
    if tiff.series[series].kind != "ome" or not tiff.ome_metadata:
        return None
    return parsed(tiff.ome_metadata).findall("{*}Image/{*}Pixels[{*}TiffData]")[series]


parsed = lru_cache(maxsize=4)(ElementTree.fromstring)


def with_spacing(tiff: TiffFile, series: int, axis: Axis) -> Axis:
    pixels, imagej = _ome_pixels(tiff, series), tiff.imagej_metadata or {}
    if pixels is not None:
        key, usual = ("PhysicalSizeZ", "um") if axis.name == "z" else ("TimeIncrement", "s")
        step, unit = pixels.get(key), pixels.get(f"{key}Unit", usual)
    elif axis.name == "t":
        step, unit = imagej.get("finterval"), imagej.get("tunit", "s")
    else:  # ImageJ leaves out a spacing of 1.
        unit = imagej.get("zunit", imagej.get("unit", ""))
        step = imagej.get("spacing", unit and 1)
    if not step or float(step) <= 0:
        return axis
    named = time_unit_named if axis.name == "t" else unit_named
    return replace(axis, step=float(step), unit=named(unit))


def placement(tiff: TiffFile, series: int) -> Placement:
    sizes = [Length(float(size), unit_named(unit)) for size, unit in _pixel_sizes(tiff, series)]
    return Placement.of_pixels(sizes[0], sizes[-1]) if sizes else Placement()


def _pixel_sizes(tiff: TiffFile, series: int) -> list[tuple[float | str, str]]:
    """A pixel's width and, if it is told apart, its height. Each is a number and its unit."""
    page, imagej = tiff.series[series].keyframe, tiff.imagej_metadata or {}
    if (pixels := _ome_pixels(tiff, series)) is not None:
        keys = [key for key in ("PhysicalSizeX", "PhysicalSizeY") if key in pixels.attrib]
        return [(pixels.attrib[key], pixels.get(f"{key}Unit", "um")) for key in keys]
    if page.is_svs and (found := re.search(r"\|\s*MPP = (\d*[.,]?\d+)", page.description)):
        return [(found[1].replace(",", "."), "um")]
    across, down = page.resolution
    if unit_named(imagej.get("unit")) and across > 0 and down > 0:
        return [(1 / across, imagej["unit"]), (1 / down, imagej.get("yunit", imagej["unit"]))]
    scan, zeiss = (tiff.fei_metadata or {}).get("Scan", {}), tiff.sem_metadata or {}
    if told := [scan[key] for key in ("PixelWidth", "PixelHeight") if scan.get(key)]:
        return [(metres * 1e9, "nm") for metres in told]
    # Zeiss's other pixel size is that of an image 1,024 wide, whatever was stored.
    for key, times in ("ap_image_pixel_size", 1), ("ap_pixel_size", 1024 / page.imagewidth):
        if len(told := zeiss.get(key, ())) == 3:
            return [(told[1] * times, told[2])]
    length = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}.get(page.resolutionunit, 0)
    if "XResolution" in page.tags and min(across, down) * COARSEST_MICROGRAPH >= length > 0:
        return [(length / across, "um"), (length / down, "um")]
    return []
