"""Draw the pictures of the pages named below, by running each page's own commands.

python docs/pictures/how_to.py [NAME ...]

The pictures of reports need chromium.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import example_files
import numpy as np
import pandas as pd
import pyogrio
import shapely
import tifffile
import xarray as xr
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image
from scipy import ndimage

import flowtex
from flowtex.cli import run_command, samples, tour

HERE = Path(__file__).parent.resolve()
GREY = {"cmap": "gray"}
CLASSES = {"cmap": "tab10", "vmin": 0.5, "vmax": 10.5, "interpolation": "nearest"}


def command(line):
    try:
        run_command(shlex.split(line, comments=True)[1:])
    except SystemExit as ended:
        assert not ended.code, line


def follow(page, after_sample=lambda: None, until="## Next"):
    """Save a page's files and run its commands, as far as the heading `until`."""
    text = (HERE.parent / page).read_text("utf-8").partition(until)[0]
    for name, content in re.findall(r"```\w+ file=(\S+)\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(content)
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        if line.startswith("flowtex "):
            command(line)
        if line.startswith("flowtex sample"):
            after_sample()


def read(name):
    return tifffile.imread(name) if name.endswith(".tif") else np.array(Image.open(name))


def panel(title, pixels, style=None):
    return title, pixels, style or {}


def classes(title, name):
    """Return a panel of a label image, in which 0 is blank."""
    return panel(title, np.ma.masked_equal(read(name), 0), CLASSES)


def draw(panels, columns=None):
    """Return a figure of panels."""
    columns = columns or len(panels)
    rows, (height, width) = len(panels) // columns, panels[0][1].shape[:2]
    figure = Figure((9, rows * (9 / columns * height / width + 0.3)), layout="constrained")
    for each, axes in zip(panels, figure.subplots(rows, columns).flat, strict=True):
        title, pixels, style = each
        axes.imshow(pixels, **style)
        axes.set_title(title, fontsize=10)
        axes.set(xticks=[], yticks=[])
    return figure


def legend(figure, names, ids=None):
    """Name the classes under a figure. By default their ids count from 1."""
    colours = colormaps[CLASSES["cmap"]].colors
    pairs = zip(names, ids or range(1, len(names) + 1), strict=True)
    patches = [Patch(color=colours[label - 1], label=name) for name, label in pairs]
    figure.legend(handles=patches, loc="outside lower center", ncols=len(names), frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.3)


def save(figure, name):
    figure.savefig(HERE / f"{name}.jpg", dpi=100, pil_kwargs={"quality": 80, "optimize": True})


def demo():
    """Draw the demo's overview with only its first two rows, which are those of `classify`."""
    with mock.patch.object(tour, "EXAMPLES", tour.EXAMPLES[:2]):
        command("flowtex demo")
    Image.open("flowtex-demo/overview.png").convert("RGB").save(HERE / "demo.jpg", quality=80)


def getting_started():
    follow("getting-started.md")
    cup, (_, strokes, _) = read("cup.png"), classes("", "cup-scribbles.png")
    faded = panel("cup-scribbles.png", cup.mean(2), {**GREY, "alpha": 0.5})
    figure = draw([panel("cup.png", cup), faded, classes("classes.png", "classes.png")])
    figure.axes[1].imshow(strokes, **CLASSES)
    legend(figure, ["table", "china", "glaze", "coffee", "spoon", "wall"])
    save(figure, "getting-started")


def training():
    follow("how-to/training.md")
    panels = [
        panel("training.png", read("training.png")),
        classes("training-labels.png", "training-labels.png"),
        panel("mosaic.png", read("mosaic.png")),
        classes("classes.tif", "classes.tif"),
        panel("confidence.tif", read("confidence.tif"), {**GREY, "vmin": 0, "vmax": 1}),
    ]
    figure = draw(panels)
    legend(figure, samples.MATERIALS)
    save(figure, "training")


def classify():
    follow("how-to/classify.md", until="## Labelling")
    retina, widened = read("retina.png"), ndimage.grey_dilation(read("retina-scribbles.png"), 3)
    faded = panel("Its strokes, drawn wider", retina[..., 1], {**GREY, "alpha": 0.5})
    figure = draw([panel("A retina", retina), faded, classes("The model's map", "classes.png")])
    figure.axes[1].imshow(np.ma.masked_equal(widened, 0), **CLASSES)
    legend(figure, ["retina", "vessel"])
    save(figure, "classify")


def segment():
    follow("how-to/segment.md")
    panels = [
        panel("mosaic.png", read("mosaic.png")),
        classes("segments.png", "segments.png"),
        panel("confidence.tif", read("confidence.tif"), {**GREY, "vmin": 0, "vmax": 1}),
    ]
    save(draw(panels), "segment")


def open_images():
    follow("how-to/open-images.md")
    bands = np.dstack([read(f"{name}.tif") for name in ("B08", "B04", "B03")])
    panels = [
        panel("B08, B04 and B03", ((bands - 500.0) / 2200).clip(0, 1)),
        panel("SCL.tif, where white is cloud", read("SCL.tif"), GREY),
        classes("segments.tif", "segments.tif"),
    ]
    save(draw(panels), "open-images")


def batches():
    follow("how-to/batches.md")
    names = "mosaic.png", "training.png", "tissue.png"
    images = [panel(name, read(name)) for name in names]
    results = [classes(f"segments/{name}", f"segments/{name}") for name in names]
    figure = draw([*images, *results], len(names))
    figure.set_size_inches(6, 4.5)
    save(figure, "batches")


def stacks():
    follow("how-to/stacks.md")
    command("flowtex run measure labels.ome.tif --set classes=2 --output numbers -o numbers.tif")
    image, numbers, planes = read("sections.tif"), read("numbers.tif"), (3, 4, 5, 6, 7)
    colours = np.ma.masked_where(numbers == 0, numbers % 10 + 1)
    panels = [panel(f"Plane {z}", image[z], GREY) for z in planes]
    panels += [panel("Its objects", colours[z], CLASSES) for z in planes]
    save(draw(panels, len(planes)), "stacks")


def large_images():
    image, tile, halo = read("mosaic.png"), 128, 32
    graph = flowtex.load("segment")
    tiled, whole = (graph.run(image, tile=side, cache=False).labels.values for side in (tile, 512))
    results = [panel("Tile by tile", tiled, CLASSES), panel("In one piece", whole, CLASSES)]
    figure = draw([panel("Tiles, and one tile's halo", image), *results])
    for top, left in np.ndindex(4, 4):
        square = (tile * left - 0.5, tile * top - 0.5), tile, tile
        figure.axes[0].add_patch(Rectangle(*square, fill=False, color="white"))
    margin = (tile - halo, tile - halo), tile + 2 * halo, tile + 2 * halo
    figure.axes[0].add_patch(Rectangle(*margin, fill=False, color="yellow", linewidth=2.5))
    save(figure, "large-images")


def areas():
    truth = example_files.land_cover(len(read("map.tif")))
    points = []

    def check_points():
        about, _, shapes, columns = pyogrio.raw.read("points.gpkg")
        east, north = shapely.get_coordinates(shapely.from_wkb(shapes)).T
        points.extend([((east - 5e5) // 10).astype(int), ((4e6 - north) // 10).astype(int)])
        columns[0] = truth[points[1], points[0]].astype(str).astype(object)
        layer = {"crs": about["crs"], "geometry_type": "Point", "layer": "points"}
        pyogrio.raw.write("points.gpkg", shapes, columns, about["fields"], **layer)

    follow("how-to/areas.md", check_points)
    figure = Figure((9, 3.6), layout="constrained")
    picture, chart = figure.subplots(1, 2, width_ratios=(2, 3))
    picture.imshow(read("map.tif"), **CLASSES)
    picture.scatter(*points, s=4, color="black")
    picture.set(xticks=[], yticks=[], title="map.tif and points.gpkg")
    table, places = pd.read_csv("areas.csv"), np.arange(3)
    chart.bar(places - 0.27, table.mapped_area / 1e4, 0.25, color="0.75", label="Mapped")
    margins = {"yerr": table.area_margin / 1e4, "capsize": 4}
    chart.bar(places, table.area / 1e4, 0.25, color="tab:purple", label="Estimated", **margins)
    chart.bar(places + 0.27, np.bincount(truth.ravel())[1:] / 100, 0.25, color="0.3", label="True")
    chart.set(ylabel="Hectares", title="Areas, with 95% margins")
    chart.set_xticks(places, ["Class 1 (blue)", "Class 2 (orange)", "Class 3 (green)"])
    chart.legend()
    save(figure, "areas")
    maps = [classes(name, name) for name in ("earlier.tif", "map.tif", "change.tif")]
    figure, changes = draw(maps), pd.read_csv("transitions.csv").query("pixels > 0")
    legend(figure, changes["class"], changes["id"].tolist())
    figure.legends[0].set_title("The classes of change.tif")
    figure.set_figheight(figure.get_figheight() + 0.25)
    save(figure, "change")


def graphs():
    follow("how-to/graphs.md")
    energy = xr.open_zarr("energy.zarr", consolidated=False)["energy"].sel(scale=8)
    panels = [panel("mosaic.png", read("mosaic.png"))]
    style = {"cmap": "magma", "vmin": 0, "vmax": float(energy.max().compute())}
    for angle in 0, 90:
        panels.append(panel(f"Scale 8, orientation {angle}", energy.sel(orientation=angle), style))
    command("flowtex run rough.yaml mosaic.png --output total -o total.tif")
    panels.append(panel("The node total of rough.yaml", read("total.tif"), {"cmap": "magma"}))
    panels += [classes(name, name) for name in ("rough.png", "classes.png")]
    save(draw(panels, 3), "graphs")


def custom_nodes():
    follow("how-to/custom-nodes.md")
    panels = [
        panel("cup.png", read("cup.png")),
        panel("local_max", np.moveaxis(read("peaks.tif"), 0, -1).astype(np.uint8)),
        panel("steepness", read("steep.tif"), {**GREY, "vmax": 30}),
        panel("block_spread", read("spread.tif"), GREY),
        panel("posterise", read("poster.tif"), GREY),
        classes("nearest_mean", "classes.png"),
    ]
    save(draw(panels, 3), "custom-nodes")


def photograph_page(page, name, width, height):
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", f"--window-size={width},{height}"]
    address = Path(page).resolve().as_uri()
    subprocess.run(["chromium", *options, "--screenshot=page.png", address], check=True)
    shown = Image.open("page.png").convert("RGB").resize((704, 704 * height // width))
    shown.save(HERE / f"{name}.jpg", quality=80)


def report():
    follow("how-to/seeing.md")
    photograph_page("report.html", "report", 1100, 1250)


def objects():
    follow("how-to/objects.md")
    photograph_page("sizes.html", "objects", 1240, 1640)


def counting():
    follow("how-to/counting.md")
    photograph_page("counts.html", "counting", 1000, 1130)


def classify_objects():
    follow("how-to/classify-objects.md")
    figure = draw([panel("slide.tif and clicks.geojson", read("slide.tif"))] * 2)
    kinds = np.ma.masked_equal(read("kinds.tif") % 1000, 0)
    figure.axes[1].imshow(kinds, **CLASSES)
    figure.axes[1].set_title("kinds.tif", fontsize=10)
    _, _, shapes, (names,) = pyogrio.raw.read("clicks.geojson")
    colours = {key: CLASSES[key] for key in ("cmap", "vmin", "vmax")}
    places = shapely.get_coordinates(shapely.from_wkb(shapes)).T - 0.5
    ids = np.unique(names, return_inverse=True)[1] + 1
    figure.axes[0].scatter(*places, 28, ids, edgecolors="white", **colours)
    legend(figure, np.unique(names))
    save(figure, "classify-objects")


def detect():
    follow("how-to/detect.md")
    slide, found = read("slide.tif"), read("found.tif")
    colours = np.ma.masked_where(found == 0, found % 10 + 1)
    figure = draw(
        [
            panel("outlines.geojson in boxes.geojson", slide),
            panel("depth.tif", read("depth.tif"), GREY),
            panel("found.tif", colours, CLASSES),
        ]
    )
    for name, colour in ("outlines", "yellow"), ("boxes", "black"):
        for shape in shapely.from_wkb(pyogrio.raw.read(f"{name}.geojson")[2]):
            figure.axes[0].plot(*np.subtract(shape.exterior.xy, 0.5), color=colour, linewidth=0.7)
    save(figure, "detect")


PICTURES = (
    *(demo, getting_started, training, classify, segment, open_images, batches, stacks),
    *(large_images, areas, graphs, custom_nodes, report),
    *(objects, counting, classify_objects, detect),
)


def main(pictures, write_inputs=example_files.write_all):
    """Draw the pictures that the command line names, or all of them, each in a fresh folder."""
    for picture in pictures:
        if picture.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                write_inputs(Path(folder))
                picture()


if __name__ == "__main__":
    main(PICTURES)
