"""Draw the pictures of the walk-throughs, by running their commands on made-up images.

python docs/pictures/walkthroughs.py [NAME ...]
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import rasterio.features
import shapely
import tifffile
from example_files import blobs, write_geotiff, write_shapes
from how_to import CLASSES, GREY, classes, draw, follow, legend, main, panel, read, save
from matplotlib import colormaps
from scipy import ndimage, spatial

COLOURS = dict(enumerate(colormaps[CLASSES["cmap"]].colors, 1))
BLUE, GREEN, RED, GREY_ID, OLIVE = 1, 3, 4, 8, 9
"""These ids have such colours in `CLASSES`."""


def voronoi(shape, count, seed, norm=2):
    """Return an image that numbers `count` random cells, such as fields or grains."""
    centres = np.random.default_rng(seed).uniform(0, shape, (count, 2))
    return spatial.KDTree(centres).query(np.stack(np.indices(shape), axis=-1), p=norm)[1]


def borders(numbers):
    return ndimage.grey_dilation(numbers, 2) != ndimage.grey_erosion(numbers, 2)


def discs_inside(region, count, largest):
    """Return discs that lie well inside a region and apart, as a user would annotate it."""
    free, (y, x), discs = np.pad(region[1:-1, 1:-1], 1), np.indices(region.shape), []
    for _ in range(count):
        room = ndimage.distance_transform_edt(free)
        row, column = np.unravel_index(room.argmax(), room.shape)
        radius = min(0.8 * room.max(), largest)
        discs.append(shapely.Point(column, row).buffer(radius, quad_segs=2))
        free &= np.hypot(y - row, x - column) > 3 * largest
    return discs


def annotate(axes, polygons, ids):
    """Outline the polygons of each class in the colour of its id, with a white rim."""
    for shapes, label in zip(polygons, ids, strict=True):
        for shape in shapes:
            points = np.subtract(shape.exterior.xy, 0.5)
            for colour, width in ("white", 3.5), (COLOURS[label], 2):
                axes.plot(*points, color=colour, linewidth=width, scalex=False, scaley=False)


def write_landscape(shape=(384, 384)):
    """Write the bands and the cloud mask of a scene. Return its true classes, with 0 for cloud."""
    random, (y, x) = np.random.default_rng(0), np.indices(shape)
    fields = voronoi(shape, 170, 1, norm=np.inf)
    wooded = blobs(shape, 22, 2) + 0.12 * blobs(shape, 3, 3) > 0.55
    built = np.bincount(fields.ravel(), blobs(shape, 30, 8).ravel())[fields] > 700
    truth = np.select([built, wooded], [3, 2], 1)

    green = random.random(170)[fields] + 0.04 * blobs(shape, 1.5, 4) - 0.2 * borders(fields)
    crops = np.array([1100, 1350, 2200, 2900]) + green[..., None] * [-400, -950, 2200, -1200]
    forest = np.array([480, 280, 2500, 1200]) * (1 + 0.17 * blobs(shape, 0.9, 5))[..., None]
    streets = ((y + x // 3) % 13 < 2) | ((x - y // 3) % 17 < 2)
    roofs = np.where(streets, 0.7, random.uniform(0.7, 1.6, shape)[y // 3, x // 3])
    town = np.array([1200, 1250, 1700, 1900]) * roofs[..., None]
    scene = np.choose(truth[..., None] - 1, [crops, forest, town])

    cloud = (blobs(shape, 20, 11) + 0.2 * blobs(shape, 3, 7) - 1.7).clip(0)
    scene = 1000 + ndimage.gaussian_filter(scene, (0.6, 0.6, 0)) + 15_000 * cloud[..., None]
    for band, name in enumerate(("B03", "B04", "B08", "B11")):
        write_geotiff(f"{name}.tif", scene[..., band].astype(np.uint16))
    write_geotiff("SCL.tif", np.where(cloud > 0, 9, 4).astype(np.uint8))
    return truth * (cloud == 0)


def land_cover():
    truth, names = write_landscape(), ("crops", "forest", "town")
    polygons = [discs_inside(truth == label, 5, 18) for label in (1, 2, 3)]
    on_map = shapely.transform(np.ravel(polygons), lambda xy: xy * (10, -10) + (5e5, 4e6))
    field = np.repeat(names, 5).astype(object)
    layer = {"crs": "EPSG:32633", "geometry_type": "Polygon"}
    pyogrio.raw.write("examples.gpkg", shapely.to_wkb(on_map), [field], ["cover"], **layer)
    follow("walkthroughs/land-cover.md", until="## Draw a sample")

    ids = OLIVE, GREEN, RED
    cover = np.ma.masked_equal(np.take([0, *ids], read("cover.tif")), 0)
    bands = np.dstack([read(f"{name}.tif") for name in ("B11", "B08", "B04")])
    scene = panel("B11, B08 and B04, with examples.gpkg", ((bands - 1000.0) / 5200).clip(0, 1))
    figure = draw([scene, panel("cover.tif", cover, CLASSES)])
    annotate(figure.axes[0], polygons, ids)
    legend(figure, names, ids)
    save(figure, "land-cover")


def write_cores(shape=(400, 800)):
    """Write a slide of two cores in H&E. Return its true classes, and the cores' outlines."""
    random = np.random.default_rng(0)
    cores = [shapely.Point(x, 200).buffer(190) for x in (200, 600)]
    depth = ndimage.distance_transform_edt(rasterio.features.rasterize(cores, shape))
    in_tissue = depth > 14 + 3 * blobs(shape, 9, 1)
    in_nest = blobs(shape, 17, 5) > np.linspace(-0.5, 0.9, shape[1])
    truth = np.select([~in_tissue, in_nest], [3, 1], 2)

    def nuclei(share, size):
        dots = ndimage.gaussian_filter((random.random(shape) < share).astype(float), size)
        return (dots * 2 * np.pi * size**2).clip(0, 1)

    fibres = np.sin(25 * blobs(shape, 25, 5) + 1.5 * blobs(shape, 3, 3))
    hematoxylin = [0.2 + 0.55 * nuclei(0.05, 1.3), 0.04 + 0.6 * nuclei(0.006, 1), 0]
    eosin = [0.16, 0.22 + 0.09 * fibres, 0.01]
    amounts = np.dstack([np.choose(truth - 1, each) for each in (hematoxylin, eosin)])
    amounts = ndimage.gaussian_filter(amounts, (0.7, 0.7, 0)) + random.normal(0, 0.01, (*shape, 2))
    light = 245 * 10 ** -(amounts.clip(0) @ [(0.65, 0.70, 0.29), (0.07, 0.99, 0.3)])
    header = "Aperio Image Library\nscan|MPP = 2"
    layout = {"tile": (256, 256), "description": header, "metadata": None}
    tifffile.imwrite("slide.svs", light.astype(np.uint8), **layout)
    return truth, cores


