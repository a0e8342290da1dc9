"""An image of which only a region counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source


@dataclass(frozen=True, eq=False)
class Masked:
    """`image`, with no data wherever `region` is 0."""

    image: Source
    region: Source

    @cached_property
    def info(self) -> ImageInfo:
        image, region = self.image.info, self.region.info
        return replace(
            image,
            maskable=True,
            chunk_bytes=image.chunk_bytes + region.chunk_bytes,
            windowed=image.windowed and region.windowed,
            in_memory=image.in_memory or region.in_memory,
            files=(*image.files, *region.files),
        )

    def fingerprint(self) -> str:
        return digest(self.image.fingerprint(), "within", self.region.fingerprint())

    def read(self, box: Box) -> Patch:
        return _within(self.image.read(box), self.region.read(box))

    def occupied(self) -> list[Box] | None:
        return None

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        pairs = zip(self.image.pieces(rows), self.region.pieces(rows), strict=True)
        return ((box, _within(patch, region)) for (box, patch), (_, region) in pairs)


def _within(patch: Patch, region: Patch) -> Patch:
    valid = region.pixels[0] != 0
    if patch.valid is not None:
        valid &= patch.valid
    return Patch(patch.pixels, None if valid.all() else valid)
