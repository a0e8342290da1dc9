"""How well `--set split=true` parts generated clumps of all sizes, with and without a `depth`."""

import argparse

import numpy as np
from scipy import ndimage
from suites import print_table

import flowtex

RADII = 5, 10, 20, 40
ROUGHNESS = {"smooth": 0.0, "rough": 0.06}
DEPTHS = "auto", 1, 2, 4


def clumps(radius: float, roughness: float, seed: int) -> np.ndarray:
    """Return 100 or so numbered ellipses, many of which overlap a little."""
    random, side = np.random.default_rng(seed), round(30 * radius)
    wobble = ndimage.gaussian_filter(random.normal(size=(side, side)), radius / 8)
    nearest = 1 + roughness * wobble / wobble.std()
    numbers, placed = np.zeros((side, side), np.uint16), np.empty((0, 3))
    for _ in range(220):
        size = radius * np.exp(random.normal(0, 0.2))
        centre = random.uniform(2 * radius, side - 2 * radius, 2)
        if (np.hypot(*(placed[:, :2] - centre).T) < 0.85 * (placed[:, 2] + size)).any():
            continue
        placed = np.vstack([placed, [*centre, size]])
        box = tuple(slice(max(int(n - 2 * size), 0), min(int(n + 2 * size), side)) for n in centre)
        y, x = np.mgrid[box] - centre[:, None, None]
        turned = (y + 1j * x) * np.exp(2j * np.pi * random.random())
        stretch = random.uniform(1, 1.4)
        away = np.hypot(turned.real / stretch, turned.imag * stretch) / size
        numbers[box][away < nearest[box]] = len(placed)
        nearest[box] = np.minimum(nearest[box], away)
    return numbers


def f1(found: np.ndarray, truth: np.ndarray) -> float:
    """Return the F1 of objects that match at an IoU over 0.5, in percent."""
    both = np.zeros((found.max() + 1, truth.max() + 1))
    np.add.at(both, (found, truth), 1)
    union = both.sum(0) + both.sum(1, keepdims=True) - both
    matched = np.count_nonzero((both > union / 2)[1:, 1:])
    return 200 * matched / (np.count_nonzero(both[1:].sum(1)) + np.count_nonzero(both.sum(0)[1:]))


def score(truth: np.ndarray, depth: float | str) -> float:
    pipeline = flowtex.load("measure", {"split": True, "depth": depth})
    found = pipeline.run((truth > 0).astype(np.uint8), "numbers", workers=1, cache=False)
    return f1(found["numbers"].values, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    seeds, rows = parser.parse_args().seeds, []
    for kind, roughness in ROUGHNESS.items():
        for radius in RADII:
            truths = [clumps(radius, roughness, seed) for seed in seeds]
            scores = (np.mean([score(each, depth) for each in truths]) for depth in DEPTHS)
            rows.append([kind, radius, *scores])
    print_table("F1 of objects", ["Outline", "Radius", *(f"depth={d}" for d in DEPTHS)], rows)


if __name__ == "__main__":
    main()
