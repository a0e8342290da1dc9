"""Draw the pictures of the pages on building, composing, learners and pretrained networks.

python docs/pictures/own_graphs.py [NAME ...]
"""

import re

import numpy as np
import xarray as xr
from how_to import GREY, HERE, classes, command, draw, follow, main, panel, read, save

import flowtex


def first_script(page):
    """Run a page's first block of Python, and return its variables."""
    text, variables = (HERE.parent / page).read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], variables)
    return variables


def builder():
    energy = first_script("how-to/builder.md")["result"].energy.sel(scale=8).compute()
    planes = [panel(f"At {n} degrees", energy.sel(orientation=n).data, GREY) for n in (0, 90)]
    save(draw([panel("mosaic.png", read("mosaic.png"), GREY), *planes]), "builder")


def learners():
    follow("how-to/learners.md")
    first_script("how-to/learners.md")
    maps = [classes(name, name) for name in ("forest.png", "svm.png")]
    save(draw([panel("mosaic.png", read("mosaic.png"), GREY), *maps]), "learners")


def composing():
    follow("how-to/composing.md")
    scene, inputs = "B03.tif+B04.tif+B08.tif", {"dem": "dem.tif"}
    bands = flowtex.load("terrain.ftx").run(scene, "joined", inputs=inputs).joined.compute()
    colours = np.dstack([read(f"{name}.tif") for name in ("B08", "B04", "B03")])
    clouds = read("SCL.tif") == 9
    panels = [panel("B08, B04 and B03", ((colours - 500.0) / 2200).clip(0, 1))]
    for name in "ndvi", "slope":
        band = np.ma.masked_where(clouds, bands.sel(channel=name).data)
        panels.append(panel(name, band, {"cmap": "viridis"}))
    panels += [classes("cover.tif", "cover.tif"), panel("slide.tif", read("slide.tif"))]
    for node, title in ("nuclei", "nuclei.ftx"), ("tissue", "tissue.ftx, at 2 µm"):
        command(f"flowtex run both.yaml slide.tif --output {node} -o by-{node}.tif")
        panels.append(classes(title, f"by-{node}.tif"))
    figure = draw([*panels, classes("within.tif", "within.tif")], 4)
    figure.set_figheight(4.5)
    figure.axes[0].get_gridspec().set_height_ratios((3, 2))
    save(figure, "composing")


def pretrained():
    follow("how-to/pretrained.md")
    maps = xr.open_zarr("maps.zarr", consolidated=False)["maps"].values
    table = maps.reshape(len(maps), -1).T
    main = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)[0][:, :3]
    colours = ((main - main.min(axis=0)) / np.ptp(main, axis=0)).reshape(*maps.shape[1:], 3)
    features = panel("maps.zarr, three main components", colours)
    image = panel("mosaic.png", read("mosaic.png"), GREY)
    save(draw([image, features, classes("classes.png", "classes.png")]), "pretrained")


if __name__ == "__main__":
    main([builder, learners, composing, pretrained])
