"""Which values a mask holds, and whether they are classes or the blur between classes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import psutil

from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import Patch
from flowtex.io.labels.unlabelled import TOPS
from flowtex.io.runs import runs
from flowtex.io.sources.source import RasterSource

MOST_COLOURS = 256
FEWEST_BLENDS = 4
MEND = (
    "Draw with a hard pencil, resize by nearest neighbour only, and save as PNG or TIFF "
    "from the original drawing."
)


def codes(name: str, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """One whole number a pixel: the id, or for a colour `0xRRGGBB`. Anything where not `valid`."""
    if len(pixels) == 3:
        if pixels.dtype.kind != "u" and not (pixels.dtype.kind == "i" and pixels.max() < 256):
            raise FlowtexError(
                f"{name}: labels are one band of ids, or colours in 8 or 16 bits, and this is "
                f"three bands of {pixels.dtype}."
            )
        eight = pixels >> 8 if pixels.dtype == np.uint16 else pixels
        red, green, blue = eight.astype(np.uint32)
        return red << 16 | green << 8 | blue
    if pixels.dtype.kind in "iu":
        return pixels[0]
    values = pixels[0] if valid is None else np.where(valid, pixels[0], 0)
    with np.errstate(invalid="ignore"):
        ids = values.astype(np.int64)
    if (wrong := values[ids != values]).size:
        raise FlowtexError(
            f"{name}: labels are whole numbers, and this holds {wrong[0]:g}. "
            "If it was resized, use nearest neighbour."
        )
    return ids


def labelled(patch: Patch, as_stored: bool) -> np.ndarray | None:
    """Where a mask has data. Even `as_stored`, a NaN or a negative no-data value is no class."""
    pixels, valid = patch
    if valid is None or not as_stored:
        return valid
    return valid | ((pixels >= 0) & (pixels < 2**32)).all(0)


def census(mask: RasterSource, as_stored: bool) -> Counter[int]:
    """The pixels of each of the `codes`. Raises if most of them only fringe the others."""
    info, coloured = mask.info, len(mask.info.channels) == 3
    if info.chunk_bytes > psutil.virtual_memory().available:
        raise FlowtexError(
            f"{info.name}: decoding it takes {size_text(info.chunk_bytes)}, more than is free. "
            "Convert it to a tiled TIFF or zarr."
        )
    area: Counter[int] = Counter()
    border: Counter[int] = Counter()
    for patch in _patches(mask):
        valid = labelled(patch, as_stored)
        values = codes(info.name, patch.pixels, valid)
        found = _areas(values.ravel() if valid is None else values[valid])
        area.update(found)
        if len(found) > 1:
            # Strokes lie on 0 or, whatever it turns out to mean, on what covers most.
            commonest = max(found, key=found.__getitem__)
            drawn = values != (commonest if _may_be_ground(mask, commonest) else 0)
            edges = _beside_another(values, drawn if valid is None else drawn & valid)
            border.update(_areas(values[edges]))
        if coloured and len(area.keys() - {0}) > MOST_COLOURS:
            raise FlowtexError(
                f"{info.name}: it has over {MOST_COLOURS} colours, so it is a photograph, or a "
                f"mask that was anti-aliased or saved with loss. {MEND}"
            )
    _check_blur(mask, {value: area[value] for value in area if value}, border)
    return area


def _may_be_ground(mask: RasterSource, code: int) -> bool:
    palette = mask.raster.palette
    if palette is not None and 0 <= code < len(palette) and len(set(palette[code, :3])) == 1:
        return True
    return code < 0 or code in (*TOPS, 0xFFFFFF)


def _check_blur(mask: RasterSource, area: dict[int, int], border: Counter[int]) -> None:
    info, coloured = mask.info, len(mask.info.channels) == 3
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


def _patches(mask: RasterSource) -> Iterator[Patch]:
    if mask.info.windowed:
        return map(mask.read, mask.info.box.tiles(1024))
    return (patch for _, patch in mask.pieces(2**20 // mask.info.width + 8))


def _areas(values: np.ndarray) -> dict[int, int]:
    starts, lengths = runs(values)
    found, which = np.unique(values[starts], return_inverse=True)
    counts = np.bincount(which, lengths)
    return dict(zip(found.tolist(), counts.astype(int).tolist(), strict=True))


def _beside_another(values: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The `drawn` pixels that touch another label. A thin scribble touches only the ground."""
    beside = np.zeros(values.shape, bool)
    for first, second in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        differ = (values[first] != values[second]) & drawn[first] & drawn[second]
        beside[first] |= differ
        beside[second] |= differ
    return beside