def tissue():
    (truth, cores), names = write_cores(), ("Tumor", "Stroma", "Glass")
    write_shapes(Path("cores.geojson"), cores, [{"name": name} for name in "AB"])
    polygons = [discs_inside(truth == label, 5, 22) for label in (1, 2, 3)]
    properties = [{"classification": {"name": name}} for name in np.repeat(names, 5)]
    write_shapes(Path("annotations.geojson"), np.ravel(polygons), properties)
    follow("walkthroughs/tissue.md")

    slide, table = tifffile.imread("slide.svs"), pd.read_csv("cores.csv")
    shares = table[table["class"] == "Tumor"].set_index("zone")["share"]
    title = f"regions.geojson: {shares['A']:.0%} and {shares['B']:.0%} of the cores are tumour"
    figure = draw([panel("slide.svs and annotations.geojson", slide), panel(title, slide)])
    ids = RED, BLUE, GREY_ID
    annotate(figure.axes[0], polygons, ids)
    about, _, shapes, columns = pyogrio.raw.read("regions.geojson")
    found = columns[list(about["fields"]).index("class")]
    pairs = zip(shapely.from_wkb(shapes), [ids[names.index(name)] for name in found], strict=True)
    regions = rasterio.features.rasterize(pairs, truth.shape, dtype=np.uint8)
    figure.axes[1].imshow(np.ma.masked_equal(regions, 0), alpha=0.6, **CLASSES)
    legend(figure, names, ids)
    save(figure, "tissue")


def write_alloy(shape=(448, 448), count=230):
    """Write a 12-bit micrograph of grains of three phases. Return its true classes."""
    random, (y, x) = np.random.default_rng(1), np.indices(shape)
    warped = [y + 1.5 * blobs(shape, 7, 1), x + 1.5 * blobs(shape, 7, 2)]
    grains = ndimage.map_coordinates(voronoi(shape, count, 3), warped, order=0, mode="nearest")
    truth = random.choice([1, 2, 3], count, p=(0.55, 0.27, 0.18))[grains]
    angle, tone = random.uniform(0, np.pi, count)[grains], random.normal(0, 0.03, count)[grains]
    lamellae = np.sin(1.1 * (y * np.cos(angle) + x * np.sin(angle)) + 0.7 * blobs(shape, 5, 4))
    phases = [0.78, 0.45 + 0.27 * lamellae, 0.45 + 0.08 * blobs(shape, 0.9, 5)]
    grey = (np.choose(truth - 1, phases) + tone) * (1 - 0.45 * borders(grains))
    grey = ndimage.gaussian_filter(grey, 0.7) + random.normal(0, 0.025, shape)
    size = {"imagej": True, "resolution": (5, 5), "metadata": {"unit": "um"}}
    tifffile.imwrite("alloy.tif", (4095 * grey.clip(0, 1)).astype(np.uint16), **size)
    return truth


def micrograph():
    truth, names = write_alloy(), ("ferrite", "pearlite", "martensite")
    y, x = np.indices(truth.shape)
    lines = (y + x // 4) % 120 // 4 == 10
    strokes = np.uint8(truth * lines * ~ndimage.binary_dilation(borders(truth)))
    tifffile.imwrite("scribbles.tif", strokes)
    follow("walkthroughs/micrograph.md", until="## An image with")

    alloy = panel("alloy.tif and scribbles.tif", read("alloy.tif"), GREY)
    figure = draw([alloy, classes("phases.tif", "phases.tif"), alloy])
    figure.axes[0].imshow(np.ma.masked_equal(strokes, 0), **CLASSES)
    figure.axes[2].remove()
    chart = figure.add_subplot(figure.axes[0].get_gridspec()[2])
    found, places = 100 * pd.read_csv("fractions.csv")["share"], np.arange(3)
    true = 100 * np.bincount(truth.ravel())[1:] / truth.size
    chart.bar(places - 0.2, found, 0.4, color=[COLOURS[label] for label in (1, 2, 3)])
    chart.bar(places + 0.2, true, 0.4, color="0.3", label="True")
    chart.set(xticks=[], ylabel="Area, %")
    chart.set_title("fractions.csv", fontsize=10)
    chart.legend()
    legend(figure, names)
    save(figure, "micrograph")


if __name__ == "__main__":
    main([land_cover, tissue, micrograph], write_inputs=lambda folder: None)
