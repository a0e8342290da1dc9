"""Checking a sample of an image's values, in case their range or unit is not the model's."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.expects import Expects, Spread
from flowtex.io.image import ImageInfo, Source, sample_boxes
from flowtex.io.memory import DECODED_BYTES, decoded

MOST_VALUES = 2**20
MOST_SPREADS = 16
FILLS = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31), 2**31 - 1, 2**32 - 1)
"""The values that programs commonly write for no data."""

BRIGHTER = 8
BRIGHTER_THAN_RANGE = 3
DIMMER = 10
DIMMER_THAN_ALL = 3
"""Exposures differ by less than these factors, and bit depths by more. `BRIGHTER_THAN_RANGE` is
for values that also lie beyond the model's range. `DIMMER` compares with any one training image,
and `DIMMER_THAN_ALL` with the dimmest."""
USUAL_FACTORS = (100, 255, 1000, 4095, 10_000, 65_535)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValueSample:
    values: np.ndarray
    """The valid pixels, as `(band, pixel)`."""
    brightest: float
    """The largest value, unless that is a single hot pixel."""

    @classmethod
    def of(cls, source: Source, *, thorough: bool = False, edges: bool = False) -> Self:
        """Sample 16 small squares or, if `thorough`, from up to 64 larger ones."""
        info, side, count = source.info, 64, 4
        if thorough:
            side, count = 256 if len(info.channels) <= 32 else 64, 4 if info.dtype == "u1" else 8
        if info.finest and max(info.finest) > side * count * 4:  # Each pixel may average many.
            side = max(16, side * info.height // info.finest[0])
        small = info.box.area * len(info.channels) <= MOST_VALUES // 4
        boxes = [info.box] if small else sample_boxes(info.box, side, count, edges=edges)
        sample = cls._within(source, boxes, thorough)
        if thorough and not small and np.count_nonzero(sample.values[0]) < side**2 // 16:
            # The image is nearly empty, so more squares are needed.
            return cls._within(source, sample_boxes(info.box, side, 4 * count), thorough)
        return sample

    @classmethod
    def _within(cls, source: Source, boxes: list[Box], thorough: bool) -> Self:
        bands = len(source.info.channels)
        stride = sum(box.area for box in boxes) * bands // MOST_VALUES | 1
        parts, peak, brightest_square = [], 0.0, 0.0
        for box in boxes:
            pixels, valid = source.read(box)
            values = pixels.reshape(bands, -1) if valid is None else pixels[:, valid]
            parts.append(values[:, ::stride].astype(np.float32))
            if thorough:
                lit = pixels if valid is None else np.where(valid, pixels, 0)
                pairs = np.minimum(lit[:, 1:], lit[:, :-1])
                squares = np.minimum(pairs[:, :, 1:], pairs[:, :, :-1])
                peak = max(peak, float(lit.max()))
                brightest_square = max(brightest_square, float(squares.max(initial=0)))
        decoded.resize(DECODED_BYTES)  # A picture too large to keep was decoded whole.
        return cls(
            np.concat(parts, axis=1), brightest_square if peak > 4 * brightest_square > 0 else peak
        )

    @property
    def spread(self) -> Spread:
        """The 5th, 50th and 99th percentiles of each band's nonzero values.

        Zeros are left out, since a margin or a subtracted background could fill most of the sample.
        """
        lit = (band[band != 0] for band in self.values)
        found = [np.percentile(band, [5, 50, 99]) if band.size else np.zeros(3) for band in lit]
        return tuple((float(low), float(middle), float(high)) for low, middle, high in found)


def representative(spreads: Sequence[Spread]) -> tuple[Spread, ...]:
    ordered = sorted(spreads, key=lambda spread: sum(high for _, _, high in spread))
    kept = np.linspace(0, len(ordered) - 1, min(len(ordered), MOST_SPREADS)).round()
    return tuple(ordered[int(n)] for n in kept)


def check_can_hold(info: ImageInfo, nodata: float) -> None:
    if info.dtype.kind in "iu":
        limits = np.iinfo(info.dtype)
        if nodata % 1 or not limits.min <= nodata <= limits.max:
            raise FlowtexError(f"{info.name}: no {info.dtype} pixel can be --nodata {nodata:g}.")


def may_lie_outside(info: ImageInfo, expects: Expects) -> bool:
    """Tell whether an image of this type could be far outside the training images' values.

    For most models of 8-bit images it cannot, and then the image need not be sampled.
    """
    if not expects.spreads:
        return False
    highs = np.array(expects.spreads)[..., 2].max(axis=0)
    return info.dtype != np.uint8 or expects.range[1] < 255 or BRIGHTER * highs.min() < 255


def check_range(source: Source, expects: Expects, model: str, main: bool) -> None:
    """Refuse an image that is far from every training image."""
    info, sample = source.info, ValueSample.of(source)
    own, trained = np.array(sample.spread), np.array(expects.spreads)
    if not np.ptp(own, axis=1).any():  # It is empty.
        return
    low, high = expects.range
    times = _brightness_ratios(own, np.abs(trained).max(axis=0))
    # An image that reaches twice the model's range is compared with the dimmest training image.
    reference = _brightness_ratios(own, np.abs(trained[0])) if own[:, 2].max() > 2 * high else times
    deeper = own[:, 2].max() > high and np.fmin.reduce(reference) > BRIGHTER_THAN_RANGE
    everywhere = np.fmin.reduce(times) > BRIGHTER_THAN_RANGE
    shallower = info.dtype != np.uint8 and _has_fewer_bits(own, trained)
    band, way_out = (
        int(np.nan_to_num(times).argmax()),
        "Convert it to the unit of the training images",
    )
    if (scale := _in_another_scale(own, trained)) is not None:
        band, way_out = scale
    elif not (deeper or shallower or (times > BRIGHTER).any()):
        dim = (own[:, 2] * DIMMER <= trained[..., 2].min(axis=0)).all()
        if main and dim and info.dtype != np.uint8:
            log.warning(
                f"{info.name} is over {DIMMER} times dimmer than what {model} was trained on. "
                "If it is not empty but stored in fewer bits, say so with --range."
            )
        return
    elif main and (deeper or shallower or everywhere):
        fitting = matching_range(info, sample, expects)
        way_out = f"If it is stored in another range, give --range {fitting}"
    which = f"its band '{info.channels[band]}'" if len(own) > 1 else "it"
    raise FlowtexError(
        f"{info.name}: {which} mostly holds {own[band, 0]:.6g} to {own[band, 2]:.6g}, but {model} "
        f"was trained on {trained[:, band, 0].min():.6g} to {trained[:, band, 2].max():.6g}. "
        f"{way_out}. To take it as it is, give the model's own range, {low:g},{high:g}, as --range."
    )


def _in_another_scale(own: np.ndarray, trained: np.ndarray) -> tuple[int, str] | None:
    """Find a band that is in decibels on one side and linear on the other, and say what to do.

    Decibels of backscatter lie well below 0. Linear values never do, and are mostly under 2.
    """
    for band, (lowest, middle, _) in enumerate(own):
        lows, middles = trained[:, band, 0], trained[:, band, 1]
        if lowest > 0 and middles.max() < -3:
            return band, "If it is linear and those were decibels, convert it by 10 log10(value)"
        if middle < -3 and lows.min() > 0 and middles.max() < 2:
            return band, "If it is in decibels and those were linear, convert it by 10^(value/10)"
    return None


def _brightness_ratios(own: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return how many times brighter each band is than usual, or NaN if either is empty.

    The median must be brighter too, since a cloud raises only the highlights.
    """
    largest = np.where(usual.any(axis=1) & own.any(axis=1), usual.max(axis=1), np.nan)
    middle = np.maximum(usual[:, 1], largest / 20)
    return np.minimum(np.abs(own[:, 1]) / middle, np.abs(own).max(axis=1) / largest)


