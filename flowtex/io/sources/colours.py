"""Convert stored samples to an image's channels, by its palette or colour model, and mask them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Patch, ReadOptions, sample_boxes
from flowtex.io.sources.raster import GREY, RGB, Raster, select_bands

LARGEST_VALUE = np.float32(1e38)
"""Beyond it lie the infinities, and the extremes that GIS tools use for no data."""
CONVERTED_AT_ONCE = 2**18


@dataclass(frozen=True)
class BandConversion:
    """This says which bands to fetch from a raster, and how they become channels and a mask."""

    raster: Raster
    stored: tuple[int, ...]
    """The bands to fetch, alpha last."""
    channels: tuple[str, ...]
    chosen: tuple[int, ...] | None = None
    """The positions of the channels among the converted colours, or None if none are converted."""
    fill: float | None = None
    by_band: bool = False
    """Whether the samples become floats, in which each band has NaN at its own no data."""

    @classmethod
    def of(cls, name: str, raster: Raster, options: ReadOptions) -> Self:
        if options.ids or set(raster.scaling) == {(1, 0)}:
            raster = replace(raster, scaling=())
        if options.nodata == "none":
            raster = replace(raster, nodata=())
        bands, fill = options.bands, options.fill
        alpha = () if raster.alpha is None else (raster.alpha,)
        colours = tuple(n for n in range(len(raster.bands)) if n not in alpha)
        if options.ids and len(colours) == 1:
            chosen_bands(name, raster.bands, bands)
            return cls(raster, colours + alpha, GREY, fill=fill)
        if raster.palette is not None or raster.model != "plain" or (raster.bits or 8) < 8:
            names = tuple(raster.bands[n] for n in colours)
            if raster.palette is not None:
                names = RGB if np.ptp(raster.palette[:, :3], axis=1).any() else GREY
            elif raster.model in ("cmyk", "ycbcr"):
                names = RGB
            chosen = chosen_bands(name, names, bands) or tuple(range(len(names)))
            raster = replace(raster, scaling=())
            return cls(raster, colours + alpha, chosen_names(names, chosen), chosen, fill)
        names = ()
        if bands:
            colours = chosen_bands(name, raster.bands, bands)
            if raster.alpha in colours:
                raster, alpha = replace(raster, alpha=None), ()
        elif sorted(raster.bands[n].lower() for n in colours) == sorted(RGB):
            colours = tuple(sorted(colours, key=lambda n: RGB.index(raster.bands[n].lower())))
            names = RGB
        marked = raster.dtype.kind == "f" or not {*raster.nodata, fill} <= {0, 255, None}
        by_band = options.by_band and marked and len(colours) > 1
        names = names or chosen_names(raster.bands, colours)
        return cls(raster, colours + alpha, names, fill=fill, by_band=by_band)

    @property
    def dtype(self) -> np.dtype:
        raster = self.raster
        if self.chosen is not None and raster.palette is not None:
            return raster.palette.dtype
        stored = np.dtype("uint8" if raster.dtype == bool else raster.dtype.newbyteorder("="))
        return np.dtype("float32") if raster.scaling or self.by_band else stored

    @property
    def maskable(self) -> bool:
        raster = self.raster
        return (
            any(mark is not None for mark in (raster.alpha, raster.mask, self.fill))
            or bool(raster.nodata)
            or raster.dtype.kind == "f"
            or (raster.palette is not None and raster.palette.shape[1] == 4)
        )

    def patch(self, samples: np.ndarray, mask: np.ndarray | None) -> Patch:
        """Convert the `stored` bands of a window, given its part of any mask band."""
        raster = self.raster
        native = np.dtype("uint8") if samples.dtype == bool else samples.dtype.newbyteorder("=")
        samples = samples.astype(native, copy=False)
        tests = [] if mask is None else [mask]
        if raster.alpha is not None:
            samples, alpha = samples[:-1], samples[-1]
            tests.append(alpha > 0)
            if raster.alpha_kind == "premultiplied":
                samples = self._straight(samples, alpha)
        if len(raster.nodata) > 1:
            colour = np.reshape([raster.nodata[n] for n in self.stored], (-1, 1, 1))
            tests.append((samples != colour).any(axis=0))
        elif raster.nodata:
            tests.append(_differs(samples, raster.nodata[0]))
        if samples.dtype.kind == "f":
            tests.append(np.abs(samples) < LARGEST_VALUE)
        if self._palette is not None and len(self._palette) == 4:
            tests.append((self._palette[3] > 0)[samples[0]])
        if self.chosen is not None:  # This goes in parts, because the conversions use wider types.
            parts = np.array_split(samples, samples[0].size // CONVERTED_AT_ONCE + 1, axis=1)
            samples = np.concat(
                [select_bands(self._converted(part), self.chosen) for part in parts], 1
            )
        if self.fill is not None:
            tests.append(_differs(samples, self.fill))
        if raster.scaling:
            declared = [raster.scaling[n] for n in self.stored[: len(samples)]]
            scale, offset = np.array(declared, np.float32).T[:, :, None, None]
            with np.errstate(over="ignore"):
                samples = samples.astype(np.float32) * scale + offset
        if self.by_band:
            samples = np.where(reduce(np.logical_and, tests), samples, np.nan).astype(np.float32)
        valid = np.logical_and.reduce([each.all(0) if each.ndim == 3 else each for each in tests])
        return Patch.masked(samples, valid)

    @cached_property
    def _palette(self) -> np.ndarray | None:
        """The palette as `(colour, index)`, with black for any index past the file's own table."""
        if (palette := self.raster.palette) is None:
            return None
        return np.pad(palette.T, ((0, 0), (0, max(0, 256 - len(palette)))))

    @property
    def _white(self) -> float:
        if self.raster.dtype.kind == "f":
            return 1.0
        return 2**self.raster.bits - 1 if self.raster.bits else np.iinfo(self.raster.dtype).max

    def _straight(self, samples: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Undo premultiplied alpha, which would otherwise leave a dark rim beside no data."""
        full = samples / np.where(alpha > 0, alpha / self._white, 1)
        return self._rounded(full)

    def _converted(self, samples: np.ndarray) -> np.ndarray:
        raster, white = self.raster, self._white
        if self._palette is not None:
            return self._palette[:3].take(samples[0], axis=1)
        if raster.model == "inverted":
            samples = white - samples
        elif raster.model == "cmyk":
            clear = white - samples.astype(np.float32)
            samples = self._rounded(clear[:3] * (clear[3] / white))
        elif raster.model == "ycbcr":  # The defaults of TIFF 6.0, section 21, as in JPEG.
            y, (cb, cr) = samples[0], samples[1:3].astype(np.float32) - (white + 1) / 2
            rgb = y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb
            samples = self._rounded(np.stack(rgb))
        if (raster.bits or 8) < 8:
            samples = np.rint(np.arange(white + 1) * 255 / white).astype(np.uint8)[samples]
        return samples

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        stored = self.raster.dtype.newbyteorder("=")
        whole = values if stored.kind == "f" else np.rint(values).clip(0, self._white)
        return whole.astype(stored)


def as_measured(raster: Raster, options: ReadOptions) -> Raster:
    """Return a raster that gives the measured values, and not the colours of their display.

    A display's lookup table is dropped, and a fourth stain that is marked as alpha becomes a band.
    A class map's palette is dropped too, unless `--bands` asks for its colours. Labels stay as they
    are.
    """
    if options.ids:
        return raster
    if (palette := raster.palette) is not None:
        is_map = raster.placement.on_a_map and np.ptp(palette[:, :3], axis=1).any()
        holds_classes = (raster.ours or is_map) and set(RGB).isdisjoint(options.bands)
        if holds_classes or _is_for_display(raster, palette):
            raster = replace(raster, palette=None)
    if raster.model == "inverted" and raster.measured:  # Fiji saves an inverting lookup table so.
        levels = tuple(replace(level, model="plain") for level in raster.levels)
        raster = replace(raster, model="plain", levels=levels)
    if (band := raster.alpha) and raster.alpha_kind == "doubtful" and not _is_alpha(raster, band):
        names = (f"band {band + 1}" if name == "alpha" else name for name in raster.bands)
        raster = replace(raster, alpha=None, bands=tuple(names))
    return raster


def _is_for_display(raster: Raster, palette: np.ndarray) -> bool:
    """Tell whether a palette is a display table, which is a smooth ramp over all values."""
    colours = palette[:, :3].astype(int) >> 8 * (palette.itemsize - 1)
    if len(colours) < 256 or palette.shape[1] == 4:
        return False
    smooth = np.mean(np.abs(np.diff(colours, axis=0)).max(axis=1) <= 12)
    if raster.measured:
        return smooth > 0.5
    # Optimisers sort the greys that a picture uses, from either end, and pad them with black.
    padded = not colours[-2:].any()
    ramp = smooth > 0.9 and len(np.unique(colours, axis=0)) >= 200 and not padded
    return ramp and np.ptp(colours, axis=1).any() and colours[-16:].sum() > colours[:16].sum()


def _is_alpha(raster: Raster, band: int) -> bool:
    """Tell whether a band is opacity, which is 0 or full over much of an image.

    A measurement hardly ever saturates that much.
    """
    whole = Box(0, 0, raster.height, raster.width)
    boxes = [whole] if raster.chunk == whole.shape else sample_boxes(whole, 128, 5)
    lit, varied = np.empty(0), False
    for box in boxes[len(boxes) // 2 :] + boxes[: len(boxes) // 2]:  # Start in the middle.
        first, marked = raster.fetch(box, (0, band))
        lit, varied = np.append(lit, marked[marked > 0]), varied or bool(np.ptp(first))
        if lit.size >= 3 * 128**2:
            break
    if not lit.size:  # Either nothing is there, or this stain is dark where the others are not.
        return not varied
    top = float(lit.max())
    full = lit.min() == top or top == 1 or (top >= 255 and math.log2(top + 1).is_integer())
    return bool(full and np.mean(lit == top) >= 0.2)


def _differs(samples: np.ndarray, nodata: float) -> np.ndarray:
    """Mark the samples that are not the no-data value.

    One band of a real colour may well be 0 or 255, so those values count only if all bands have
    them.
    """
    with np.errstate(over="ignore"):
        other = samples != nodata
    return other.any(axis=0) if nodata in (0, 255) else other


def chosen_bands(name: str, names: tuple[str, ...], bands: tuple[str, ...]) -> tuple[int, ...]:
    known = {band.lower(): n for n, band in enumerate(names)}
    known |= {str(n + 1): n for n in range(len(names))}
    wanted = [str(band).strip().lower() for band in bands]
    for band in wanted:
        if band not in known:
            raise FlowtexError(
                f"{name}: --bands: there is no band '{band}'. Give numbers from 1 to "
                f"{len(names)}, or names. {suggest(band, names)}"
            )
    return tuple(known[band] for band in wanted)


def chosen_names(names: tuple[str, ...], chosen: tuple[int, ...]) -> tuple[str, ...]:
    """Return the names of the chosen bands. One that is chosen twice gets a second name."""
    return tuple(
        f"{names[n]} ({place + 1})" if n in chosen[:place] else names[n]
        for place, n in enumerate(chosen)
    )
