"""Running a bank of Gabor filters on plain arrays, sharing passes between orientations."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowtex import FlowtexError

from .gabor_design import Gabor, factors, kernels
from .passes import L1, L2, PAIR, correlate, quadrature, separable
from .smoothing import blur, reach

NORMS = {"l1": L1, "l2": L2}
MAX_SIGMA = 128
"""An envelope's sigma along the bars may be at most this many cells."""


def norm_of(even: np.ndarray, odd: np.ndarray, norm: str) -> np.ndarray:
    return np.sqrt(even * even + odd * odd) if norm == "l2" else abs(even) + abs(odd)


@dataclass(frozen=True)
class Bank:
    """The parameters of the `gabor_energy` node that shape its filters, in cells."""

    wavelengths: tuple[float, ...]
    orientations: int
    width: float
    aspect: float
    truncate: float
    stride: int = 1

    def __post_init__(self) -> None:
        if min(self.wavelengths) < 2:
            raise FlowtexError(
                f"a wavelength spans only {min(self.wavelengths):.3g} cells of its input's grid, "
                "and under 2 it aliases. Lengthen it, or give it a finer input"
            )
        if (sigma := max(self.wavelengths) * self.width / self.aspect) > MAX_SIGMA:
            raise FlowtexError(
                f"an envelope's sigma would be {sigma:,.0f} cells, and the limit is {MAX_SIGMA}. "
                "Put `pyramid` ahead of it, which runs long wavelengths on coarse grids"
            )

    @cached_property
    def filters(self) -> list[list[Gabor]]:
        """The filters are listed for each scale, and within it for each orientation."""
        angles = [math.pi * turn / self.orientations for turn in range(self.orientations)]
        shape = self.aspect, self.truncate, self.stride
        return [[Gabor(w, a, self.width * w, *shape) for a in angles] for w in self.wavelengths]

    @cached_property
    def sides(self) -> list[int]:
        """Each scale's filters read a square of this side, in cells."""

        def side(each: Gabor) -> int:
            if found := factors(each):
                return max(found.shape) + 2 * reach(each.blur)
            return max(kernels(each)["envelope"].shape)

        return [max(map(side, scale)) for scale in self.filters]

    @property
    def halo(self) -> int:
        return (max(self.sides) - self.stride) // 2

    def apply(self, data: np.ndarray, wanted: tuple[str, ...]) -> np.ndarray:
        """Filter `data`, and return `(plane, scale, orientation, wanted, y, x)` without the halo.

        `wanted` names either some phases or one norm.
        """
        data = data.reshape(-1, *data.shape[-2:])
        cells = ((size - 2 * self.halo) // self.stride for size in data.shape[1:])
        filters = len(self.wavelengths), self.orientations
        out = np.empty((len(data), *filters, len(wanted), *cells), np.float32)
        for scale in range(len(self.wavelengths)):
            self._apply_scale(data, scale, wanted, out)
        return out

    def _apply_scale(
        self, data: np.ndarray, scale: int, wanted: tuple[str, ...], out: np.ndarray
    ) -> None:
        filters, cells = self.filters[scale], out.shape[-2:]
        # A short wavelength needs less than the whole bank's halo.
        side = (self.sides[scale] - self.stride) // 2 * 2 + self.stride
        blurred = blur(self._middle(data, (side, side), cells), filters[0].blur)
        form, is_round = NORMS.get(wanted[0], PAIR), self.aspect == 1
        planes = out.reshape(len(out), -1, *cells)
        slots = np.full((len(filters), 2), -1)
        for position, name in enumerate(wanted):
            if name != "envelope":
                first = (scale * len(filters) + np.arange(len(filters))) * len(wanted)
                slots[:, int(name == "odd")] = first + position

        # Round filters past 90 degrees are made along with their mirror images.
        for turn, each in enumerate(filters[: len(filters) // 2 + 1] if is_round else filters):
            if (found := factors(each)) is None:
                out[:, scale, turn] = self._unfactored(data, each, wanted, cells)
                continue
            turns = [turn]
            if is_round and 0 < 2 * turn < len(filters):
                turns.append(len(filters) - turn)
            source = self._middle(blurred, found.shape, cells)
            if found.line is not None:
                source = correlate(source, found.line)
            if turn == 0 or not is_round:
                mean = separable(source, *found.envelope, self.stride)
            if "envelope" in wanted:
                out[:, scale, turns, wanted.index("envelope")] = mean[:, None]
            taps = found.down, found.across
            quadrature(source, *taps, self.stride, mean, form, slots[turns], planes)

    def _unfactored(
        self, data: np.ndarray, each: Gabor, wanted: tuple[str, ...], cells: tuple[int, ...]
    ) -> np.ndarray:
        def response(phase: str) -> np.ndarray:
            taps = kernels(each)[phase]
            full = correlate(self._middle(data, taps.shape, cells), taps)
            return full[:, :: self.stride, :: self.stride]

        if wanted[0] in NORMS:
            return norm_of(response("even"), response("odd"), wanted[0])[:, None]
        return np.stack([response(phase) for phase in wanted], 1)

    def _middle(
        self, data: np.ndarray, taps: tuple[int, ...], cells: tuple[int, ...]
    ) -> np.ndarray:
        """Return the centre of `data` that a filter of shape `taps` reads to make `cells`."""
        needed = ((count - 1) * self.stride + size for count, size in zip(cells, taps, strict=True))
        rows, columns = (
            slice((have - need) // 2, (have + need) // 2)
            for have, need in zip(data.shape[1:], needed, strict=True)
        )
        return data[:, rows, columns]
