"""Write the files that the manual's examples read, for its pictures and for its tests."""

from pathlib import Path

import numpy as np
import rasterio
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import data

from flowtex.cli import samples


def write_all(folder: Path, step: int = 1) -> None:
    """Write them into `folder`. Only every `step`-th pixel of the demo's photographs is kept."""
    for name, pixels in samples.files().items():
        Image.fromarray(pixels[::step, ::step]).save(folder / name)
    write_scene(folder, 384 // step)
    write_volume(folder, 192)


def blobs(shape: tuple[int, ...], size: float, seed: int) -> np.ndarray:
    """Return smooth noise with a standard deviation of 1."""
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), size)
    return (smooth - smooth.mean()) / smooth.std()


def land_cover(side: int) -> np.ndarray:
    """Return the true classes, from 1 to 3, of a made-up scene."""
    return np.digitize(blobs((side, side), side / 9, 4), [-0.9, 0.4]).astype(np.uint8) + 1


def write_geotiff(path: Path, pixels: np.ndarray, east: float = 0) -> None:
    place = rasterio.Affine(10, 0, 500_000 + east, 0, -10, 4_000_000)
    layout = {"count": 1, "dtype": pixels.dtype, "crs": "EPSG:32633", "transform": place}
    with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], nodata=0, **layout) as file:
        file.write(pixels, 1)


def write_scene(folder: Path, side: int) -> None:
    """Write a scene's bands, its cloud mask, a neighbour, a flawed map and an earlier map."""
    cover, clouds = land_cover(side), blobs((side, side), side / 14, 2) > 1.3
    photographs = [each()[:side, :side] for each in (data.brick, data.grass, data.gravel)]
    texture = np.choose(cover - 1, photographs)
    reflectances = {"B03": (9, 5, 7), "B04": (10, 3, 6), "B08": (7, 14, 9)}
    for name, by_class in reflectances.items():
        band = np.where(clouds, 4000, 500 + texture * np.choose(cover - 1, by_class))
        write_geotiff(folder / f"{name}.tif", band.astype(np.uint16))
    write_geotiff(folder / "SCL.tif", np.where(clouds, 9, 4).astype(np.uint8))
    (folder / "east").mkdir()
    write_geotiff(folder / "east/B08.tif", band[:, ::-1].astype(np.uint16), east=10 * side)
    mistaken = (cover == 2) & (blobs((side, side), side / 60, 3) > 0.9)
    write_geotiff(folder / "map.tif", np.where(mistaken, 1, cover))
    regrown = (cover == 3) & (blobs((side, side), side / 12, 5) > 0.2)
    write_geotiff(folder / "earlier.tif", np.where(regrown, 2, np.where(mistaken, 1, cover)))


def write_volume(folder: Path, side: int) -> None:
    """Write a noisy stack of round cells, and strokes on two of its planes."""
    random = np.random.default_rng(0)
    z, y, x = np.indices((12, side, side))
    cells = np.zeros(z.shape, bool)
    for row, column in np.ndindex(side // 32, side // 32):
        centre = random.uniform(
            (2, 32 * row + 12, 32 * column + 12), (9, 32 * row + 20, 32 * column + 20)
        )
        distance = np.sqrt((4 * (z - centre[0])) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2)
        cells |= distance < random.uniform(8, 11)
    brightness = 60 + 70 * ndimage.gaussian_filter(cells.astype(float), (0.3, 1, 1))
    image = random.normal(brightness, 20).clip(0, 255).astype(np.uint8)
    strokes = ((1 + cells) * np.isin(z, (4, 7)) * (y % 16 < 2)).astype(np.uint8)
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 2}
    for name, pixels in {"sections.tif": image, "strokes.tif": strokes}.items():
        tifffile.imwrite(folder / name, pixels, imagej=True, resolution=(2, 2), metadata=metadata)
