"""Images with contours that are not there, and how to measure what ChromARTex draws on them.

The tests, the benchmark and the figures share these. All are drawn here, or cut from
scikit-image's CC0 photographs.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage import data

import flowtex
from flowtex_nodes.chromartex.surfaces import fill_in

SMALL, MEDIUM, LARGE = range(3)
ASIDE = 3
"""A contour is looked for this many pixels to either side of where it should lie."""


@cache
def _pipeline(passes: int | None) -> flowtex.Pipeline:
    return flowtex.load("chromartex", {} if passes is None else {"passes": passes})


def boundaries(image: np.ndarray, passes: int | None = None) -> np.ndarray:
    """What `--output boundaries` gives: `(scale, y, x)`."""
    result = _pipeline(passes).run(image, ["boundaries"], cache=False, workers=1)
    return result["boundaries"].to_numpy()


@dataclass(frozen=True)
class Kanizsa:
    """Four discs, each without the quarter that a square between them would hide."""

    gap: int = 32
    radius: int = 24
    dark: bool = True
    degrees: float = 0
    side: int = 224

    @property
    def half(self) -> float:
        """Of the square's side."""
        return self.radius + self.gap / 2

    def image(self, *, whole: bool = False) -> np.ndarray:
        """With `whole`, the discs lack nothing, and nobody sees a square."""
        fine = 4
        y, x = (np.indices((self.side * fine,) * 2) + 0.5) / fine - self.side / 2
        u, v = map(abs, self._turned(x, y, -self.degrees))
        ink = np.hypot(u - self.half, v - self.half) < self.radius
        if not whole:
            ink &= np.maximum(u, v) > self.half
        ink = ink.reshape(self.side, fine, self.side, fine).mean((1, 3))
        return np.uint8(255 * (1 - ink if self.dark else ink))

    def real_edge(self, plane: np.ndarray) -> float:
        """The mean strength along the middles of the discs' straight edges."""
        return self._on_sides(plane, self.gap / 2 + self.radius * np.linspace(0.3, 0.7, 5)).mean()

    def weakest_in_gaps(self, plane: np.ndarray) -> float:
        return self._on_sides(plane, np.linspace(-0.5, 0.5, self.gap + 1) * self.gap).min()

    def strongest_inside(self, plane: np.ndarray) -> float:
        """Over the square, but for 8 pixels along its sides."""
        steps = np.arange(8 - self.half, self.half - 7)
        return self._sample(plane, *np.meshgrid(steps, steps)).max()

    def strongest_off_discs(self, plane: np.ndarray) -> float:
        """Anywhere over 7 pixels from a whole disc, so between their tangents too."""
        steps = np.arange(-self.side / 2, self.side / 2)
        u, v = np.meshgrid(steps, steps)
        clear = np.hypot(abs(u) - self.half, abs(v) - self.half) > self.radius + 7
        return self._sample(plane, u[clear], v[clear]).max()

    def _on_sides(self, plane: np.ndarray, along: np.ndarray) -> np.ndarray:
        u, v = np.meshgrid(along, self.half + np.arange(-ASIDE, ASIDE + 1))
        sides = (self._turned(u, v, degrees) for degrees in (0, 90, 180, 270))
        return np.array([self._sample(plane, *side).max(0) for side in sides])

    def _sample(self, plane: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        x, y = np.add(self._turned(u, v, self.degrees), (self.side - 1) / 2)
        return ndimage.map_coordinates(plane, [y, x], order=1)

    @staticmethod
    def _turned(x: np.ndarray, y: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return x * cos - y * sin, x * sin + y * cos


def kanizsa_scores(figure: Kanizsa) -> tuple[float, float, float]:
    """At the medium scale, as shares of a real edge: the gaps, the inside, and whole discs."""
    cut, whole = (boundaries(figure.image(whole=each))[MEDIUM] for each in (False, True))
    found = figure.weakest_in_gaps(cut), figure.strongest_inside(cut)
    return tuple(np.array([*found, figure.strongest_off_discs(whole)]) / figure.real_edge(cut))


def abutting_gratings(period: int, *, dark: bool = True, offset: float = 0.5) -> np.ndarray:
    """Lines 2 pixels wide, whose right halves lie lower by `offset` periods."""
    y, x = np.indices((160, 160))
    ink = (y - (x >= 80) * round(offset * period)) % period < 2
    return np.uint8(255 * (ink != dark))


def along_middle(plane: np.ndarray) -> np.ndarray:
    """Each row's strength on the upright line between the image's halves."""
    middle = plane.shape[1] // 2
    return plane[:, middle - ASIDE - 1 : middle + ASIDE + 1].max(1)


def elsewhere(plane: np.ndarray) -> float:
    """What 95% of the plane stays under, over 8 pixels from that line."""
    middle = plane.shape[1] // 2
    return np.percentile(np.delete(plane, np.s_[middle - 8 : middle + 8], axis=1), 95)


def leak(walls: np.ndarray) -> float:
    """How much colour filling-in carries from the left half to the right, if 1 is all it could."""
    middle = walls.shape[1] // 2
    signal = xr.DataArray(np.float32(np.indices(walls.shape)[1] < middle - 4), dims=("y", "x"))
    held, free = (
        fill_in(signal, signal.copy(data=each), blocking=300, threshold=0.25)[:, middle + 4 :].sum()
        for each in (walls, 0 * walls)
    )
    return float(held / free)


def weave_and_brick() -> np.ndarray:
    """A drawn weave beside a photograph of bricks, 128 pixels square like the paper's Figure 6."""
    y, x = np.indices((128, 64))
    u, v = (x + y) / 11, (x - y) / 11
    over = (np.floor(u) + np.floor(v)) % 2 == 0
    reed = np.sqrt(abs(np.sin(np.pi * np.where(over, u, v))))
    grain = np.random.default_rng(0).normal(0, 0.04, y.shape)
    weave = (0.35 + 0.5 * reed + grain)[..., None] * [235, 165, 80]
    brick = data.brick().T[128:384, 200:328].reshape(128, 2, 64, 2).mean((1, 3))
    return np.uint8(np.hstack([weave, brick[..., None] * [1.25, 0.9, 0.85]]).clip(0, 255))


def with_equal_means(image: np.ndarray) -> np.ndarray:
    """Both halves moved to the mean colour of the whole, so that only texture parts them."""
    mean = image.mean((0, 1))
    halves = [half + (mean - half.mean((0, 1))) for half in np.hsplit(image, 2)]
    return np.uint8(np.hstack(halves).round().clip(0, 255))
