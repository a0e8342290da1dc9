"""From stored samples to the channels a viewer would show, and to where there is no data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Patch
from flowtex.io.sources.raster import GREY, RGB, Raster, picked

LARGEST_VALUE = np.float32(1e38)
"""Beyond it lie the infinities, and the extremes that GIS tools use for no data."""
CONVERTED_AT_ONCE = 2**18


@dataclass(frozen=True)
class Reading:
    """Which bands to fetch, and what to make of them."""

    raster: Raster
    stored: tuple[int, ...]
    """The bands to fetch, alpha last."""
    channels: tuple[str, ...]
    chosen: tuple[int, ...] | None = None
    """Which of the converted colours are the channels; None if the samples are kept as stored."""

    @classmethod
    def of(cls, name: str, raster: Raster, bands: tuple[str, ...], *, ids: bool = False) -> Self:
        """With `ids`, a single band keeps its stored numbers, whatever colours they stand for."""
        alpha = () if raster.alpha is None else (raster.alpha,)
        colours = tuple(n for n in range(len(raster.bands)) if n not in alpha)
        if ids and len(colours) == 1:
            return cls(raster, colours + alpha, GREY)
        if raster.palette is not None or raster.model != "plain" or (raster.bits or 8) < 8:
            names = tuple(raster.bands[n] for n in colours)
            if raster.palette is not None:
                names = RGB if np.ptp(raster.palette[:, :3], axis=1).any() else GREY
            elif raster.model in ("cmyk", "ycbcr"):
                names = RGB
            chosen = _choose(name, names, bands) or tuple(range(len(names)))
            return cls(raster, colours + alpha, _named(names, chosen), chosen)
        if bands:
            colours = _choose(name, raster.bands, bands)
            if raster.alpha in colours:  # GDAL marks any fourth band as alpha, near infrared too.
                raster, alpha = replace(raster, alpha=None), ()
        elif sorted(raster.bands[n].lower() for n in colours) == sorted(RGB):
            colours = tuple(sorted(colours, key=lambda n: RGB.index(raster.bands[n].lower())))
            return cls(raster, colours + alpha, RGB)
        return cls(raster, colours + alpha, _named(raster.bands, colours))

    @property
    def dtype(self) -> np.dtype:
        if self.chosen is not None and self.raster.palette is not None:
            return self.raster.palette.dtype
        return np.dtype(
            "uint8" if self.raster.dtype == bool else self.raster.dtype.newbyteorder("=")
        )

    @property
    def maskable(self) -> bool:
        raster = self.raster
        return (
            raster.alpha is not None
            or raster.mask is not None
            or bool(raster.nodata)
            or raster.dtype.kind == "f"
            or (raster.palette is not None and raster.palette.shape[1] == 4)
        )

    def patch(self, samples: np.ndarray, mask: np.ndarray | None) -> Patch:
        """`samples` are the `stored` bands of a window, and `mask` its part of the mask band."""
        raster = self.raster
        native = np.dtype("uint8") if samples.dtype == bool else samples.dtype.newbyteorder("=")
        samples = samples.astype(native, copy=False)
        tests = [] if mask is None else [mask]
        if raster.alpha is not None:
            samples, alpha = samples[:-1], samples[-1]
            tests.append(alpha > 0)
            if raster.premultiplied:
                samples = self._straight(samples, alpha)
        if raster.nodata:
            tests.append(~self._is_nodata(samples))
        if samples.dtype.kind == "f":
            tests.append((np.abs(samples) < LARGEST_VALUE).all(axis=0))
        if self._palette is not None and len(self._palette) == 4:
            tests.append((self._palette[3] > 0)[samples[0]])
        if self.chosen is not None:  # In parts, as conversions pass through wider types.
            parts = np.array_split(samples, samples[0].size // CONVERTED_AT_ONCE + 1, axis=1)
            samples = np.concat([picked(self._converted(part), self.chosen) for part in parts], 1)
        valid = np.logical_and.reduce(tests)
        return Patch(samples, None if valid.all() else valid)

    @cached_property
    def _palette(self) -> np.ndarray | None:
        """`(colour, index)`, with black for any index past the file's own table."""
        if (palette := self.raster.palette) is None:
            return None
        return np.pad(palette.T, ((0, 0), (0, max(0, 256 - len(palette)))))

    @property
    def _white(self) -> float:
        if self.raster.dtype.kind == "f":
            return 1.0
        return 2**self.raster.bits - 1 if self.raster.bits else np.iinfo(self.dtype).max

    def _is_nodata(self, samples: np.ndarray) -> np.ndarray:
        nodata = self.raster.nodata
        values = nodata * len(samples) if len(nodata) == 1 else [nodata[n] for n in self.stored]
        with np.errstate(over="ignore"):
            equal = [band == value for band, value in zip(samples, values, strict=True)]
        # One band of a real colour may well be 0 or 255, but none is ever -9999.
        plausible = len(nodata) > 1 or nodata[0] in (0, 255)
        return (np.logical_and if plausible else np.logical_or).reduce(equal)

    def _straight(self, samples: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Undo the darkening of half-transparent pixels, which would be a rim beside no data."""
        full = samples / np.where(alpha > 0, alpha / self._white, 1)
        return full.astype(samples.dtype) if samples.dtype.kind == "f" else self._rounded(full)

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
        whole = values if self.dtype.kind == "f" else np.rint(values).clip(0, self._white)
        return whole.astype(self.dtype)


def _choose(name: str, names: tuple[str, ...], bands: tuple[str, ...]) -> tuple[int, ...]:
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


def _named(names: tuple[str, ...], chosen: tuple[int, ...]) -> tuple[str, ...]:
    """A band chosen twice gets a second name, since channel names are coordinates."""
    return tuple(
        f"{names[n]} ({place + 1})" if n in chosen[:place] else names[n]
        for place, n in enumerate(chosen)
    )
