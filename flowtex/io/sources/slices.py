"""Read a folder of numbered pictures or TIFFs as the planes of one stack."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ReadOptions
from flowtex.io.sources.axes import StackError, find_axes
from flowtex.io.sources.headers import is_first_plane, parsed_once
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster, band_names

SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".jp2", ".pgm", ".ppm")
AXIS_WORDS = {
    **dict.fromkeys(("z", "slice"), "z"),
    **dict.fromkeys(("t", "time", "frame"), "t"),
    **dict.fromkeys(("c", "ch", "channel"), "c"),
}
"""These words in a file's name say which axis the number after them counts along."""


def open_slices(
    folder: Location, options: ReadOptions, open_file: Callable[[Location, ReadOptions], Raster]
) -> Raster:
    def opened(file: Path) -> Raster:
        location = Location.of(Path(folder.name, file.name))
        location = replace(location, address=str(file))
        try:
            with location.reading():
                return open_file(location, ReadOptions())
        except StackError as error:
            raise _no_stack(folder, f"{file.name} is a stack of its own") from error

    files, dims = parsed_once(folder, options, partial(_numbered, folder))
    first = opened(files.flat[0])
    shape = *files.shape, first.height, first.width
    axes = find_axes(folder.name, shape, [*dims, "y", "x"], options)
    chosen = files[..., None, None][axes.index(Box(0, 0, 1, 1))].ravel()
    rasters = [opened(file) for file in chosen]
    for file, each in zip(chosen, rasters, strict=True):
        if len({(r.height, r.width, r.bands, r.dtype, r.placement) for r in (first, each)}) > 1:
            raise _no_stack(
                folder, f"{file.name} differs from the first in its size, type or place"
            )
    others = map(str, files.flat if is_first_plane(options) else chosen)
    raster = replace(rasters[0], sidecars=tuple(others), hyperstack=axes.hyperstack)
    if len(rasters) == 1:
        return raster
    if len(first.bands) > 1:
        raise _no_stack(folder, "the files of its channels have several bands each")

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        return np.concat([rasters[band].fetch(box, (0,)) for band in bands])

    memory = sum(each.chunk_bytes for each in rasters)
    # An export tints each channel with a palette of its own, which is only for display.
    storage = {"fetch": fetch, "chunk_bytes": memory, "scaling": first.scaling * len(rasters)}
    return replace(raster, bands=band_names(len(rasters)), palette=None, **storage)  # type: ignore[arg-type]


def _numbered(folder: Location) -> tuple[np.ndarray, list[str]]:
    """Return the files in an array with an axis for each number that varies, and their names."""
    listed = folder.local("there is no zarr store there, and a folder of slices").iterdir()
    files = [file for file in listed if file.suffix.lower() in SUFFIXES and file.name[0] != "."]
    pieces = [re.split(r"(\d+)", file.name) for file in files]
    if len(files) < 2 or len({tuple(each[::2]) for each in pieces}) > 1:
        kinds = sorted({re.sub(r"\d+", "#", file.name) for file in files})[:3]
        cause = f"it needs images whose names differ only in their numbers, and has {kinds}"
        raise _no_stack(folder, cause)
    numbers = np.array([[int(digits) for digits in each[1::2]] for each in pieces], object)
    dims, shape = [], []
    for before, column in zip(pieces[0][::2], numbers.T, strict=False):
        if len(values := sorted(set(column))) > 1:
            if np.ptp(gaps := np.diff(values)):
                raise _no_stack(folder, f"a number is missing after {values[gaps.argmax()]}")
            word = re.split("[^a-z]", before.lower().rstrip("_- "))[-1]
            dims.append(AXIS_WORDS.get(word, "z"))
            shape.append(len(values))
    if np.prod(shape) != len(files) or len(set(dims)) < len(dims):
        raise _no_stack(folder, "its numbers do not count one whole set along z, t and c")
    order = sorted(range(len(files)), key=lambda n: numbers[n].tolist())
    return np.array(files, object)[order].reshape(shape), dims


def _no_stack(folder: Location, cause: str) -> FlowtexError:
    return FlowtexError(
        f"{folder.name}: this is a folder, not a zarr store or a stack of slices, as {cause}. "
        f"To run on each image in it, list them, such as {Path(folder.name, '*.tif')}."
    )
