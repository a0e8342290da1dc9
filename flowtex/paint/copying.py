"""This module copies masks and shapes from other programs into the strokes."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source, planes_of
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.labels.strokes import SIDE, PlaneIndex, Strokes
from flowtex.io.sources.location import Location
from flowtex.paint.classes import is_named, new_class
from flowtex.paint.stroke_set import StrokeSet

READ_AT_ONCE = 8 * SIDE


def copy_labels(
    strokes: StrokeSet,
    given: Mapping[int, str],
    infos: Mapping[int, ImageInfo],
    reading: ReadOptions,
    note: Callable[[str], None],
    **label_options: Any,
) -> None:
    """Copy files of labels into the strokes, wherever nothing is painted yet.

    `given` and `infos` map the index of an image to its file of labels and to its header.
    `label_options` go to `open_labels`, and `note` shows a message.

    A file is copied only once, so what was erased stays erased when it is given again.
    """
    for n in (n for n in given if infos[n].stack):
        check_by_plane(given[n], infos[n], reading)
    fingerprints = {
        n: digest(
            _content_digest(labels), label_options["class_field"], label_options["unlabelled"]
        )
        for n, labels in given.items()
    }
    new = [n for n in given if not strokes.stores[n].has_copied(fingerprints[n])]
    for n in given.keys() - set(new):
        note(f"{given[n]} is in the strokes already, so it is not read again")
    if not new:
        return
    planes = {(n, plane): info for n in given for plane, info in _each_plane(infos[n]).items()}
    items = [(given[n], info) for (n, _), info in planes.items()]
    known = {n: c for n, c in strokes.classes.items() if strokes.pixels[n] or c != new_class(n)}
    sources, classes = open_labels(items, legend=known, reading=reading, **label_options)
    for label in known.keys() & classes.keys():
        if is_named(label, known[label]) and classes[label].name != known[label].name:
            raise FlowtexError(
                f"--classes calls id {label} '{classes[label].name}', and the strokes call it "
                f"'{known[label].name}'. Number the classes alike."
            )
    by_image = list(strokes.with_classes(classes))
    for (n, plane), source in zip(planes, sources, strict=True):
        if n in new:
            by_image[n] = _fill_unpainted(by_image[n], plane, source)
    strokes.save(tuple(by_image))
    for n in new:
        strokes.stores[n].record_copy(fingerprints[n])
        note(f"copied {given[n]} into {strokes.path(n)}")


def _each_plane(image: ImageInfo) -> dict[PlaneIndex, ImageInfo]:
    """Return the headers of all the planes of a stack, given one of them."""
    known = dict(image.placement.plane)
    return {
        tuple(position.values()): replace(
            image, placement=replace(image.placement, plane=tuple((known | position).items()))
        )
        for position in planes_of(image.stack)
    }


def _fill_unpainted(strokes: Strokes, plane: PlaneIndex, labels: Source) -> Strokes:
    """Return the strokes with `labels` wherever nothing is painted."""
    for box, ids in _parts(labels):
        if ids.any():
            painted = strokes.read(plane, box)
            strokes = strokes.painted(plane, box, np.where(painted > 0, painted, ids))
    return strokes


def _parts(labels: Source) -> Iterator[tuple[Box, np.ndarray]]:
    if (boxes := labels.occupied()) is None:
        return ((box, patch.pixels[0]) for box, patch in labels.pieces(SIDE))
    parts = (part for box in boxes for part in box.tiles(READ_AT_ONCE))
    return ((part, labels.read(part).pixels[0]) for part in parts)


def _content_digest(labels: str) -> str:
    """Return a digest of the content of a file or folder. For a URL, digest only its address."""
    location = Location.of(labels)
    if not (path := location.path):
        return digest(location.name)
    found = []
    with location.reading():
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file.open("rb") as content:
                found.append(hashlib.file_digest(content, "sha256").hexdigest())
    return digest(found)
