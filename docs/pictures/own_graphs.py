"""Draw the pictures of the pages on building, composing, learners and pretrained networks.

python docs/pictures/own_graphs.py [NAME ...]
"""

import re

import numpy as np
import xarray as xr
from how_to import GREY, HERE, classes, draw, follow, main, panel, read, save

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
    planes = [panel(name, bands.sel(channel=name).data, GREY) for name in ("ndvi", "slope")]
    maps = [classes(name, name) for name in ("cover.tif", "both-broad.tif")]
    save(draw([*planes, *maps]), "composing")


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