def _has_fewer_bits(own: np.ndarray, trained: np.ndarray) -> bool:
    """Return whether the image looks like a training image in far fewer bits.

    An empty field does not: it keeps the background of the training images, or is nearly flat.
    """
    if not (own[:, 2] * DIMMER_THAN_ALL <= trained[..., 2].min(axis=0)).all():
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        losses = trained / own
        alike = np.median(losses.max(axis=2) / losses.min(axis=2), axis=1)
        varied = np.median(own[:, 2] / own[:, 0]) > 2
    ends = losses[..., ::2]  # The median follows how much of the field is covered.
    dimmer = (ends.mean(axis=2) >= DIMMER).all(axis=1)
    throughout = varied & (ends > DIMMER / 2).all(axis=(1, 2))
    return bool((dimmer & (((alike >= 1) & (alike < 1.5)) | throughout)).any())


def matching_range(info: ImageInfo, sample: ValueSample, expects: Expects) -> str:
    """Return the `--range` that brings the image's values onto those of the training images."""
    low, high = expects.range
    if info.dtype == np.uint8 != expects.dtype:
        return "0,255"
    own = np.mean(sample.spread, axis=0)
    others = [each for each in np.mean(expects.spreads or [[[0] * 3]], axis=1) if each[2] > 0]
    if not others or own[2] <= 0:
        return "0,1" if info.dtype.kind == "f" else "0,4095"
    # Of the training images whose spread has about this shape, the brightest fills its range best.
    unlike = [np.abs(each / each[2] - own / own[2]).sum() for each in others]
    trained = [each for each, off in zip(others, unlike, strict=True) if off < min(unlike) + 0.02][
        -1
    ]
    gain = own[2] / trained[2]
    stretch = np.ptp(own) / np.ptp(trained) if np.ptp(own) and np.ptp(trained) else gain
    if not 1 / 3 < stretch / gain < 3:  # They differ by an offset.
        ends = own[1] + (np.array([low, high]) - trained[1]) * stretch
        return f"{ends[0]:.6g},{ends[1]:.6g}"
    if info.dtype.kind != "f":
        tops = [2**bits - 1 for bits in range(8, 8 * info.dtype.itemsize + 1, 2)]
    else:
        tops = [high * factor**power for factor in (1, *USUAL_FACTORS) for power in (1, -1)]
    top = min(tops, key=lambda each: abs(math.log(each / (gain * high))))
    # Scenes differ in brightness, so the same numbers in another type most likely mean the same.
    if info.dtype != expects.dtype and 0.5 < gain < 2 and low <= own[0] and own[2] <= high:
        top = high
    elif not 0.7 < top / (gain * high) < 1.4:
        top = float(f"{gain * high:.2g}")
    return f"{low * top / high:.10g},{top:.10g}"
