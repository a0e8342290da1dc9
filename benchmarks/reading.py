"""CPU time to read a 4,096 px image in tiles with halos, against its format's own library.

python benchmarks/reading.py
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import openslide
import rasterio
import tifffile
from skimage import data

from flowtex.contract.window import Box
from flowtex.io.sources import open_image

WHOLE = Box(0, 0, 4096, 4096)
WINDOWS = [tile.grown(96) & WHOLE for tile in WHOLE.tiles(1024)]
TILES = {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512}
MAPS = {
    "GeoTIFF, raw": {"driver": "GTiff"},
    "GeoTIFF, deflate": {**TILES, "compress": "deflate", "zlevel": 1},
    "GeoTIFF, JPEG": {**TILES, "compress": "jpeg", "photometric": "ycbcr"},
    "GeoTIFF, LZW": {**TILES, "compress": "lzw"},
    "ENVI": {"driver": "ENVI"},
    "JPEG 2000": {"driver": "JP2OpenJPEG", "quality": 5},
}


def by_flowtex(path: Path) -> None:
    source = open_image(path)
    for box in WINDOWS:
        np.ascontiguousarray(source.read(box).pixels)


def by_rasterio(path: Path) -> None:
    with rasterio.open(path) as dataset:
        for box in WINDOWS:
            dataset.read(window=((box.top, box.bottom), (box.left, box.right)))


def by_openslide(path: Path) -> None:
    with openslide.OpenSlide(path) as slide:
        for box in WINDOWS:
            np.asarray(slide.read_region((box.left, box.top), 0, box.shape[::-1]))


def milliseconds(read: Callable[[], None]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        read()
        times.append(time.process_time() - began)
    return 1000 * min(times)


def main(folder: Path) -> None:
    picture = np.tile(data.immunohistochemistry(), (8, 8, 1))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    size = {"count": 3, "height": WHOLE.bottom, "width": WHOLE.right, "dtype": "uint8"}
    files = {}
    for number, (name, options) in enumerate(MAPS.items()):
        path = folder / f"{number}.{'jp2' if '2000' in name else 'dat'}"
        with rasterio.open(path, "w", **size, **place, **options) as dataset:
            dataset.write(picture.transpose(2, 0, 1))
        files[name] = path, by_rasterio
    aperio = {"description": "Aperio Image Library|MPP = 0.5", "metadata": None}
    tifffile.imwrite(folder / "a.svs", picture, tile=(256, 256), compression="jpeg", **aperio)
    files["SVS, JPEG"] = folder / "a.svs", by_openslide

    print("| File | flowtex, ms | Its library, ms | Ratio |\n| --- | --- | --- | --- |")
    for name, (path, peer) in files.items():
        ours, theirs = (milliseconds(partial(read, path)) for read in (by_flowtex, peer))
        print(f"| {name} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
