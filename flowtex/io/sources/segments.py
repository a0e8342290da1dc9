"""Read a window of a TIFF from only the tiles or strips that it touches."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from tifffile import TiffPage, TiffPageSeries

from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.io.image import Patch
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import mapped_raster
from flowtex.io.sources.raster import BATCH, Raster, chunked, chunks_under, select_bands


def series_raster(location: Location, series: TiffPageSeries, axes: Axes) -> Raster:
    """Read the stored numbers in the cheapest way that the layout allows."""
    page, name = series.keyframe, location.name
    if page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise FlowtexError(
            f"{name}: cannot decode {page.bitspersample}-bit samples with compression "
            f"{page.compression!r}. Export the image again with deflate, LZW or none."
        )
    in_place = page.is_final and not series.is_multifile
    if location.path and in_place and series.dataoffset is not None:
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

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        """Decode the whole array, since its rows or columns run across pages."""
        with location.open() as file, tifffile.TiffFile(file, is_ome=False) as tiff:
            levels = (level for each in tiff.series for level in each.levels)
            same = next(each for each in levels if each.keyframe.offset == page.offset)
            array = same.asarray(maxworkers=1).reshape(series.shape)
        return select_bands(axes.arranged(array[axes.index(box)]), bands)

    raster = chunked(name, axes.bands_shape, series.dtype, fetch, axes.bands_shape[1:])
    return replace(raster, chunk_bytes=3 * series.nbytes, windowed=False)


def _by_segments(location: Location, series: TiffPageSeries, axes: Axes) -> Raster:
    page, dtype = series.keyframe, series.dtype
    # Number each page's samples, and pick among the numbers as a window picks among pixels.
    shape = [1 if axis in (axes.y, axes.x) else size for axis, size in enumerate(axes.shape)]
    numbers = np.arange(math.prod(shape)).reshape(shape)[axes.index(Box(0, 0, 1, 1))]
    page_of, sample_of = np.divmod(axes.arranged(numbers).ravel(), page.samplesperpixel)
    plane_of, sample_of = np.divmod(sample_of, page.shaped[-1])
    pages: dict[int, Segments] = {}

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        parts = [
            pages[number].read(box, int(plane), [int(sample_of[n]) for n in run])
            for (number, plane), run in itertools.groupby(
                bands, lambda n: (page_of[n], plane_of[n])
            )
        ]
        return parts[0] if len(parts) == 1 else np.concat(parts)

    batch = 0 if location.path else BATCH
    layout = _chunk(page), not page.is_tiled, batch
    raster = chunked(location.name, axes.bands_shape, dtype, fetch, *layout)
    for number in set(page_of.tolist()):
        if (frame := series[number]) is None:
            raise FlowtexError(f"{location.name}: this plane is missing, or its file is.")
        beside = frame.parent is not series.parent
        file = Location.of(frame.parent.filehandle.path) if beside else location
        pages[number] = Segments(file, frame)
    others = {each.location.address for each in pages.values()} - {location.address}
    unscanned = (page.is_svs or page.parent.is_philips) and not all(page.databytecounts)
    mask = pages[0].stored if unscanned else None
    return replace(raster, sidecars=tuple(sorted(others)), mask=mask)


class Segments:
    """This reads one page's tiles or strips. It holds no open file, so threads can share it."""

    def __init__(self, location: Location, page: Any) -> None:
        key: TiffPage = page.keyframe
        self.location, self.decode, self.tables = location, key.decode, page.jpegtables
        self.offsets, self.counts = page.dataoffsets, page.databytecounts
        planes, _, height, width, self.interleaved = key.shaped
        self.chunk, self.fill = _chunk(key), np.array(key.nodata).astype(key.dtype)
        self.down, self.across = cells(height, self.chunk[0]), cells(width, self.chunk[1])

        needed, listed = planes * self.down * self.across, min(len(self.offsets), len(self.counts))
        if listed < needed:
            cause = f"{width:,} x {height:,} pixels need {needed:,} blocks, and it lists {listed:,}"
            raise damaged(location.name, cause)
        end, size = max(map(sum, zip(self.offsets, self.counts, strict=False))), location.size()
        if end > size:
            raise damaged(location.name, f"it has {size:,} bytes of {end:,}")

    def _under(self, box: Box, plane: int) -> dict[int, Box]:
        rows, columns = self.chunk
        return {
            (plane * self.down + held.top // rows) * self.across + held.left // columns: held
            for held in chunks_under(box, rows, columns)
        }

    def stored(self, box: Box) -> np.ndarray:
        """Return a mask that is false in the tiles of bare glass that a slide omits."""
        valid = np.empty(box.shape, bool)
        for index, held in self._under(box, 0).items():
            valid[(held & box).within(box)] = self.counts[index] > 0
        return valid

    def read(self, box: Box, plane: int, samples: list[int]) -> np.ndarray:
        """Return some of the samples that are interleaved in one plane of the page."""
        blocks = self._decoded(box, plane)
        parts = ((held, Patch(select_bands(data, samples), None)) for held, data in blocks)
        if len(self._under(box, plane)) > 1:
            return Patch.joined(box, parts).pixels
        held, (data, _) = next(parts)
        return data[:, *box.within(held)]

    def _decoded(self, box: Box, plane: int) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield each block under `box`, as `(sample, y, x)`."""
        blocks = self._under(box, plane)
        spans = [(self.offsets[index], self.counts[index]) for index in blocks]
        encoded = self.location.ranges([span for span in spans if all(span)])
        for (index, held), span in zip(blocks.items(), spans, strict=True):
            if all(span):
                data: Any = self.decode(next(encoded), index, jpegtables=self.tables)[0]
                yield held, data[0].transpose(2, 0, 1)
            else:
                yield held, np.broadcast_to(self.fill, (self.interleaved, *self.chunk))


def _chunk(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth
