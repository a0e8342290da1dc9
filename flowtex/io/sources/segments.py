"""Windows of TIFF pages, from just the tiles or strips they touch."""

from collections.abc import Sequence

import numpy as np
import tifffile

from flowtex.contract.window import Box, cells
from flowtex.io.sources import recent
from flowtex.io.sources.location import Location, damaged


class Segments:
    """One page. It holds no open file, so any number of them can serve any number of threads."""

    def __init__(self, location: Location, page: tifffile.TiffPage | tifffile.TiffFrame) -> None:
        key = page.keyframe
        self.location, self.decode, self.dtype = location, key.decode, np.dtype(key.dtype)
        self.tables = {"jpegtables": page.jpegtables, "jpegheader": key.jpegheader}
        self.offsets, self.counts, self.fill = page.dataoffsets, page.databytecounts, key.nodata
        planes, _, height, width, self.interleaved = key.shaped
        self.chunk = chunk_shape(key)
        self.down, self.across = cells(height, self.chunk[0]), cells(width, self.chunk[1])
        self.token = object()

        needed = planes * self.down * self.across
        if min(len(self.offsets), len(self.counts)) < needed:
            cause = (
                f"{width:,} x {height:,} pixels need {needed:,} blocks, not {len(self.offsets):,}"
            )
            raise damaged(location.name, cause)
        end, size = max(map(sum, zip(self.offsets, self.counts, strict=False))), location.size()
        if end > size:
            raise damaged(location.name, f"it has {size:,} bytes of {end:,}")

    def read(self, box: Box, samples: Sequence[int], out: Sequence[np.ndarray]) -> None:
        """Fill each plane of `out` with one of `samples`."""
        rows, columns = self.chunk
        parts = {
            (plane * self.down + row) * self.across + column: (plane, row * rows, column * columns)
            for plane in {sample // self.interleaved for sample in samples}
            for row in range(box.top // rows, cells(box.bottom, rows))
            for column in range(box.left // columns, cells(box.right, columns))
        }

        def paste(index: int, data: np.ndarray) -> None:
            plane, top, left = parts[index]
            held = Box(top, left, top + rows, left + columns)
            for sample, target in zip(samples, out, strict=True):
                if sample // self.interleaved == plane:
                    part = data[0, *(held & box).within(held), sample % self.interleaved]
                    target[(held & box).within(box)] = part

        missing = []
        for index in parts:
            if not (self.offsets[index] and self.counts[index]):  # Left out of a sparse file.
                fill = np.array(self.fill).astype(self.dtype)
                paste(index, np.broadcast_to(fill, (1, rows, columns, self.interleaved)))
            elif (data := recent.recall((self.token, index))) is not None:
                paste(index, data)
            else:
                missing.append(index)
        spans = [(self.offsets[index], self.counts[index]) for index in missing]
        for index, encoded in zip(missing, self.location.ranges(spans), strict=True):
            data = self.decode(encoded, index, **self.tables)[0]
            assert data is not None
            paste(index, data)
            if data.nbytes <= recent.BUDGET // 4:
                recent.keep((self.token, index), data)


def chunk_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth
