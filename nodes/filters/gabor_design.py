"""Factoring Gabor filters into one-dimensional passes.

A Gabor filter whose envelope is round, or lies along an axis, is separable. A slanted envelope's
covariance is the sum of a diagonal matrix and a line's, for a line that runs through whole pixels
close to the bars' direction. Covariances add under convolution, so that filter is a real blur
along the line followed by a separable filter, and costs O(sigma) a pixel and not O(sigma ** 2).
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .smoothing import bell, offsets

ALIASING = 1e-3
"""The most, as a share of the envelope, by which a line's sum may differ from its integral."""
GAIN = 1.5
"""The most that the separable part may amplify, and with it the error of cutting it short."""
STRIDES = range(1, 9)
"""The steps, in x and in y, from one tap of a line to the next."""


@dataclass(frozen=True)
class Gabor:
    """One filter. Lengths are in cells, and `angle` is the wave's normal, in radians."""

    wavelength: float
    angle: float
    sigma: float
    aspect: float
    truncate: float
    stride: int

    @property
    def normal(self) -> np.ndarray:
        """As (y, x), like every vector here."""
        return np.array([math.sin(self.angle), math.cos(self.angle)])

    @property
    def covariance(self) -> np.ndarray:
        bars = self.normal[::-1] * (1, -1)
        return self.sigma**2 * (np.eye(2) + (self.aspect**-2 - 1) * np.outer(bars, bars))


@dataclass(frozen=True)
class Factors:
    """Taps to correlate with: `line`, if any, then the complex `down` and `across`."""

    line: np.ndarray | None
    down: np.ndarray
    across: np.ndarray
    envelope: tuple[np.ndarray, np.ndarray]
    """What stands for `down` and `across` in the envelope alone."""

    @property
    def shape(self) -> tuple[int, int]:
        """Of the filter that they make together."""
        tall, wide = (1, 1) if self.line is None else self.line.shape
        return tall - 1 + len(self.down), wide - 1 + len(self.across)


def _reach(gabor: Gabor, variance: float) -> int:
    return math.ceil(gabor.truncate * math.sqrt(variance) - 1e-9)


@lru_cache(1024)
def factors(gabor: Gabor) -> Factors | None:
    """The filter's factors, or None if it is too small or too thin to have accurate ones."""
    covariance = gabor.covariance
    if abs(covariance[0, 1]) < 1e-9 * gabor.sigma**2:
        return _factors(gabor, None, covariance.diagonal())
    lines = []
    for steps in itertools.product(STRIDES, STRIDES):
        step = np.multiply(steps, (1, int(np.sign(covariance[0, 1]))))
        along = covariance[0, 1] / step.prod()
        rest = covariance.diagonal() - along * step**2
        if rest.min() <= 0:
            continue
        # Poisson's summation formula: the first alias of the line's comb, under the other factor.
        variance = 1 / (1 / along + (step**2 / rest).sum())
        alias = max(1 - abs(step @ gabor.normal) / gabor.wavelength, 0)
        aliasing = 2 * math.exp(-2 * math.pi**2 * variance * alias**2)
        log_gain = _log_gain(gabor, rest)
        if aliasing <= ALIASING and log_gain <= math.log(GAIN):
            lines.append(((round(log_gain, 1), round(along, 9)), step, along, rest))
    if not lines:
        return None
    _, step, along, rest = min(lines, key=lambda line: line[0])
    reach = _reach(gabor, along)
    line = np.zeros(2 * reach * abs(step) + 1)
    taps = np.arange(-reach, reach + 1)
    line[tuple(reach * abs(step)[:, None] + np.outer(step, taps))] = bell(taps, math.sqrt(along))
    return _factors(gabor, line, rest)


def _waves(gabor: Gabor, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The filter's wave vector, and the one that the separable part needs to end up there."""
    wave = 2 * math.pi / gabor.wavelength * gabor.normal
    return wave, gabor.covariance @ wave / variances


def _log_gain(gabor: Gabor, variances: np.ndarray) -> float:
    """What makes up for the line's blurring of the wave."""
    wave, shifted = _waves(gabor, variances)
    return float(variances @ shifted**2 - wave @ gabor.covariance @ wave) / 2


def _factors(gabor: Gabor, line: np.ndarray | None, variances: np.ndarray) -> Factors:
    y, x = (offsets(_reach(gabor, variance), gabor.stride) for variance in variances)
    down, across = bell(y, math.sqrt(variances[0])), bell(x, math.sqrt(variances[1]))
    _, (ky, kx) = _waves(gabor, variances)
    gain = math.exp(_log_gain(gabor, variances))
    # The sign turns correlation into convolution.
    waves = gain * down * np.exp(-1j * ky * y), across * np.exp(-1j * kx * x)
    return Factors(line, *waves, (down, across))


@lru_cache(1024)
def kernels(gabor: Gabor) -> dict[str, np.ndarray]:
    """The taps of each phase in full, for a filter without factors."""
    covariance = gabor.covariance
    axes = (offsets(_reach(gabor, variance), gabor.stride) for variance in covariance.diagonal())
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    sigmas = np.sqrt((points @ np.linalg.inv(covariance) * points).sum(-1))
    envelope = bell(sigmas, 1) * (sigmas <= sigmas.min() + gabor.truncate + 0.5)
    envelope /= envelope.sum()
    wave = envelope * np.exp(-2j * math.pi / gabor.wavelength * points @ gabor.normal)
    return {"even": wave.real - wave.real.sum() * envelope, "odd": wave.imag, "envelope": envelope}


def shape(gabor: Gabor) -> tuple[int, ...]:
    """How many rows and columns the filter reads for one result."""
    return found.shape if (found := factors(gabor)) else kernels(gabor)["envelope"].shape
