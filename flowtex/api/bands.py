"""Matching an image's bands to those that a model was trained on, by their names."""

import re
import unicodedata
from collections.abc import Sequence

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo
from flowtex.io.sources.joined import SATELLITE_BAND
from flowtex.io.sources.raster import RGB

_BY_POSITION = re.compile(r"(band )?\d{1,2}|grey|alpha|.* \(\d+\)")
"""This matches the names that flowtex gives to unnamed bands, and to bands chosen twice."""


def named_like(wanted: Sequence[str], found: Sequence[str]) -> tuple[str, ...]:
    """Return `found` in the order of `wanted`, or nothing if the names do not settle the order."""
    by_key = {_band_key(name): name for name in found}
    keys = [_band_key(name) for name in wanted]
    if all(map(_BY_POSITION.fullmatch, keys)) or not set(keys) <= by_key.keys():
        return ()
    return tuple(by_key[key] for key in keys)


def check_count(info: ImageInfo, wanted: Sequence[str], other_has: str) -> None:
    if len(info.channels) != len(wanted):
        raise FlowtexError(
            f"{info.name} has {_counted(info.channels)}, but {other_has} {_counted(wanted)}. "
            "A model's images must have the same channels and type: pick them with --bands."
        )


def check_names(info: ImageInfo, wanted: Sequence[str], other_has: str, by_number: bool) -> None:
    """Refuse to pair bands by position if their names show that they are different bands.

    Names that merely differ are accepted if the bands were picked `by_number`, or were named after
    their files.
    """
    ours, theirs = ([_band_key(name) for name in names] for names in (info.channels, wanted))
    guessed = set(map(_band_key, info.guessed))
    for own, other in zip(ours, theirs, strict=True):
        if own == other:
            continue
        named = [key for key in (own, other) if not _BY_POSITION.fullmatch(key)]
        moved = (own in named and own in theirs) or (other in named and other in ours)
        numbers = [SATELLITE_BAND.findall(key) for key in (own, other)]
        moved |= all(numbers) and numbers[0] != numbers[1] and not by_number
        # Any three bands are called red, green and blue.
        if moved or (len(set(named) - set(RGB)) == 2 and not by_number and own not in guessed):
            order = ",".join(str(n + 1) for n in range(len(ours)))
            raise FlowtexError(
                f"{info.name} has {_counted(info.channels)}, but {other_has} {_counted(wanted)}. "
                f"Say which bands stand for those, in that order, such as --bands {order}."
            )


def _band_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _counted(channels: Sequence[str]) -> str:
    return f"{len(channels)} channel{'s' * (len(channels) > 1)} ({', '.join(channels)})"
