"""Present a pixelwise function of some images on one grid as an image of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source


@dataclass(frozen=True, eq=False)
class Converted(Source):
    """Each window is `function(*arguments, *patches)`, with one patch from each of `sources`."""

    sources: Sequence[Source]
    info: ImageInfo
    function: Callable[..., Patch]
    arguments: tuple[Any, ...]
    labels_everywhere: bool = False
    """Whether it can have labels where the first source has none, outside its `occupied` boxes."""

    @classmethod
    def of(
        cls, sources: Sequence[Source], function: Callable[..., Patch], *arguments: Any, **info: Any
    ) -> "Converted":
        """Wrap some sources. The keywords set the fields of `ImageInfo` that differ from theirs."""
        infos = [source.info for source in sources]
        pooled: dict[str, Any] = {
            "chunk_bytes": sum(each.chunk_bytes for each in infos),
            "windowed": all(each.windowed for each in infos),
            "in_memory": any(each.in_memory for each in infos),
            "files": tuple(file for each in infos for file in each.files),
        }
        return cls(sources, replace(infos[0], **pooled | info), function, arguments)

    def fingerprint(self) -> str:
        sources = [source.fingerprint() for source in self.sources]
        return digest(sources, self.function.__name__, self.arguments, self.info.channels)

    def read(self, box: Box) -> Patch:
        return self.function(*self.arguments, *(source.read(box) for source in self.sources))

    def occupied(self) -> list[Box] | None:
        return None if self.labels_everywhere else self.sources[0].occupied()

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        for row in zip(*(source.pieces(rows) for source in self.sources), strict=True):
            yield row[0][0], self.function(*self.arguments, *(patch for _, patch in row))
