"""Which values a mask holds, and whether they are classes or the blur between classes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import psutil

from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import Patch
from flowtex.io.runs import runs
from flowtex.io.sources.source import RasterSource

MOST_COLOURS = 256
FEWEST_BLENDS = 4
MEND = (
    "Draw with a hard pencil, resize by nearest neighbour only, and save as PNG or TIFF "
    "from the original drawing."
)


def codes(name: str, patch: Patch) -> np.ndarray:
    """One unsigned number a pixel, 0 at no data: the id, or for a colour `0xRRGGBB`."""
    pixels, valid = patch
    if len(pixels) == 3:
        if pixels.dtype.kind != "u" and not (pixels.dtype.kind == "i" and pixels.max() < 256):
            raise FlowtexError(
                f"{name}: labels are one band of ids, or colours in 8 or 16 bits, and this is "
                f"three bands of {pixels.dtype}."
            )
        eight = pixels >> 8 if pixels.dtype == np.uint16 else pixels
        red, green, blue = eight.astype(np.uint32)
        values = red << 16 | green << 8 | blue
    else:
        values = pixels[0]
    if valid is not None:
        values = np.where(valid, values, 0)
    if values.dtype.kind == "u" and values.itemsize <= 4:
        return values
    with np.errstate(invalid="ignore"):
        ids = values.astype(np.uint32)
    if (wrong := values[ids != values]).size:
        raise FlowtexError(
            f"{name}: labels are whole numbers from 1, with 0 for unlabelled, and this holds "
            f"{wrong[0]:g}. If it was resized, use nearest neighbour."
        )
    return ids


def census(mask: RasterSource) -> np.ndarray:
    """The sorted `codes` in use, without 0. Raises if most of them only fringe the others."""
    info, coloured = mask.info, len(mask.info.channels) == 3
    if info.chunk_bytes > psutil.virtual_memory().available:
        raise FlowtexError(
            f"{info.name}: decoding it takes {size_text(info.chunk_bytes)}, more than is free. "
            "Convert it to a tiled TIFF or zarr."
        )
    area: Counter[int] = Counter()
    border: Counter[int] = Counter()
    for patch in _patches(mask):
        values = codes(info.name, patch)
        if not values.any():
            continue
        area.update(_areas(values.ravel()))
        border.update(_areas(values[_beside_another(values)]))
        if coloured and len(area.keys() - {0}) > MOST_COLOURS:
            raise FlowtexError(
                f"{info.name}: it has over {MOST_COLOURS} colours, so it is a photograph, or a "
                f"mask that was anti-aliased or saved with loss. {MEND}"
            )
    del area[0]
    blends = [value for value in area if border[value] > 0.8 * area[value]]
    solid = len(area) - len(blends)
    # Where the fringe is most of the image, it is a speckled map: unless every grey is in use.
    thin = 2 * sum(area[value] for value in blends) < info.box.area
    greys = info.dtype == np.uint8 and mask.raster.palette is None and len(blends) > 128
    suspect = coloured or mask.location is not None
    if suspect and len(blends) >= max(FEWEST_BLENDS, solid + 1) and (thin or greys):
        raise FlowtexError(
            f"{info.name}: {len(blends)} of its {len(area)} {'colours' if coloured else 'values'} "
            f"lie only along edges, so it is a photograph, or a mask that was anti-aliased or "
            f"saved with loss. {MEND}"
        )
    return np.array(sorted(area), np.uint32)


def _patches(mask: RasterSource) -> Iterator[Patch]:
    if mask.info.windowed:
        return map(mask.read, mask.info.box.tiles(1024))
    return (patch for _, patch in mask.pieces(2**20 // mask.info.width + 8))


def _areas(values: np.ndarray) -> dict[int, int]:
    starts, lengths = runs(values)
    found, which = np.unique(values[starts], return_inverse=True)
    counts = np.bincount(which, lengths)
    return dict(zip(found.tolist(), counts.astype(int).tolist(), strict=True))


def _beside_another(values: np.ndarray) -> np.ndarray:
    """Labelled pixels that touch another label. A thin scribble touches only unlabelled ones."""
    beside, labelled = np.zeros(values.shape, bool), values > 0
    for first, second in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        differ = (values[first] != values[second]) & labelled[first] & labelled[second]
        beside[first] |= differ
        beside[second] |= differ
    return beside
