"""Pixel size and channel names, as microscopes and slide scanners write them into a TIFF."""

import re
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from flowtex.io.image import Placement
from flowtex.io.sources.raster import band_names

if TYPE_CHECKING:
    from tifffile import TiffFile

UNITS = {
    "pm": "picometer",
    "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": "angstrom",
    "nm": "nanometer",
    **dict.fromkeys(("\N{MICRO SIGN}m", r"\u00B5m", "um", "micron", "microns"), "micrometer"),
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
    "in": "inch",
    "ft": "foot",
}
COARSEST_MICROGRAPH = 20.0
"""Micrometres. Coarser resolution tags, such as 72 or 300 dpi, describe a print, not a specimen."""


def microscope_placement(tiff: "TiffFile", series: int) -> Placement:
    wide, tall, unit = _pixel_size(tiff, series)
    if not (wide > 0 and tall > 0 and unit):
        return Placement()
    return Placement((wide, 0.0, 0.0, 0.0, tall, 0.0), unit=unit)


def channel_names(tiff: "TiffFile", series: int, count: int) -> tuple[str, ...]:
    pixels = _ome_pixels(tiff, series)
    names = [] if pixels is None else [each.get("Name") for each in pixels.iterfind("{*}Channel")]
    return band_names(count, names) if len(names) == count else ()


def _ome_pixels(tiff: "TiffFile", series: int) -> ElementTree.Element | None:
    if tiff.series[series].kind != "ome" or not tiff.ome_metadata:
        return None
    return ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")[series]


def _pixel_size(tiff: "TiffFile", series: int) -> tuple[float, float, str | None]:
    page = tiff.series[series].keyframe
    if (pixels := _ome_pixels(tiff, series)) is not None:
        wide = float(pixels.get("PhysicalSizeX", 0))
        unit = UNITS.get(pixels.get("PhysicalSizeXUnit", "um"))
        return wide, float(pixels.get("PhysicalSizeY", wide)), unit
    if page.is_svs and (found := re.search(r"\|MPP = (\d*\.?\d+)", page.description)):
        return float(found[1]), float(found[1]), "micrometer"
    across, down = page.resolution
    if not (across > 0 and down > 0):
        return 0, 0, None
    if tiff.imagej_metadata and "unit" in tiff.imagej_metadata:
        return 1 / across, 1 / down, UNITS.get(tiff.imagej_metadata["unit"])
    length = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}.get(page.resolutionunit, 0)
    if "XResolution" not in page.tags or length / across > COARSEST_MICROGRAPH:
        return 0, 0, None
    return length / across, length / down, "micrometer"
