"""This module says where an image's strokes are kept, and whether they fit it."""

import os
from collections.abc import Mapping
from pathlib import Path

from flowtex.contract.fingerprint import digest
from flowtex.io.labels.strokes import Grid
from flowtex.io.sinks.publish import is_store
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location

SUFFIXES = STROKES, OUTLINES, CLICKS = ".strokes.zarr", ".outlines.zarr", ".clicks.zarr"


def default_path(image: str, picked: Mapping[str, int], suffix: str = STROKES) -> Path:
    """Return the path of an image's strokes, where `picked` is the position that `--plane` gives.

    It lies beside the image or, if nothing can be written there, in the current folder.
    """
    location = Location.of(files_in(image)[0])
    name = Path(location.name).name + "".join(f".{axis}{n}" for axis, n in picked.items())
    if (path := location.path) and not any(map(is_store, path.parents)):
        beside = Path(location.name).expanduser().with_name(name + suffix)
        if beside.exists() or os.access(path.parent, os.W_OK):
            return beside
    # Images from different folders may share a name, so the digest of the path tells them apart.
    return Path(f"{name}.{digest(str(location.path or location.name))[:8]}{suffix}")


def same_pixels(ours: Grid, theirs: Grid) -> bool:
    """Tell whether two grids have the same pixels, whatever physical size they give them."""

    def facts(grid: Grid) -> tuple[object, ...]:
        axes = [(axis.name, axis.size) for axis in grid.stack]
        return grid.box, axes, grid.picked, grid.orientation

    return facts(ours) == facts(theirs)
