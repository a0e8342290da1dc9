"""Time the Gabor bank against OpenCV and SciPy, and the hot kernels against this machine's peaks.

    python benchmarks/filters.py

Everything runs on one thread, on 1024 x 1024 float32 planes, and is the best of several runs in
CPU time. Allocating the result counts for every contender; preparing the filters does not.
"""

import math
import time
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import xarray as xr
from numba import njit
from scipy import fft
from skimage import data
from suites import print_table
from threadpoolctl import threadpool_limits

from flowtex import Box, Window
from flowtex_nodes.filters.gabor import gabor
from flowtex_nodes.filters.gabor_bank import Bank
from flowtex_nodes.filters.passes import correlate, mix
from flowtex_nodes.filters.smoothing import blur, reach
from flowtex_nodes.label_maps.scores import argmax
from flowtex_nodes.learners.scaling import softmax_scale

SIDE = 1024
WAVELENGTHS = (2.83, 5.66, 11.3, 22.6, 45.3)
ORIENTATIONS = 8
WIDTH, TRUNCATE = 0.56, 3.0
Row = list[object]


def best_time(work: Callable[[], object], runs: int = 5) -> float:
    work()
    times = []
    for _ in range(runs):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def plain_kernels(aspect: float) -> Iterator[np.ndarray]:
    """Each complex filter in the smallest rectangle that holds TRUNCATE sigmas of its envelope."""
    for wavelength in WAVELENGTHS:
        sigma = WIDTH * wavelength
        for angle in np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS:
            cos, sin = math.cos(angle), math.sin(angle)
            tall = math.ceil(TRUNCATE * sigma * math.hypot(sin, cos / aspect))
            wide = math.ceil(TRUNCATE * sigma * math.hypot(cos, sin / aspect))
            y, x = np.ogrid[-tall : tall + 1, -wide : wide + 1]
            u, v = x * cos + y * sin, y * cos - x * sin
            envelope = np.exp(-(u**2 + (aspect * v) ** 2) / (2 * sigma**2))
            envelope /= envelope.sum()
            wave = envelope * np.exp(2j * np.pi * u / wavelength)
            yield (wave - wave.sum().real * envelope).astype(np.complex64)


def with_opencv(image: np.ndarray, kernels: list[np.ndarray]) -> Callable[[], np.ndarray]:
    flipped = [part[::-1, ::-1].copy() for each in kernels for part in (each.real, each.imag)]

    def run() -> np.ndarray:
        out = np.empty((len(flipped), *image.shape), np.float32)
        for kernel, plane in zip(flipped, out, strict=True):
            cv2.filter2D(image, -1, kernel, plane, borderType=cv2.BORDER_REFLECT)
        return out

    return run


