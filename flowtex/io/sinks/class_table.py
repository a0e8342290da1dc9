"""Write a GeoTIFF's class names as a raster attribute table, which QGIS shows as its legend.

GDAL reads a table inside the TIFF only since 3.12, so it is also in an `.aux.xml` beside it.
"""

import os
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from flowtex.errors import FlowtexError
from flowtex.io.image import Legend
from flowtex.io.result import ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.palette import colour_of
from flowtex.io.sinks.publish import replacing
from flowtex.io.sinks.seal import seal_of

PLACEHOLDER = "CLASS_TABLE"
"""A metadata item that keeps room for the table in the header while GDAL copies the file."""
_FIELDS = {"Value": (0, 5), "Class": (2, 2), "Red": (0, 6), "Green": (0, 7), "Blue": (0, 8)}
"""GDAL's codes for each column's type and usage."""
_ADDED_BY_GIS = {"PAMDataset", "PAMRasterBand", "Metadata", "Histograms", "Description"}
"""Elements of an `.aux.xml` that a GIS adds by itself, on opening the image."""


def is_wanted(info: ResultInfo) -> bool:
    is_class_map = info.legend and not info.numbered and not fmt.unless_one_label_band(info)
    return bool(info.placement.on_a_map and is_class_map)


def _table(legend: Legend) -> Element:
    table = Element("GDALRasterAttributeTable", tableType="thematic")
    for index, (name, codes) in enumerate(_FIELDS.items()):
        column = SubElement(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), (name, *codes), strict=True):
            SubElement(column, tag).text = str(value)
    for index, label in enumerate(sorted(legend)):
        row = SubElement(table, "Row", index=str(index))
        for value in (label, legend[label].name, *colour_of(label, legend)):
            SubElement(row, "F").text = str(value)
    return table


def _item(legend: Legend) -> str:
    item = Element("Item", name="DEFAULT_RASTER_ATTRIBUTE_TABLE", sample="0", role="rat")
    item.append(_table(legend))
    return ElementTree.tostring(item).decode()


def room(legend: Legend) -> str:
    return "-" * len(_item(legend))


def embed(path: Path, legend: Legend) -> None:
    """Put the table in the place of `PLACEHOLDER`."""
    import tifffile

    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages.first.tags["GDAL_METADATA"]
        before, after = re.split(f'<Item name="{PLACEHOLDER}">-+</Item>', tag.value)
        tag.overwrite((before + _item(legend) + after).encode())


def _beside(path: str | os.PathLike[str]) -> Path:
    return Path(f"{Path(path).expanduser()}.aux.xml")


def _seal(dataset: Element) -> str:
    """Return a checksum of the names and colours, which a GIS's statistics leave unchanged."""
    cells = [each.text or "" for tag in ("Category", "F") for each in dataset.iter(tag)]
    return seal_of("\0".join(cells).encode())


def write_beside(path: str | os.PathLike[str], legend: Legend) -> None:
    dataset = Element("PAMDataset")
    band = SubElement(dataset, "PAMRasterBand", band="1")
    categories = SubElement(band, "CategoryNames")
    for label in range(max(legend) + 1):
        SubElement(categories, "Category").text = legend[label].name if label in legend else ""
    band.append(_table(legend))
    SubElement(SubElement(band, "Metadata"), "MDI", key="checksum").text = _seal(dataset)
    with replacing(_beside(path)) as draft:
        draft.write_bytes(ElementTree.tostring(dataset))


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise if the file beside `path` holds anyone's work, such as other names or a CRS."""
    sidecar = _beside(path)
    try:
        dataset = ElementTree.parse(sidecar).getroot()
    except FileNotFoundError:
        return
    except (OSError, ElementTree.ParseError):
        dataset = Element("unreadable")
    harmless = set(_ADDED_BY_GIS)
    if dataset.findtext(".//MDI[@key='checksum']") == _seal(dataset):
        harmless |= {"CategoryNames", "GDALRasterAttributeTable"}
    parts = [dataset, *dataset, *dataset.iterfind("PAMRasterBand/*")]
    if any(part.tag not in harmless for part in parts):
        raise FlowtexError(
            f"{sidecar}: flowtex did not write this, or it has been changed since, and a GIS would "
            f"apply it to {Path(path).name}. Use another name, or --overwrite to replace it."
        )


def remove_beside(path: str | os.PathLike[str], *, overwrite: bool) -> None:
    """Remove the `.aux.xml` of an earlier output, whose names and statistics no longer hold."""
    if not overwrite:
        check_replaceable(path)
    _beside(path).unlink(missing_ok=True)
