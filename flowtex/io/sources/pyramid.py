"""Choosing a level of a pyramid by `--level` or `--pixel-size`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, ReadOptions, Transform

CLOSE = 1.02
"""Pixel sizes within this ratio count as equal: a slide's 0.499 is the 0.5 that was asked for."""


def scaled(placement: Placement, down: float, across: float) -> Placement:
    """The same corner, with pixels that many times taller and wider."""

    def stretched(transform: Transform) -> Transform:
        a, b, c, d, e, f = transform
        return a * across, b * down, c, d * across, e * down, f

    return replace(
        placement, transform=stretched(placement.transform), base=stretched(placement.base)
    )


def choose_level(name: str, levels: Sequence[Placement], options: ReadOptions) -> int:
    """The level asked for, or the coarsest that is at least as fine as the size asked for."""
    assert not isinstance(options.pixel_size, tuple)
    if options.pixel_size is None:
        level = options.level or 0
        if not 0 <= level < len(levels):
            has = f"levels 0 to {len(levels) - 1}" if len(levels) > 1 else "only level 0"
            raise FlowtexError(f"{name}: there is no --level {level}. The image has {has}.")
        return level
    if options.level is not None:
        raise FlowtexError(f"{name}: give --level or --pixel-size, not both.")
    if levels[0].unit is None and not levels[0].on_a_map:
        raise FlowtexError(
            f"{name}: the file states no pixel size, so --pixel-size cannot apply. "
            "For a pyramid, use --level."
        )
    sizes = [max(level.pixel_size) for level in levels]
    if not sizes[0] / CLOSE <= options.pixel_size < math.inf:
        raise FlowtexError(
            f"{name}: --pixel-size {options.pixel_size:g} is out of range. The finest is "
            f"{sizes[0]:g} {levels[0].unit or 'map units'}."
        )
    return max(n for n, size in enumerate(sizes) if size / CLOSE <= options.pixel_size)