def with_fft(image: np.ndarray, kernels: list[np.ndarray]) -> Callable[[], list[np.ndarray]]:
    """One batch a scale, padded no more than that scale needs, and left as complex views."""
    batches = []
    for first in range(0, len(kernels), ORIENTATIONS):
        batch = kernels[first : first + ORIENTATIONS]
        halo = max(max(each.shape) for each in batch) // 2
        size = (fft.next_fast_len(SIDE + 2 * halo),) * 2
        centred = [np.pad(each, [(halo - n // 2,) for n in each.shape]) for each in batch]
        batches.append((halo, fft.fft2(centred, size)))

    def run() -> list[np.ndarray]:
        out = []
        for halo, spectra in batches:
            spectrum = fft.fft2(np.pad(image, halo, "symmetric"), spectra.shape[1:])
            inside = slice(2 * halo, 2 * halo + SIDE)
            out.append(fft.ifft2(spectra * spectrum, overwrite_x=True)[:, inside, inside])
        return out

    return run


def bank_row(name: str, aspect: float) -> Row:
    image = np.tile(data.gravel(), (2, 2)).astype(np.float32) / 255
    kernels = list(plain_kernels(aspect))
    opencv, batched = with_opencv(image, kernels), with_fft(image, kernels)

    def ours() -> np.ndarray:
        bank = {"wavelengths": WAVELENGTHS, "orientations": ORIENTATIONS, "aspect": aspect}
        return gabor(xr.DataArray(image, dims=("y", "x")), **bank, truncate=TRUNCATE).data

    theirs = opencv()
    difference = abs(ours().reshape(theirs.shape) - theirs).max()
    assert abs(batched()[-1][-1].imag - theirs[-1]).max() < 1e-4, "the peers disagree"
    own, *peers = (best_time(each, 3) for each in (ours, opencv, batched))
    ratios = (f"{1000 * peer:.0f} ({peer / own:.1f}x)" for peer in peers)
    return [name, f"{1000 * own:.0f}", *ratios, f"{difference:.4f}"]


@njit(fastmath={"contract"})
def multiply_adds(values: np.ndarray, repeats: int) -> None:
    """128 flops a value in eight independent chains, with next to no memory traffic."""
    for _ in range(repeats):
        for i in range(len(values)):
            x = values[i]
            a, b, c, d = x, x + np.float32(1), x + np.float32(2), x + np.float32(3)
            e, f, g, h = a * x, b * x, c * x, d * x
            for _ in range(8):
                a, b, c, d = a * x + x, b * x + x, c * x + x, d * x + x
                e, f, g, h = e * x + x, f * x + x, g * x + x, h * x + x
            values[i] = ((a + b) + (c + d)) + ((e + f) + (g + h))


def peaks() -> tuple[float, float]:
    """Flops a second, the better of a register loop and BLAS; and bytes a second in a long copy."""
    square, zeros = np.ones((1536, 1536), np.float32), np.zeros(2048, np.float32)
    flops = max(
        128 * len(zeros) * 20_000 / best_time(lambda: multiply_adds(zeros, 20_000)),
        2 * len(square) ** 3 / best_time(lambda: square @ square),
    )
    source, target = np.ones((2, 2**26), np.float32)
    return flops, 2 * source.nbytes / best_time(lambda: np.copyto(target, source))


def hot_kernels() -> Iterator[tuple[str, Callable[[], np.ndarray], np.ndarray, float | None]]:
    """A name, the work, its input, and the flops it takes for each value of its result."""
    rng = np.random.default_rng(0)
    planes = rng.random((16, SIDE, SIDE), np.float32)
    for sigma, stride in ((2, 1), (8, 1), (4, 4)):
        taps = 2 * reach(sigma) + stride
        name = f"`gaussian`, sigma {sigma}, step {stride}"
        yield name, lambda s=sigma, n=stride: blur(planes, s, 4, n), planes, 2 * taps * (stride + 1)
    for wavelength in (4, 10):
        bank = Bank((wavelength,), ORIENTATIONS, WIDTH, 1, TRUNCATE)
        assert bank.filters[0][0].skip == 1, "the count below takes every tap"
        # Two passes for the envelope, and six for each orientation up to 90 degrees.
        flops = 2 * (2 * bank.halo + 1) * (2 + 6 * (ORIENTATIONS // 2 + 1)) / ORIENTATIONS
        name = f"`gabor_energy`, round, wavelength {wavelength}"
        yield name, lambda bank=bank: bank.apply(planes[:2], ("l2",)), planes[:2], flops
    yield "2-D taps, 9 x 9", lambda: correlate(planes, np.ones((9, 9))), planes, 2 * 81
    yield "weighted sum of 16 bands", lambda: mix(planes, np.ones((1, 16))), planes, 2 * 16

    features = xr.DataArray(planes, dims=("feature", "y", "x"))
    moments = softmax_scale.fit(features[:, :8])
    yield "`softmax_scale`", lambda: softmax_scale(features, moments).data, planes, None
    scores = features.rename(feature="class")
    window = Window(Box.of(planes.shape), 1, Box.of(planes.shape))
    yield "`argmax`, 16 classes", lambda: argmax.function(scores, window=window)[1], planes, None


def kernel_rows(peak_flops: float, peak_bytes: float) -> Iterator[Row]:
    for name, work, source, flops in hot_kernels():
        seconds, result = best_time(work), work()
        arithmetic = flops and f"{flops * result.size / seconds / peak_flops:.0%}"
        memory = f"{(source.nbytes + result.nbytes) / seconds / peak_bytes:.0%}"
        yield [name, f"{1000 * seconds / len(source):.2f}", arithmetic, memory]


def main() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)
    print_table(
        f"Gabor bank: {len(WAVELENGTHS) * ORIENTATIONS} complex filters at full resolution, ms",
        ["Envelope", "flowtex", "OpenCV `filter2D`", "batched `scipy.fft`", "Largest difference"],
        [bank_row("aspect 0.5 (SOM paper)", 0.5), bank_row("round", 1.0)],
    )
    flops, bandwidth = peaks()
    print_table(
        f"Hot kernels, against peaks of {flops / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s",
        ["Kernel", "ms an input plane", "Share of float32 peak", "Share of memory peak"],
        kernel_rows(flops, bandwidth),
    )


if __name__ == "__main__":
    main()
