"""Read a TIFF's colour model, alpha, palette and no-data value from its tags."""

from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from flowtex.errors import FlowtexError
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import RGB, Raster, band_names, with_alpha

JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def with_tags(location: Location, raster: Raster, page: TiffPage) -> Raster:
    count, names = len(raster.bands), raster.bands
    extras = page.extrasamples if count == page.samplesperpixel else ()
    marked = enumerate(extras, count - len(extras))
    alpha = next((band for band, kind in marked if band and kind != EXTRASAMPLE.UNSPECIFIED), None)
    if alpha is not None:
        names = with_alpha(band_names(count - 1), alpha)
    if page.photometric == PHOTOMETRIC.RGB and count == page.samplesperpixel > 3:
        names = (*RGB, *names[3:])
    bits, premultiplied = page.bitspersample, EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return replace(
        raster,
        bands=names,
        model=_model(location, page),
        bits=bits if isinstance(bits, int) and raster.dtype.kind in "bu" else None,
        palette=_palette(page),
        lossy=page.compression in JPEG,
        alpha=alpha,
        alpha_kind="premultiplied" if premultiplied else "doubtful",
    )


def _model(location: Location, page: TiffPage) -> Any:
    """Return the colour model of the samples as the codec hands them over."""
    if "PhotometricInterpretation" not in page.tags:
        return "plain"
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        # YCbCr whatever the tag says, which the codec converts only if chroma is subsampled.
        (start,) = location.ranges([(max(page.dataoffsets), 47)])
        return "ycbcr" if start.startswith(b"\xff\x4f\xff\x51") and start[46] == 1 else "plain"
    converted = page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS and page.planarconfig == 1
    inks = page.samplesperpixel - len(page.extrasamples)
    models = {
        **dict.fromkeys(("MINISBLACK", "RGB", "PALETTE", "MASK"), "plain"),
        "MINISWHITE": "inverted",
        "SEPARATED": "cmyk" if inks == 4 else "plain",
        "YCBCR": "plain" if converted else "ycbcr",
    }
    if (space := getattr(page.photometric, "name", str(page.photometric))) in models:
        return models[space]
    raise FlowtexError(f"{location.name}: its colour space is {space}. Convert it to RGB or grey.")


def _palette(page: TiffPage) -> np.ndarray | None:
    """Return the palette, in 8 bits if it is an 8-bit one that was multiplied by 1, 256 or 257."""
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    colours = page.colormap.T
    if colours.max() < 256:
        return colours.astype(np.uint8)
    deep = (colours % 256).any() and (colours % 257).any()
    return colours if deep else (colours >> 8).astype(np.uint8)
