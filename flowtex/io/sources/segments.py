"""Windows of a TIFF's samples, from just the tiles or strips they touch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile
from tifffile import TiffPage, TiffPageSeries

from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.io.sources import recent
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.raster import LARGEST_WINDOWED_CHUNK, Raster, band_names, check_size, picked

WIDEST_WINDOWED_STRIP = 2048


def series_raster(
    location: Location, series: TiffPageSeries, axes: Axes, which: tuple[int, int]
) -> Raster:
    """The stored numbers, by the cheapest way the layout allows. `which` is series and level."""
    page, name = series.keyframe, location.name
    if page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise FlowtexError(
            f"{name}: cannot decode {page.bitspersample}-bit samples with compression "
            f"{page.compression!r}. Export the image again with deflate, LZW or none."
        )
    if location.path and page.is_final and series.dataoffset is not None:
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        return mapped_raster(name, location.path, series.dataoffset, stored, axes)
    leading = axes.y - page.axes.index("Y")
    if (
        leading >= 0
        and series.shape[leading:] in (page.shape, (*page.shape, 1))
        and axes.x == leading + page.axes.index("X")
        and page.imagedepth == 1
        and len(series) == math.prod(series.shape[:leading])
    ):
        return _by_segments(location, series, axes)
    return _whole(location, series, axes, which)


def _by_segments(location: Location, series: TiffPageSeries, axes: Axes) -> Raster:
    page, dtype, chunk = series.keyframe, series.dtype, _chunk(series.keyframe)
    check_size(location.name, axes.height, axes.width, axes.count, chunk)
    # Number each page's samples, and pick among the numbers as a window picks among pixels.
    shape = [1 if axis in (axes.y, axes.x) else size for axis, size in enumerate(axes.shape)]
    numbers = np.arange(math.prod(shape)).reshape(shape)[axes.index(Box(0, 0, 1, 1))]
    page_of, sample_of = np.divmod(axes.arranged(numbers).ravel(), page.samplesperpixel)
    pages = {}
    for number in set(page_of.tolist()):
        if (frame := series[number]) is None or frame.parent is not page.parent:
            raise FlowtexError(f"{location.name}: this plane is missing, or is in another file.")
        pages[number] = Segments(location, frame)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = np.empty((len(bands), *box.shape), dtype)
        for number, segments in pages.items():
            wanted = zip(bands, window, strict=True)
            segments.read(
                box, [(int(sample_of[n]), out) for n, out in wanted if page_of[n] == number]
            )
        return window

    windowed = math.prod(chunk) <= LARGEST_WINDOWED_CHUNK
    windowed &= page.is_tiled or axes.width <= WIDEST_WINDOWED_STRIP
    memory = 3 * math.prod(chunk) * page.shaped[-1] * dtype.itemsize  # Encoded, decoded, unpacked.
    if not windowed:  # A row of chunks, and the row before it.
        rows = min(2 * chunk[0], axes.height)
        memory += rows * axes.width * axes.count * dtype.itemsize
    names = band_names(axes.count)
    return Raster(axes.height, axes.width, names, dtype, fetch, chunk, memory, windowed)


def _whole(
    location: Location, series: TiffPageSeries, axes: Axes, which: tuple[int, int]
) -> Raster:
    """For an array whose rows or columns run across pages."""
    check_size(location.name, axes.height, axes.width, axes.count, axes.shape)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        with location.open() as file, tifffile.TiffFile(file, _multifile=False) as tiff:
            array = tiff.series[which[0]].levels[which[1]].asarray(maxworkers=1)
        return picked(axes.arranged(array[axes.index(box)]), bands)

    size, names = (axes.height, axes.width), band_names(axes.count)
    return Raster(*size, names, series.dtype, fetch, size, 3 * series.nbytes, windowed=False)


class Segments:
    """One page. It holds no open file, so any number of them can serve any number of threads."""

    def __init__(self, location: Location, page: Any) -> None:
        key: TiffPage = page.keyframe
        self.location, self.decode, self.token = location, key.decode, object()
        self.tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
        self.offsets, self.counts = page.dataoffsets, page.databytecounts
        planes, _, height, width, self.interleaved = key.shaped
        self.chunk = _chunk(key)
        self.down, self.across = cells(height, self.chunk[0]), cells(width, self.chunk[1])
        self.fill = np.array(key.nodata).astype(key.dtype)

        needed, listed = planes * self.down * self.across, min(len(self.offsets), len(self.counts))
        if listed < needed:
            cause = f"{width:,} x {height:,} pixels need {needed:,} blocks, and it lists {listed:,}"
            raise damaged(location.name, cause)
        end, size = max(map(sum, zip(self.offsets, self.counts, strict=False))), location.size()
        if end > size:
            raise damaged(location.name, f"it has {size:,} bytes of {end:,}")

    def read(self, box: Box, wanted: Sequence[tuple[int, np.ndarray]]) -> None:
        """Fill each `(sample, plane)` with that sample's window."""
        rows, columns = self.chunk
        parts = {
            (plane * self.down + row) * self.across + column: (plane, row * rows, column * columns)
            for plane in {sample // self.interleaved for sample, _ in wanted}
            for row in range(box.top // rows, cells(box.bottom, rows))
            for column in range(box.left // columns, cells(box.right, columns))
        }

        def paste(index: int, data: np.ndarray) -> None:
            plane, top, left = parts[index]
            held = Box(top, left, top + rows, left + columns)
            shared = held & box
            part, place = data[0][shared.within(held)], shared.within(box)
            for sample, target in wanted:
                if sample // self.interleaved == plane:
                    target[place] = part[..., sample % self.interleaved]

        missing = []
        for index in parts:
            if not (self.offsets[index] and self.counts[index]):  # Left out of a sparse file.
                paste(index, np.broadcast_to(self.fill, (1, rows, columns, self.interleaved)))
            elif (data := recent.recall((self.token, index))) is not None:
                paste(index, data)
            else:
                missing.append(index)
        spans = [(self.offsets[index], self.counts[index]) for index in missing]
        for index, encoded in zip(missing, self.location.ranges(spans), strict=True):
            data = self.decode(encoded, index, **self.tables)[0]
            assert data is not None
            paste(index, data)
            if data.nbytes <= recent.LARGEST_PART:
                recent.keep((self.token, index), data)


def _chunk(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth
