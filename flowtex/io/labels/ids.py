"""An image of numbered objects, whose ids may run to millions and need no census."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, ReadOptions, Source
from flowtex.io.labels.fit import check_fit, on_grid
from flowtex.io.sources.source import RasterSource


def holds_plain_ids(source: RasterSource) -> bool:
    """Whether it is one band of whole numbers, too wide for a drawing, and names no class."""
    info, raster = source.info, source.raster
    wide = len(info.channels) == 1 and info.dtype.kind in "iu" and info.dtype.itemsize > 1
    return wide and not (raster.legend or raster.lossy)


def plain_ids(source: RasterSource, image: ImageInfo, reading: ReadOptions) -> Source:
    """On the image's grid, with 0 at no data."""
    check_fit(source.info, image, reading)
    dtype = np.dtype(f"u{min(source.info.dtype.itemsize, 4)}")
    info = replace(source.info, channels=("labels",), dtype=dtype, maskable=False)
    fill = reading.nodata if isinstance(reading.nodata, float) else None
    return on_grid(_Ids(source, info, fill), image)


@dataclass(frozen=True, eq=False)
class _Ids:
    mask: RasterSource
    info: ImageInfo
    fill: float | None

    def fingerprint(self) -> str:
        return digest(self.mask.fingerprint(), "ids", self.fill)

    def read(self, box: Box) -> Patch:
        return self._ids(self.mask.read(box))

    def occupied(self) -> list[Box] | None:
        return None

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self._ids(patch)) for box, patch in self.mask.pieces(rows))

    def _ids(self, patch: Patch) -> Patch:
        ids = patch.pixels if patch.valid is None else patch.pixels * patch.valid
        ids = ids if self.fill is None else ids * (ids != self.fill)
        if ids.dtype != self.info.dtype and (lowest := ids.min(initial=0)) < 0:
            raise FlowtexError(
                f"{self.info.name}: it holds {lowest}, and no label has an id below 0. If that "
                f"means no label, give --nodata {lowest}."
            )
        if ids.itemsize > 4 and (highest := ids.max(initial=0)) >= 2**32:
            raise FlowtexError(f"{self.info.name}: its ids reach {highest:,}, past 32 bits.")
        return Patch(ids.astype(self.info.dtype, copy=False), None)
