"""The usual recipes for volumes under Dask, from one zarr array to another.

python volume_peers.py forest IMAGE.zarr OUT.zarr FOREST.joblib
python volume_peers.py gaussian IMAGE.zarr OUT.zarr SIGMA
"""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
from scipy import ndimage

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestClassifier

SCALES = (0.7, 1.0, 1.6, 3.5, 5.0)
"""Those that ilastik offers, in pixel widths, less the slowest."""
TRUNCATE = 3
HALO = 24
"""How far the widest structure tensor looks."""
CHUNK = 128
PAIRS = list(itertools.combinations_with_replacement(range(3), 2))


def eigenvalues(
    zz: np.ndarray, zy: np.ndarray, zx: np.ndarray, *rest: np.ndarray
) -> list[np.ndarray]:
    """Solve symmetric 3 x 3 matrices in closed form, which is far faster than `eigvalsh`."""
    yy, yx, xx = rest
    mean = (zz + yy + xx) / 3
    zz, yy, xx = zz - mean, yy - mean, xx - mean
    scale = np.sqrt((zz**2 + yy**2 + xx**2) / 6 + (zy**2 + zx**2 + yx**2) / 3)
    determinant = zz * (yy * xx - yx**2) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    angle = np.arccos(np.clip(determinant / (2 * scale * scale * scale + 1e-30), -1, 1)) / 3
    return [mean + 2 * scale * np.cos(angle + turn * 2 * np.pi / 3) for turn in range(3)]


def features(image: np.ndarray, aspect: float) -> Iterator[np.ndarray]:
    """Yield ilastik's six kinds of feature at each scale, scaled by axis."""

    def blurred(data: np.ndarray, sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(data, (sigma / aspect, sigma, sigma), truncate=TRUNCATE)

    spacing, image = (aspect, 1.0, 1.0), image.astype(np.float32)
    yield blurred(image, 0.3)
    for sigma in SCALES:
        yield (smooth := blurred(image, sigma))
        yield smooth - blurred(image, 0.66 * sigma)
        slopes = np.gradient(smooth, *spacing)
        yield np.sqrt(sum(each**2 for each in slopes))
        hessian = eigenvalues(*(np.gradient(slopes[a], spacing[b], axis=b) for a, b in PAIRS))
        yield from (*hessian, sum(hessian))
        yield from eigenvalues(*(blurred(slopes[a] * slopes[b], sigma / 2) for a, b in PAIRS))


def train(examples: Sequence[tuple[np.ndarray, np.ndarray, float]]) -> "RandomForestClassifier":
    """Grow ilastik's 100 trees on the labelled voxels of each `(image, labels, aspect)`."""
    from sklearn.ensemble import RandomForestClassifier

    rows = [
        np.stack([each[labels > 0] for each in features(image, aspect)], -1)
        for image, labels, aspect in examples
    ]
    ids = [labels[labels > 0] for _, labels, _ in examples]
    return RandomForestClassifier(100, random_state=0).fit(np.vstack(rows), np.hstack(ids))


def classified(
    forest: "RandomForestClassifier", image: np.ndarray, aspect: float, halo: int = 0
) -> np.ndarray:
    inner = tuple(slice(halo, size - halo) for size in image.shape)
    rows = np.stack([each[inner].ravel() for each in features(image, aspect)], -1)
    return forest.predict(rows).reshape(image[inner].shape)


def main(method: str, source: str, target: str, setting: str) -> None:
    image = da.from_zarr(source).rechunk(CHUNK)
    if method == "forest":
        import joblib

        forest, padded = joblib.load(setting), da.overlap.overlap(image, HALO, "reflect")
        result = padded.map_blocks(
            lambda block: classified(forest, block, 1, HALO),
            chunks=image.chunks,
            meta=np.empty((0, 0, 0), np.uint8),
        )
    else:
        from dask_image.ndfilters import gaussian_filter

        result = gaussian_filter(image.astype(np.float32), float(setting))
    result.to_zarr(target, compute=False).compute(scheduler="threads", num_workers=2)


if __name__ == "__main__":
    main(*sys.argv[1:])
