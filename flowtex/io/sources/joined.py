"""Read several files, such as `B2.tif+B3.tif`, as the bands of one image on the first's grid."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.converted import Converted
from flowtex.io.image import Patch, ReadOptions, Source
from flowtex.io.sources.aligned import open_aligned
from flowtex.io.sources.axes import PairedOptions, image_options
from flowtex.io.sources.colours import chosen_bands, chosen_names
from flowtex.io.sources.location import Location

_ENDS_A_FILE = re.compile(r"\.[A-Za-z]\w{1,3}([/\\][\w/\\]*)?$")
"""This matches the end of a file's name: its suffix, and any path to an image within it."""
STEM = re.compile(r"\{stem(?::([^{}=]+)=([^{}]*))?\}")
SATELLITE_BAND = re.compile(r"(?i)(?<![a-z\d])B\d{1,2}A?(?![a-z\d])")
_WORD = re.compile(r"[^\W_]+")


def files_in(image: Any, folder: str | os.PathLike[str] = "") -> list[Any]:
    """Return the files that a name joins, relative to `folder`. A file's name may hold a `+`."""
    if not isinstance(image, str | os.PathLike):
        return [image]
    name = os.fspath(image)
    if "+" not in name or os.path.exists(PurePath(folder, name)):  # noqa: PTH110
        return [image]
    files, rest = name.split("+")[:1], name.split("+")[1:]
    for text in rest:
        last = files[-1].strip()
        in_query = "://" in last and "?" in last
        if "://" in text or (text.strip() and not in_query and _ENDS_A_FILE.search(last)):
            files.append(text)
        else:
            files[-1] += f"+{text}"
    return [each.strip() for each in files]


def stem_of(image: Any) -> str:
    """Return what `{stem}` stands for: the first file's name without its folder and suffix."""
    location = Location.of(files_in(image)[0])
    file = location.address if location.member else location.name
    return re.sub(r"\.(ome|nii)$", "", PurePath(file).stem)


def with_stem(pattern: str, image: Any) -> str:
    """Fill in `{stem}`. In `{stem:OLD=NEW}`, the last OLD in the stem is replaced by NEW."""
    stem = stem_of(image)

    def filled(field: re.Match[str]) -> str:
        old, new = field.groups("")
        if old not in stem:
            raise FlowtexError(
                f"{pattern}: the name of {display_name(image)} has no '{old}' in it."
            )
        return new.join(stem.rsplit(old, 1)) if old else stem

    return STEM.sub(filled, pattern)


def display_name(image: Any) -> str:
    """Return an image's name for messages, without a URL's signature."""
    return "+".join(Location.of(file).name for file in files_in(image))


def open_joined(
    files: Sequence[str], options: ReadOptions, opener: Callable[[Any, ReadOptions], Source]
) -> Source:
    # One band of a real pixel may be 0 or 255, so such a fill is judged on the bands together.
    fill = options.nodata if options.nodata in (0, 255) else None
    each = replace(options, bands=(), nodata=options.nodata if fill is None else None)
    first = opener(files[0], each)
    image = image_options(options)
    axes = options.axes or options.usual_axes
    following = replace(
        PairedOptions(**vars(each)), image=image, plane={}, axes=None, usual_axes=axes
    )
    parts = [first, *(open_aligned(partial(opener, f), following, first.info) for f in files[1:])]

    name, (names, guessed) = "+".join(part.info.name for part in parts), _names(parts, files)
    chosen = chosen_bands(name, names, options.bands) or tuple(range(len(names)))
    bands = [(part, band) for part in parts for band in range(len(part.info.channels))]
    dtype = np.result_type(*(bands[n][0].info.dtype for n in chosen))
    used = list({id(bands[n][0]): bands[n][0] for n in chosen}.values())
    by_band = options.by_band and any(part.info.maskable for part in used)
    dtype = np.dtype("float32") if dtype.kind == "f" or by_band else dtype
    return Converted.of(
        used,
        _stacked,
        [(used.index(bands[n][0]), bands[n][1]) for n in chosen],
        dtype,
        fill,
        by_band,
        name=name,
        channels=chosen_names(names, chosen),
        guessed=guessed,
        dtype=dtype,
        maskable=fill is not None or any(part.info.maskable for part in used),
        placement=first.info.placement,
        finest=first.info.finest,
        files=tuple(file for part in parts for file in part.info.files),
    )


def _stacked(
    bands: list[tuple[int, int]], dtype: np.dtype, fill: Any, by_band: bool, *patches: Patch
) -> Patch:
    """Stack the bands, each of which is given as the numbers of a patch and of a band in it.

    A pixel is no data if it is so in any patch, or if it equals `fill` in all the bands that have
    the first band's type. That leaves out a band of another type, such as a DEM.
    """
    planes = [patches[part].pixels[band] for part, band in bands]
    tests = [patch.valid for patch in patches if patch.valid is not None]
    if fill is not None:
        alike = [each != fill for each in planes if each.dtype == planes[0].dtype]
        tests.append(np.logical_or.reduce(alike))
    if by_band:
        values = [patch.with_nan() for patch in patches]
        planes = [values[part][band] for part, band in bands]
    return Patch.masked(np.stack(planes, dtype=dtype), np.logical_and.reduce(tests))


def _names(parts: Sequence[Source], files: Sequence[str]) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return each band's name, and those of the names that are only words from a file's path."""
    stated = Counter(name for part in parts for name in part.info.channels)
    kept = {name for name, uses in stated.items() if uses == 1 and not name.startswith("band ")}
    names = [
        title
        if len(part.info.channels) == 1
        else own
        if own in kept
        else title and f"{title} {own}"
        for part, title in zip(parts, _titles(files), strict=True)
        for own in part.info.channels
    ]
    guessed = {name for name in names if name not in kept and not SATELLITE_BAND.fullmatch(name)}
    vague = {"", *(name for name in names if names.count(name) > 1)}
    numbered = (f"band {n}" if name in vague else name for n, name in enumerate(names, 1))
    return tuple(numbered), frozenset(guessed)


def _titles(files: Sequence[str]) -> list[str]:
    """Return for each file the fewest words of its path that tell it from the others."""
    words = [_WORD.findall(Location.of(file).member or stem_of(file)) for file in files]
    paths = [
        [*_WORD.findall(str(PurePath(Location.of(file).name).parent)), *own]
        for file, own in zip(files, words, strict=True)
    ]

    def rarer(lists: list[list[str]], limit: int) -> list[list[str]]:
        uses = Counter(word for own in lists for word in set(own))
        return [list(dict.fromkeys(word for word in own if uses[word] < limit)) for own in lists]

    unique = rarer(words, 2)
    bands = [[w.upper() for w in own if SATELLITE_BAND.fullmatch(w)][-1:] for own in unique]
    choices = bands, unique, rarer(words, len(files)), rarer(paths, len(files))
    titles = [
        next((each[n] for each in choices if each[n] and each.count(each[n]) == 1), [])
        for n in range(len(files))
    ]
    # --bands would take a small number for a position.
    return [re.sub(r"^\d{1,2}$", r"file \g<0>", "_".join(title)) for title in titles]
