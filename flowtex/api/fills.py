"""Refusing a fill value that an image does not declare, wherever in the image it lies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flowtex.api.values import FILLS, ValueSample
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, Source

HUGE = 1e9
OUTLYING = 1e6
"""A value beyond `HUGE` is a fill if it is also this many times the usual size of its band."""


def with_fill_check(source: Source) -> Source:
    """Return a source that refuses fills, unless its type is too small to hold any."""
    dtype = source.info.dtype
    return (
        _FillChecked(source, source.info)
        if dtype.itemsize > (2 if dtype.kind == "u" else 1)
        else source
    )


@dataclass(frozen=True, eq=False)
class _FillChecked(Source):
    """A source that checks every window as it is read, since a sample would miss a small patch."""

    source: Source
    info: ImageInfo
    fingerprints: set[str] = field(default_factory=set)
    """The fingerprints that the source has had. If it has changed, its values prove nothing."""

    def fingerprint(self) -> str:
        self.fingerprints.add(fingerprint := self.source.fingerprint())
        return fingerprint

    def occupied(self) -> list[Box] | None:
        return self.source.occupied()

    def read(self, box: Box) -> Patch:
        return self._checked(self.source.read(box))

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self._checked(patch)) for box, patch in self.source.pieces(rows))

    def __reduce__(self) -> tuple[object, tuple[Source]]:
        return with_fill_check, (self.source,)

    @cached_property
    def _sample(self) -> np.ndarray:
        return ValueSample.of(self.source).values

    def _checked(self, patch: Patch) -> Patch:
        for number in range(len(patch.pixels)):
            values = patch.valid_values(number)
            for extreme in (values.min(), values.max()) if values.size else ():
                suspect = float(extreme) in FILLS or abs(float(extreme)) >= HUGE
                if suspect and _is_fill(extreme, values, self._sample[number]):
                    if self.fingerprints and self.fingerprints != {self.source.fingerprint()}:
                        return patch  # The run will stop with the true cause.
                    shown = str(extreme).removesuffix(".0").replace("e+", "e")
                    raise FlowtexError(
                        f"{self.info.name}: some of its pixels are {shown}, far from the rest, and "
                        f"it does not declare that as no data. Give --nodata {shown}, or --nodata "
                        "none if they are measurements."
                    )
        return patch


def _is_fill(value: np.generic, window: np.ndarray, sample: np.ndarray) -> bool:
    """Tell whether `value` lies far from the rest of its window and of a sample of the band."""
    others = window[window != value]
    rest = np.concat([others[:: len(others) // 4096 + 1], sample[sample != np.float32(value)]])
    size, sizes = abs(float(value.item())), np.abs(rest[rest != 0].astype(float))
    if value.item() not in FILLS:
        return bool(rest.size) and size > OUTLYING * (np.median(sizes) if sizes.size else 1)
    # A single pixel of -999 may well be the tail of real values.
    repeated = size > 999 or len(window) - len(others) > 1
    return repeated and bool(rest.size) and np.percentile(rest / float(value.item()), 99) < 0.5
