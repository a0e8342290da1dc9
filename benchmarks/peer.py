"""The usual recipe, as `speed.py` times it: scikit-image's features and a forest, tiled by Dask.

python peer.py FOREST.joblib IMAGE.tif OUT.tif
"""

import sys
from pathlib import Path

import dask.array as da
import joblib
import numpy as np
import tifffile
import zarr
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

CHUNK = 1024
HALO = 64
"""Four sigmas of the features' widest Gaussian."""


def features(image: np.ndarray) -> np.ndarray:
    return multiscale_basic_features(image, channel_axis=-1, workers=1)


def train(pairs: list[tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    rows = np.concatenate([features(image)[labels > 0][::8] for image, labels in pairs])
    ids = np.concatenate([labels[labels > 0][::8] for _, labels in pairs])
    joblib.dump(RandomForestClassifier(50, max_depth=10, random_state=0).fit(rows, ids), path)


def apply(forest_file: str, image_file: str, out: str) -> None:
    forest = joblib.load(forest_file)
    image = da.from_zarr(zarr.open(tifffile.imread(image_file, aszarr=True), mode="r"))
    padded = da.overlap.overlap(image.rechunk((CHUNK, CHUNK, -1)), {0: HALO, 1: HALO}, "reflect")

    def classify(block: np.ndarray) -> np.ndarray:
        inner = features(block)[HALO:-HALO, HALO:-HALO]
        return forest.predict(inner.reshape(-1, inner.shape[-1])).reshape(inner.shape[:2])

    labels = padded.map_blocks(
        classify, drop_axis=2, chunks=(CHUNK, CHUNK), meta=np.empty((0, 0), "u1")
    )
    result = labels.compute(scheduler="threads", num_workers=2)
    tifffile.imwrite(out, result, tile=(512, 512), compression="zlib")


if __name__ == "__main__":
    apply(*sys.argv[1:])
