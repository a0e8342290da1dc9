"""Read the shapes in a zip archive, which holds either Fiji's ROIs or shapefiles."""

import zipfile

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import FeatureCollection
from flowtex.io.labels.fiji import roi_features
from flowtex.io.labels.layers import read_layer
from flowtex.io.sources.location import Location

LARGEST_ROI = 2**26
"""The most bytes that one ROI may have, unpacked."""


def read_archive(location: Location, hyperstack: tuple[int, int]) -> FeatureCollection:
    """Read the shapes in a zip file. A single ROI counts as an archive of one."""
    with location.open() as file:
        if file.read(4) == b"Iout":
            return roi_features([b"Iout" + file.read(LARGEST_ROI)], hyperstack)
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        if shapefiles := [name for name in names if name.lower().endswith(".shp")]:
            return read_layer(location, shapefiles)
        if not (rois := [name for name in names if name.endswith(".roi")]):
            raise FlowtexError(
                f"{location.name}: it holds no shapefile and no ROIs from Fiji. Unpack it first."
            )
        if max(archive.getinfo(name).file_size for name in rois) > LARGEST_ROI:
            raise FlowtexError(f"{location.name}: a ROI is over {LARGEST_ROI:,} bytes long.")
        return roi_features(map(archive.read, rois), hyperstack)
