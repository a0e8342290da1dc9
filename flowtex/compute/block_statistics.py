"""The colour, contrast and texture of an image's fixed blocks, which tell its plain background."""

import numpy as np
from numba import njit

SIDE = 128
"""The side of a block, in pixels."""
SCALES = 4
"""A block is measured on its pixels, and on the means of 2, 4 and 8 pixels a side."""
COLOUR = slice(0, 1)
"""The first of a band's statistics is its mean."""
CONTRAST = slice(1, 1 + SCALES)
"""Next is the greatest distance from that mean at each scale, which reveals small spots."""
TEXTURE = slice(1 + SCALES, 1 + 5 * SCALES)
"""Last, for each scale, are the mean absolute differences between neighbours along rows, columns
and both diagonals. They tell apart faint textures that have the same colour and contrast."""


_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc"})


def statistics_of(pixels: np.ndarray) -> np.ndarray:
    """Measure `(band, y, x)` pixels, and return `(row, column, band, statistic)`.

    A block that passes the edge is completed with a mirror. One that holds a NaN has it as colour.
    """
    if any(lacking := np.negative(pixels.shape[1:]) % SIDE):
        pixels = np.pad(pixels, [(0, 0), *((0, each) for each in lacking)], "symmetric")
    bands, height, width = pixels.shape
    found = np.empty((height // SIDE, width // SIDE, bands, TEXTURE.stop), np.float32)
    # Most slides hold RGB pixel by pixel, and separating the bands would take as long as the rest.
    if bands == 3 and (interleaved := pixels.transpose(1, 2, 0)).flags.c_contiguous:
        pixels = interleaved.reshape(1, height, 3 * width)
    means, halved = np.empty((2, SIDE**2), np.float32)
    _measure(np.require(pixels, requirements=["C", "W"]), SIDE, means, halved, found)
    return found


@_kernel
def _measure(
    planes: np.ndarray, size: int, means: np.ndarray, halved: np.ndarray, found: np.ndarray
) -> None:
    """Fill `found` from a plane for each band, or from one plane with three bands interleaved.

    A block is held in `means` as one long row, over which the loops vectorise. Its `size` is an
    argument because a loop of constant length would be unrolled instead.
    """
    for row, column, band in np.ndindex(found.shape[:3]):
        for y in range(size):
            into = means[y * size :]
            if len(planes) == found.shape[2]:
                line = planes[band, row * size + y, column * size :]
                for x in range(size):
                    into[x] = line[x]
            else:
                line = planes[0, row * size + y, 3 * column * size + band :]
                for x in range(size):
                    into[x] = line[3 * x]
        own, total = found[row, column, band], np.float32(0)
        for place in range(size * size):
            total += means[place]
        own[0] = total / (size * size)
        for scale in range(SCALES):
            side = size >> scale
            own[1 + scale] = _contrast(means, side, own[0])
            _texture(means, side, own[1 + SCALES + 4 * scale :])
            for y in range(side // 2):
                a, b = means[2 * y * side :], means[(2 * y + 1) * side :]
                into = halved[y * side // 2 :]
                for x in range(side // 2):
                    into[x] = (a[2 * x] + b[2 * x] + a[2 * x + 1] + b[2 * x + 1]) / np.float32(4)
            means, halved = halved, means


@_kernel
def _contrast(block: np.ndarray, side: int, mean: np.float32) -> np.float32:
    """Return the greatest distance from the mean.

    Positive floats are in the same order as their bits, and only a maximum of integers vectorises.
    """
    bits = np.int32(0)
    for place in range(side * side):
        bits = max(bits, np.float32(abs(block[place] - mean)).view(np.int32))
    return np.int32(bits).view(np.float32)


@_kernel
def _texture(block: np.ndarray, side: int, out: np.ndarray) -> None:
    """Measure a block's texture. Its first and last columns serve only as neighbours."""
    across = down = falling = rising = np.float32(0)
    here, right = block[1:], block[2:]
    below_left, below, below_right = block[side:], block[side + 1 :], block[side + 2 :]
    for place in range(side * (side - 1) - 2):
        if place & (side - 1) < side - 2:
            across += abs(here[place] - right[place])
            down += abs(here[place] - below[place])
            falling += abs(here[place] - below_right[place])
            rising += abs(here[place] - below_left[place])
    for direction, total in enumerate((across, down, falling, rising)):
        out[direction] = total / ((side - 1) * (side - 2))
