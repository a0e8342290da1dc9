"""Apply a stated pixel size, and choose the level of a pyramid for `--level` or `--pixel-size`."""

from dataclasses import replace

from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, ReadOptions
from flowtex.io.sources.raster import Raster
from flowtex.io.units import Length

CLOSE = 1.02
"""Pixel sizes within this ratio count as equal: a slide's 0.499 is the 0.5 that was asked for."""


def at_level(name: str, full: Raster, options: ReadOptions) -> Raster:
    """Return the level asked for, or the coarsest one that is as fine as the size asked for."""
    finest = full.placement
    if stated := options.stated_pixel_size:
        if finest.on_a_map:
            raise FlowtexError(f"{name} is georeferenced, so --stated-pixel-size cannot apply.")
        finest = Placement.of_pixels(stated, stated)
    steps = [
        each.step or (full.height / each.height, full.width / each.width) for each in full.levels
    ]
    levels = [finest, *(finest.scaled(*step) for step in steps)]
    level = options.level or 0
    if options.pixel_size is not None:
        if options.level is not None:
            raise FlowtexError(f"{name}: give --level or --pixel-size, not both.")
        size, sizes = wanted_size(name, finest, options), [max(each.pixel_size) for each in levels]
        if size < sizes[0] / CLOSE:
            raise FlowtexError(
                f"{name}: --pixel-size {options.pixel_size} is out of range. The finest is "
                f"{sizes[0]:g} {finest.unit or 'map units'}."
            )
        level = max(n for n, each in enumerate(sizes) if each / CLOSE <= size)
    elif not 0 <= level < len(levels):
        has = f"levels 0 to {len(levels) - 1}" if len(levels) > 1 else "only level 0"
        raise FlowtexError(f"{name}: there is no --level {level}. The image has {has}.")
    chosen = (full, *full.levels)[level]
    return replace(full.stored_as(chosen), mask=chosen.mask, placement=levels[level], levels=())


def wanted_size(name: str, placement: Placement, options: ReadOptions) -> float:
    """Return `--pixel-size` in the image's own unit."""
    if placement.unit is None and not placement.on_a_map:
        raise FlowtexError(
            f"{name}: the file states no pixel size, so --pixel-size cannot apply. Give its own "
            "with --stated-pixel-size, such as 0.5um, or for a pyramid use --level."
        )
    asked = options.pixel_size
    size = asked.to(placement.unit) if isinstance(asked, Length) else asked
    if size is None:
        raise FlowtexError(
            f"{name}: --pixel-size {asked} does not convert to {placement.unit or 'map unit'}s. "
            f"Warp it, or give a bare number: its pixels are {max(placement.pixel_size):g}."
        )
    return size
