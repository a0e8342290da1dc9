"""Write a PNG row by row. The usual libraries would need the whole image in memory."""

import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.palette import palette
from flowtex.io.sinks.windows import (
    WINDOW,
    largest_label,
    map_ahead,
    summarise_windows,
    walk_memory,
)
from flowtex.io.units import METRES

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _INDEXED, _WITH_ALPHA = 0, 2, 3, 4
_UP = 2
"""This is PNG's filter that subtracts the row above, so a region's inside becomes zeros."""
_LARGEST_ID = 2**16 - 1
_BAND_BYTES = 48_000_000
_LONGEST_SIDE = 1_000_000
"""This is libpng's limit when reading."""


@dataclass(frozen=True)
class _Coding:
    colour_type: int
    depth: int
    pixel_bytes: int
    encode: Callable[[np.ndarray], np.ndarray]
    """It turns `(band, y, x)` into `(y, bytes of a row)`."""
    chunks: bytes = b""
    value_range: tuple[float, float] | None = None


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _label_coding(info: ResultInfo, read: Reader, workers: int) -> _Coding:
    largest = largest_label(info, read, workers)
    if largest > _LARGEST_ID:
        raise FlowtexError(
            f"a PNG holds ids up to {_LARGEST_ID:,}, and those of '{info.name}' reach {largest:,}. "
            "Write .tif or .zarr instead, which will reuse what is cached."
        )
    if largest > 255:
        # Some libraries add a band for a transparent grey, so a no-data value of 0 is not marked.
        clear = _chunk(b"tRNS", struct.pack(">H", info.nodata)) if info.nodata else b""
        return _Coding(
            _GREY, 16, 2, lambda ids: ids[0].astype(">u2", order="C").view(np.uint8), clear
        )
    # With 16 colours or fewer, Pillow would repack the ids into fewer bits when saving a copy.
    colours = _chunk(b"PLTE", palette(range(256), info.legend).tobytes())
    clear = _chunk(b"tRNS", b"\xff" * info.nodata + b"\0")
    return _Coding(_INDEXED, 8, 1, lambda ids: ids[0], colours + clear)


def _picture_coding(info: ResultInfo, read: Reader, workers: int) -> _Coding:
    def extent(data: np.ndarray) -> tuple[float, float, bool]:
        finite = np.isfinite(data)
        return (
            float(data.min(initial=np.inf, where=finite)),
            float(data.max(initial=-np.inf, where=finite)),
            bool(np.isnan(data).any()),
        )

    lows, highs, holes = zip(*summarise_windows(extent, info, read, workers), strict=True)
    low, high, alpha = min(lows), max(highs), any(holes)
    # Probabilities and colours keep their meaning; anything else is stretched to be seen.
    if (low >= 0 and 0.25 < high <= 1) or low > high:
        low, high = 0.0, 1.0
    elif low == high:
        low, high = min(low, 0.0), max(high, 1.0)

    def encode(data: np.ndarray) -> np.ndarray:
        bands = list(np.nan_to_num(np.interp(data, (low, high), (0.5, 255.5))).astype(np.uint8))
        if alpha:
            bands.append(np.where(np.isnan(data).any(0), np.uint8(0), np.uint8(255)))
        return np.stack(bands, -1).reshape(data.shape[1], -1)

    colour_type = (_RGB if fmt.band_count(info) == 3 else _GREY) + alpha * _WITH_ALPHA
    return _Coding(colour_type, 8, fmt.band_count(info) + alpha, encode, value_range=(low, high))


def _header(info: ResultInfo, coding: _Coding) -> bytes:
    height, width = info.shape[-2:]
    facts: dict[str, Any] = fmt.record(info)
    if coding.value_range:
        facts["range"] = coding.value_range
    chunks = [
        _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, coding.depth, coding.colour_type)),
        coding.chunks,
        _chunk(b"tEXt", b"flowtex\0" + json.dumps(facts).encode()),
    ]
    if metres := METRES.get(info.placement.unit or ""):
        down, across = (round(1 / (size * metres)) for size in info.placement.pixel_size)
        if min(down, across) >= 100 and max(down, across) < 2**31:  # whole pixels to the metre
            chunks.append(_chunk(b"pHYs", struct.pack(">IIB", across, down, 1)))
    return _SIGNATURE + b"".join(chunks)


def _band_rows(row_bytes: int) -> int:
    """Return how many rows to encode at once. A power of two never straddles the cache's chunks."""
    return min(WINDOW, 1 << (_BAND_BYTES // row_bytes).bit_length() - 1)


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    coding = (_label_coding if info.labels else _picture_coding)(info, read, workers)
    height, width = info.shape[-2:]
    row_bytes = width * coding.pixel_bytes
    rows = _band_rows(row_bytes)
    # Column 0 names each row's filter, and row 0 is the last row of the band before.
    band = np.zeros((min(rows, height) + 1, 1 + row_bytes), np.uint8)
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)

    def fill(box: Box) -> None:
        columns = slice(1 + box.left * coding.pixel_bytes, 1 + box.right * coding.pixel_bytes)
        band[1 : 1 + box.shape[0], columns] = coding.encode(read(box).reshape(-1, *box.shape))

    with path.open("wb") as file:
        file.write(_header(info, coding))
        for top in range(0, height, rows):
            count = min(rows, height - top)
            list(map_ahead(fill, Box(top, 0, top + count, width).tiles(WINDOW), info, workers))
            few = max(1, 1_000_000 // row_bytes)
            for start in range(0, count, few):
                filtered = np.diff(band[start : min(start + few, count) + 1], axis=0)
                filtered[:, 0] = _UP
                if packed := deflate.compress(filtered.data):
                    file.write(_chunk(b"IDAT", packed))
            band[0] = band[count]
        file.write(_chunk(b"IDAT", deflate.flush()))


def _refusal(info: ResultInfo) -> str | None:
    if fmt.band_count(info) not in ((1,) if info.labels else (1, 3)):
        return f"a PNG holds one plane of labels, or 1 or 3 of floats, and {fmt.described(info)}"
    if info.numbered and info.legend:
        return "a PNG cannot hold classified objects, but only their classes (--output labels)"
    if max(info.shape[-2:]) > _LONGEST_SIDE:
        return f"few programs open a PNG with a side over {_LONGEST_SIDE:,} pixels"
    return None


def _needs(info: ResultInfo) -> fmt.Needs:
    height, width = info.shape[-2:]
    pixel_bytes = info.dtype.itemsize if info.labels else fmt.band_count(info) + 1
    band = min(min(height, WINDOW) * width * pixel_bytes, _BAND_BYTES)
    disk = min(fmt.stored_bytes(info), height * (width * pixel_bytes + 1) + 1_000_000)
    return fmt.Needs(band + 2 * walk_memory(info), disk)


def _tail(seal: str) -> bytes:
    return _chunk(b"tEXt", b"Comment\0" + seal.encode()) + _chunk(b"IEND", b"")


PNG = fmt.Format(_refusal, _needs, _write, _tail)
