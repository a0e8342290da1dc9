"""Refuse a TIFF with damage that tifffile does not report: truncation, or impossible sizes."""

import math
import re
import struct

from tifffile import TiffFile, TiffFileError, TiffTag

from flowtex.errors import FlowtexError
from flowtex.io.sources.location import damaged
from flowtex.io.sources.raster import check_size

MAX_PLANES = 10**7


def check_header(name: str, tiff: TiffFile) -> None:
    if not tiff.pages:
        raise damaged(name, "it lists no image")
    first = tiff.pages.first
    check_size(name, first.imagelength, first.imagewidth, first.samplesperpixel)
    if (planes := _planes_claimed(first.description)) > MAX_PLANES:
        raise FlowtexError(
            f"{name}: the header claims {planes:,} planes, over the limit of {MAX_PLANES:,}. "
            "If that is true, export the plane that you need."
        )
    _check_ends(name, tiff)


def _planes_claimed(ome: str) -> int:
    """Count the planes of all the images of an OME-TIFF, by their sizes or their lists of pages."""
    by_size = sum(
        math.prod(map(int, re.findall(r"Size[CTZ]\s*=\s*.(\d+)", pixels)))
        for pixels in re.findall(r"Pixels\s[^>]*", ome)
    )
    return max(by_size, sum(map(int, re.findall(r"(?:PlaneCount|NumPlanes)\s*=\s*.(\d+)", ome))))


def _check_ends(name: str, tiff: TiffFile) -> None:
    """Refuse a file whose tags or pages lie past its end. tifffile would silently skip them."""
    first, layout, file = tiff.pages.first, tiff.tiff, tiff.filehandle

    def number(offset: int, form: str) -> int:
        file.seek(offset)
        return struct.unpack(form, file.read(struct.calcsize(form)))[0]

    for n in range(number(first.offset, layout.tagnoformat)):
        try:
            TiffTag.fromfile(tiff, offset=first.offset + layout.tagnosize + n * layout.tagsize)
        except TiffFileError as error:
            if "offset" in str(error):
                raise damaged(name, "a tag lies past its end") from error
    # ImageJ lists no page beyond 4 GB.
    if file.size < 2**32 and number(tiff.pages.next_page_offset or 0, layout.offsetformat):
        raise damaged(name, f"the page after page {len(tiff.pages)} is missing")
