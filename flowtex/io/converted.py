"""An image whose pixels pass through a function as they are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source


@dataclass(frozen=True, eq=False)
class Converted:
    """One band that is made of `source` by `function(patch, *arguments)`, pixel by pixel."""

    source: Source
    info: ImageInfo
    function: Callable[..., Patch]
    arguments: tuple[Any, ...]
    fills_ground: bool = False
    """Whether there are labels outside the boxes that `source` occupies."""

    @classmethod
    def of(
        cls, source: Source, function: Callable[..., Patch], *arguments: Any, **info: Any
    ) -> "Converted":
        """The keywords are the fields of `ImageInfo` that change."""
        return cls(source, replace(source.info, channels=("labels",), **info), function, arguments)

    def fingerprint(self) -> str:
        return digest(self.source.fingerprint(), self.function.__name__, self.arguments)

    def read(self, box: Box) -> Patch:
        return self.function(self.source.read(box), *self.arguments)

    def occupied(self) -> list[Box] | None:
        return None if self.fills_ground else self.source.occupied()

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self.function(p, *self.arguments)) for box, p in self.source.pieces(rows))
