"""Turn arrays of values or labels into colour pictures for the reports."""

import base64
import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from flowtex.contract.window import Box, cells
from flowtex.io.image import Legend
from flowtex.io.sinks.palette import palette
from flowtex.io.sinks.windows import WINDOW, halved

Range = tuple[float, float]

_NO_DATA = 224
"""This grey stands for NaN."""
_CLIPPED = 0.3
"""A colour scale leaves out this percentage of the values at each end."""


def overview(box: Box, read: Callable[[Box], np.ndarray], side: int, planes: int = 1) -> np.ndarray:
    """Read `box` at no more than `side` cells each way. Many `planes` are read in small tiles."""
    step = cells(max(box.shape), side)
    # Floats are sampled twice as finely and averaged, so that a fine texture does not shimmer.
    step += step % 2 if step > 1 else 0
    stride = max(1, step // 2)
    sampled = None
    for window in box.tiles(WINDOW if planes <= 16 else 256):
        top, left = cells(window.top - box.top, stride), cells(window.left - box.left, stride)
        first = box.top + top * stride - window.top, box.left + left * stride - window.left
        part = read(window)[..., first[0] :: stride, first[1] :: stride]
        if sampled is None:
            sampled = np.empty(
                (*part.shape[:-2], *(cells(n, stride) for n in box.shape)), part.dtype
            )
        sampled[..., top : top + part.shape[-2], left : left + part.shape[-1]] = part
    assert sampled is not None
    return halved(sampled) if step > 1 else sampled


def value_range(values: np.ndarray) -> Range:
    """Return the values at the ends of a colour scale, symmetric about 0 if both signs matter."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0, 1.0
    low, high = np.percentile(finite[:: cells(finite.size, 100_003)], [_CLIPPED, 100 - _CLIPPED])
    if low == high:
        low, high = finite.min(), finite.max()
    reach = max(-low, high)
    if min(-low, high) > reach / 10:
        low, high = -reach, reach
    return float(low), float(high)


def shaded(plane: np.ndarray, limits: Range, *, grey: bool = False) -> np.ndarray:
    """Colour a plane from dark to bright, or from blue to red if its range is centred on 0."""
    from matplotlib import colormaps

    name = "RdBu_r" if limits[0] == -limits[1] != 0 else "gray" if grey else "magma"
    colours = colormaps[name](np.arange(256), bytes=True)[:, :3][_levels(plane, limits)]
    colours[np.isnan(plane)] = _NO_DATA
    return colours


def photograph(channels: np.ndarray, limits: Range | None = None) -> np.ndarray:
    """Show the first three channels as red, green and blue, or the first of fewer as grey."""
    shown = channels[:3] if len(channels) >= 3 else channels[[0, 0, 0]]
    low, high = limits or value_range(shown)
    # Stretching up from the darkest value would distort an ordinary photograph's colours.
    levels = _levels(shown, (0 if 0 < low < high / 2 else low, high))
    return np.moveaxis(np.where(np.isnan(shown), np.uint8(_NO_DATA), levels), 0, -1)


def coloured(labels: np.ndarray, legend: Legend) -> np.ndarray:
    """Return labels as RGBA colours, in which the label 0 is transparent."""
    ids, index = np.unique(labels, return_inverse=True)
    return np.column_stack([palette(ids, legend), (ids != 0) * np.uint8(255)])[index]


def overlaid(colours: np.ndarray, labels: np.ndarray, legend: Legend, opacity: float) -> np.ndarray:
    """Draw labels with white borders over a picture, which turns grey so as not to tint them."""
    from skimage.segmentation import find_boundaries

    paint = coloured(labels, legend)
    weight = paint[..., 3:] * (opacity / 255)
    under = np.where(weight > 0, colours.mean(-1, keepdims=True), colours)
    mixed = (under * (1 - weight) + paint[..., :3] * weight).astype(np.uint8)
    mixed[find_boundaries(labels)] = 255
    return mixed


def oriented(planes: np.ndarray) -> np.ndarray:
    """Colour `(orientation, y, x)` responses by their main orientation, vividly if it dominates."""
    from matplotlib.colors import hsv_to_rgb

    turns = np.exp(2j * np.pi * np.arange(len(planes)) / len(planes))
    main = np.tensordot(turns, planes, 1)
    strength = planes.max(0)
    purity = np.abs(main) / np.maximum(planes.sum(0), np.finfo(np.float32).tiny)
    brightness = np.interp(strength, (0, value_range(strength)[1]), (0, 1))
    hsv = np.stack([np.angle(main) / (2 * np.pi) % 1, np.minimum(2 * purity, 1), brightness], -1)
    return (255 * hsv_to_rgb(hsv)).astype(np.uint8)


def _levels(values: np.ndarray, limits: Range) -> np.ndarray:
    return np.nan_to_num(np.interp(values, limits, (0.5, 255.5))).astype(np.uint8)


def encoded(colours: np.ndarray, kind: str) -> bytes:
    content = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(colours)).save(content, kind, quality=85, compress_level=3)
    return content.getvalue()


def embedded(colours: np.ndarray, *, exact: bool = False) -> str:
    """Encode a picture as a data URL."""
    kind = "png" if exact else "jpeg"
    return data_url(encoded(colours, kind), f"image/{kind}")


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
