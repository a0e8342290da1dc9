"""Factoring Gabor filters into one-dimensional passes.

Covariances add under convolution, so a Gabor filter can be taken apart by splitting its envelope's:

- What is diagonal makes a separable filter. A round envelope, or one along an axis, is only that.
- A slanted envelope also has a real blur along a line, which runs through whole pixels close to
  the direction of the bars.
- A large filter starts with a small round blur, shared by all orientations. That leaves no fine
  detail to alias, so the later passes may skip pixels, and their cost stops growing with sigma.

The blurs weaken the wave and lower its frequency, by amounts that the separable filter restores.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from .smoothing import bell, offsets

ALIASING = 1e-3
"""A line's sum may differ from its integral by at most this share of the envelope."""
GAIN = 1.5
"""A line may weaken the wave by at most this factor, as restoring it amplifies the taps' error."""
STEPS = range(1, 9)
"""A line's taps may lie this many cells apart in y and in x, before any are skipped."""


@dataclass(frozen=True)
class Gabor:
    """One filter. Lengths are in cells, and `angle` is the wave's normal, in radians."""

    wavelength: float
    angle: float
    sigma: float
    aspect: float
    truncate: float
    stride: int

    @cached_property
    def wave(self) -> np.ndarray:
        """The wave vector is in radians per cell. Like every vector here, it is ordered (y, x)."""
        return math.tau / self.wavelength * np.array([math.sin(self.angle), math.cos(self.angle)])

    @cached_property
    def covariance(self) -> np.ndarray:
        bars = np.array([math.cos(self.angle), -math.sin(self.angle)])
        return self.sigma**2 * (np.eye(2) + (self.aspect**-2 - 1) * np.outer(bars, bars))

    @property
    def skip(self) -> int:
        """The distance between taps. With `blur`, it keeps aliases near 1e-3."""
        unit = min(self.sigma, 0.56 * self.wavelength) / 3.1
        return 1 if self.stride > 1 else max(int(unit), 1)

    @property
    def blur(self) -> float:
        """The sigma of the round blur that comes first."""
        return 0.8 * self.skip if self.skip > 1 else 0

    def reach(self, variance: float, skip: int = 1) -> int:
        return math.ceil(self.truncate * math.sqrt(variance) / skip - 1e-9) * skip


@dataclass(frozen=True)
class Factors:
    """Taps to correlate with after the round blur: `line`, if any, then `down` and `across`."""

    line: np.ndarray | None
    down: np.ndarray
    across: np.ndarray
    envelope: tuple[np.ndarray, np.ndarray]
    """These two replace the complex `down` and `across` to give the envelope alone."""

    @property
    def shape(self) -> tuple[int, int]:
        """The factors together make a filter of this height and width."""
        tall, wide = (1, 1) if self.line is None else self.line.shape
        return tall - 1 + len(self.down), wide - 1 + len(self.across)


@lru_cache(1024)
def factors(gabor: Gabor) -> Factors | None:
    """Return the filter's factors, or None if it is too small or too thin to have accurate ones."""
    line, variances = None, gabor.covariance.diagonal()
    if abs(gabor.covariance[0, 1]) > 1e-9 * gabor.sigma**2:
        if (step := _line_step(gabor)) is None:
            return None
        along, variances = _split(gabor, step)
        taps = offsets(gabor.reach(along), 1).astype(int)
        line = np.zeros(2 * taps[-1] * abs(step) + 1)
        line[tuple(taps[-1] * abs(step)[:, None] + np.outer(step, taps))] = bell(taps, along**0.5)

    variances = variances - gabor.blur**2
    wave, log_gain = _restored(gabor, variances)
    envelopes, waves = [], []
    for variance, frequency in zip(variances, wave, strict=True):
        x = offsets(gabor.reach(variance, gabor.skip), gabor.stride)
        envelope = np.zeros(len(x))
        envelope[:: gabor.skip] = bell(x[:: gabor.skip], math.sqrt(variance))
        envelopes.append(envelope)
        waves.append(envelope * np.exp(log_gain / 2 - 1j * frequency * x))  # Minus, to convolve.
    return Factors(line, waves[0], waves[1], (envelopes[0], envelopes[1]))


def _split(gabor: Gabor, step: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the variance along a line, in its taps, and the variances that remain in y and x."""
    covariance = gabor.covariance
    along = covariance[0, 1] / step.prod()
    return along, covariance.diagonal() - along * step**2


def _restored(gabor: Gabor, variances: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the wave vector and the log gain with which the separable part undoes the blurs."""
    pull = gabor.covariance @ gabor.wave
    return pull / variances, float(pull @ (pull / variances - gabor.wave)) / 2


def _line_step(gabor: Gabor) -> np.ndarray | None:
    """Return the step of the best line that is accurate enough, or None if there is none.

    A line that skips taps is preferred, then one that weakens the wave less, then a shorter one.
    """
    slope = int(np.sign(gabor.covariance[0, 1]))
    lines = {}
    for skip, dy, dx in itertools.product({1, gabor.skip}, STEPS, STEPS):
        step = skip * np.array([dy, slope * dx])
        along, rest = _split(gabor, step)
        if rest.min() < gabor.sigma**2 / 2:
            continue
        # Poisson's summation formula: the first alias of the line's comb, under the other factors.
        distance = max(math.tau - abs(step @ gabor.wave), 0)
        aliasing = 2 * math.exp(-0.5 * distance**2 / (1 / along + (step**2 / rest).sum()))
        _, log_gain = _restored(gabor, rest)
        if aliasing <= ALIASING and log_gain <= math.log(GAIN):
            lines[-skip, round(log_gain, 1), round(along, 9), round(log_gain, 9)] = step
    return lines[min(lines)] if lines else None


@lru_cache(1024)
def kernels(gabor: Gabor) -> dict[str, np.ndarray]:
    """Return the whole kernel of each phase, for a filter that is not separable."""
    covariance = gabor.covariance
    axes = (offsets(gabor.reach(variance), gabor.stride) for variance in covariance.diagonal())
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    sigmas = np.sqrt((points @ np.linalg.inv(covariance) * points).sum(-1))
    envelope = bell(sigmas, 1) * (sigmas <= sigmas.min() + gabor.truncate + 0.5)
    envelope /= envelope.sum()
    wave = envelope * np.exp(-1j * points @ gabor.wave)
    return {"even": wave.real - wave.real.sum() * envelope, "odd": wave.imag, "envelope": envelope}
