"""Where an image's strokes are kept, and bringing other labels into them."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import Class, ImageInfo, Legend, Source, planes_of
from flowtex.io.labels.strokes import SIDE, Grid, Plane, Strokes
from flowtex.io.legend import folded, zero_id
from flowtex.io.sinks.palette import colour_of
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location

SUFFIX = ".strokes.zarr"
READ_AT_ONCE = 8 * SIDE


def usual_place(image: str, picked: Mapping[str, int]) -> Path:
    """Beside the image. For a URL, or where nothing can be written, in the current folder."""
    location = Location.of(files_in(image)[0])
    name = Path(location.name).name + "".join(f".{axis}{n}" for axis, n in picked.items())
    if (path := location.path) and not any(map(is_store, path.parents)):
        beside = Path(location.name).expanduser().with_name(name + SUFFIX)
        if beside.exists() or os.access(path.parent, os.W_OK):
            return beside
    # Images from many places meet here, and may share a name.
    return Path(f"{name}.{digest(str(location.path or location.name))[:8]}{SUFFIX}")


def same_pixels(ours: Grid, theirs: Grid) -> bool:
    def facts(grid: Grid) -> tuple[object, ...]:
        axes = [(axis.name, axis.size) for axis in grid.stack]
        return grid.box, axes, grid.picked, grid.orientation

    return facts(ours) == facts(theirs)


def each_plane(image: ImageInfo) -> dict[Plane, ImageInfo]:
    """The headers of all the planes of a stack, given one of them."""
    known = dict(image.placement.plane)
    return {
        tuple(place.values()): replace(
            image, placement=replace(image.placement, plane=tuple((known | place).items()))
        )
        for place in planes_of(image.stack)
    }


def underlaid(strokes: Strokes, plane: Plane, labels: Source) -> Strokes:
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


def new_class(label: int, name: str | None = None) -> Class:
    return Class(name or f"class {label}", colour_of(label, {}))


def is_named(label: int, known: Class) -> bool:
    return known.name not in (new_class(label).name, str(label))


def free_id(classes: Legend) -> int:
    return next(label for label in range(1, len(classes) + 2) if label not in classes)


def numbered_alike(each: Sequence[Strokes]) -> list[Strokes]:
    """Strokes from several sittings with one set of classes, in which a name has one id."""
    classes: dict[int, Class] = {}
    renumbered = []
    for strokes in each:
        own = {label: new_class(label) for label in strokes.pixels} | dict(strokes.known)
        changes = {}
        for label, known in own.items():
            ids = {folded(other.name): n for n, other in classes.items()}
            if known.zero and zero_id(classes):
                changes[label] = zero_id(classes)
            elif folded(known.name) in ids:
                changes[label] = ids[folded(known.name)]
            elif label not in classes or not is_named(label, classes[label]):
                classes[label] = known
            elif is_named(label, known):
                changes[label] = free_id({**classes, **own})
                classes[changes[label]] = known
        renumbered.append(strokes.renumbered({a: b for a, b in changes.items() if a != b}))
    return [replace(strokes, known=classes) for strokes in renumbered]


def content_digest(labels: str) -> str:
    """The same wherever the file or folder is moved to. A URL stands for its content."""
    location = Location.of(labels)
    if not (path := location.path):
        return digest(location.name)
    found = []
    with location.reading():
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file.open("rb") as content:
                found.append(hashlib.file_digest(content, "sha256").hexdigest())
    return digest(found)
