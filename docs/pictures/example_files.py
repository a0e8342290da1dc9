"""Write the files that the manual's examples read, for its readers, its pictures and its tests.

python docs/pictures/example_files.py NEW_FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
import rasterio.features
import shapely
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
    write_slide(folder)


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
    """Write a scene's bands, cloud mask, heights and strokes, a neighbour, and two maps."""
    cover, clouds = land_cover(side), blobs((side, side), side / 14, 2) > 1.3
    photographs = [each()[:side, :side] for each in (data.brick, data.grass, data.gravel)]
    texture = np.choose(cover - 1, photographs)
    reflectances = {"B03": (9, 5, 7), "B04": (10, 3, 6), "B08": (7, 14, 9)}
    for name, by_class in reflectances.items():
        band = np.where(clouds, 4000, 500 + texture * np.choose(cover - 1, by_class))
        write_geotiff(folder / f"{name}.tif", band.astype(np.uint16))
    write_geotiff(folder / "SCL.tif", np.where(clouds, 9, 4).astype(np.uint8))
    write_geotiff(folder / "dem.tif", np.float32(400 + side / 6 * blobs((side, side), side / 9, 4)))
    write_geotiff(folder / "examples.tif", cover * ~clouds * (np.arange(side)[:, None] % 24 < 6))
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


def write_shapes(path: Path, shapes: list[shapely.Geometry], properties: list[dict]) -> None:
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": table}
        for shape, table in zip(shapes, properties, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def nuclei(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return numbered nuclei, of which some touch, and each one's kind and amount of DAB.

    The kinds are 0 for a tumour cell, 1 for a lymphocyte and 2 for a fibroblast.
    """
    random, (y, x) = np.random.default_rng(0), np.indices(shape)
    numbers, nearest = np.zeros(shape, np.uint16), np.ones(shape)
    placed, kinds, dab = np.empty((0, 3)), [], []
    for row, column in random.uniform(0, shape, (900, 2)):
        in_tumour = np.hypot(row - 130, column - 130) < 115
        kind = random.choice(3, p=(0.9, 0.1, 0) if in_tumour else (0.05, 0.6, 0.35))
        radius = (8.5, 5, 5.5)[kind] * random.uniform(0.85, 1.15)
        stretch = (1.1, 1, 1.6)[kind] * random.uniform(1, 1.15)
        gap = 0.95 if in_tumour else 1.6
        if (np.hypot(*(placed[:, :2] - (row, column)).T) > gap * (placed[:, 2] + radius)).all():
            placed = np.vstack([placed, (row, column, radius)])
            near = tuple(slice(max(int(n) - 16, 0), int(n) + 16) for n in (row, column))
            turned = (y[near] - row + 1j * (x[near] - column)) * np.exp(7j * random.random())
            away = np.hypot(turned.real / stretch, turned.imag * stretch) / radius
            numbers[near][away < nearest[near]] = len(placed)
            nearest[near] = np.minimum(nearest[near], away)
            kinds.append(kind)
            dab.append(random.uniform(0.35, 0.9) * (random.random() < (0.55, 0.1, 0.05)[kind]))
    return numbers, np.array(kinds), np.array(dab)


def write_slide(folder: Path) -> None:
    """Write a small slide with hematoxylin and DAB, and what a user has drawn on it."""
    numbers, kinds, dab = nuclei(shape := (288, 432))
    inside, grain = numbers > 0, blobs(shape, 0.9, 6)
    rims = inside & (ndimage.grey_erosion(numbers, 3) != ndimage.grey_dilation(numbers, 3))
    hematoxylin = np.append(0.09, np.take([0.42, 0.85, 0.55], kinds))[numbers] + 0.15 * rims
    amounts = (
        np.dstack([hematoxylin, np.append(0.02, dab)[numbers]]) * (1 + 0.17 * grain)[..., None]
    )
    colours = np.array([(0.65, 0.70, 0.29), (0.27, 0.57, 0.78)])
    light = 255 * 10 ** -(ndimage.gaussian_filter(amounts, (0.6, 0.6, 0)) @ colours)
    images = {"slide": light.astype(np.uint8), "nuclei": numbers, "mask": inside.astype(np.uint8)}
    for name, pixels in images.items():
        size = {"resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(folder / f"{name}.tif", pixels, imagej=True, **size)

    tumour = shapely.Point(130, 130).buffer(115)
    regions = {"tumour": tumour, "margin": tumour.buffer(45) - tumour}
    regions |= {"stroma": shapely.box(300, 10, 422, 278), "hot spot": shapely.box(70, 70, 170, 150)}
    write_shapes(folder / "regions.geojson", [*regions.values()], [{"name": n} for n in regions])

    kinds_of_tissue = {"tumour": tumour.buffer(-20), "stroma": shapely.box(270, 10, 422, 278)}
    classes = [{"class": name} for name in kinds_of_tissue]
    write_shapes(folder / "tissue.geojson", [*kinds_of_tissue.values()], classes)
    on_strokes = np.arange(shape[0])[:, None] % 48 < 3
    tifffile.imwrite(folder / "nuclei-strokes.tif", np.uint8(1 + inside) * on_strokes)

    centres = np.array(ndimage.center_of_mass(inside, numbers, range(1, len(kinds) + 1))) + 0.5
    clicked = np.concat([np.flatnonzero(kinds == kind)[:10] for kind in range(3)])
    names = [{"class": ("tumour", "lymphocyte", "fibroblast")[kind]} for kind in kinds[clicked]]
    write_shapes(folder / "clicks.geojson", list(shapely.points(centres[clicked, ::-1])), names)

    box = shapely.box(120, 20, 380, 220)
    traced = (shapely.geometry.shape(each) for each, _ in rasterio.features.shapes(numbers, inside))
    outlines = list(filter(box.intersects, traced))
    write_shapes(folder / "outlines.geojson", outlines, [{}] * len(outlines))
    write_shapes(folder / "boxes.geojson", [box], [{}])


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    write_all(Path(sys.argv[1]))
