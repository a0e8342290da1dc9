"""Take the pictures of the pages on painting, by driving the real window under Xvfb.

python docs/pictures/paint.py [NAME...]
"""

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

HERE = Path(__file__).resolve().parent
DRIVER = HERE.parents[1] / "tests/paint/driver.py"
SCREEN = ["xvfb-run", "-a", "-s", "-screen 0 1440x900x24 -noreset"]
EXAMPLES = runpy.run_path(str(HERE / "example_files.py"))
COMMANDS = {
    "paint": ["cup.flowtex", "cup.png"],
    "paint-objects": ["cells.flowtex", "slide.tif", "--labels", "dabs.png"],
    "paint-volumes": ["stack.flowtex", "sections.tif", "--labels", "strokes.tif"],
}
STROKES = {
    "table": [
        [(16, 125), (175, 20)],
        [(400, 20), (480, 110), (585, 16)],
        [(30, 180), (46, 310), (80, 374), (135, 390)],
        [(560, 170), (490, 310), (425, 365), (345, 395)],
        [(105, 325), (165, 372), (240, 395)],
        [(30, 85), (130, 16)],
        [(255, 5), (322, 8)],
    ],
    "china": [
        [(150, 105), (100, 182), (100, 262), (180, 340), (290, 372)],
        [(330, 360), (400, 335), (455, 250)],
        [(195, 190), (230, 240), (220, 285)],
        [(260, 225), (305, 222), (315, 325)],
        [(433, 145), (445, 200)],
        [(205, 196), (240, 212), (290, 216), (340, 210)],
        [(240, 250), (236, 290), (262, 318)],
    ],
    "glaze": [
        [(260, 22), (207, 45), (182, 90), (184, 122), (216, 155)],
        [(280, 79), (215, 92), (242, 45), (322, 41), (376, 85)],
        [(340, 30), (383, 62), (405, 110), (400, 135)],
        [(226, 191), (280, 202), (332, 200)],
        [(385, 115), (378, 155), (348, 186)],
    ],
    "coffee": [[(229, 151), (260, 113), (322, 113)], [(345, 150), (290, 172)]],
    "spoon": [
        [(378, 236), (343, 278), (361, 308), (388, 283)],
        [(400, 130), (384, 190)],
        [(411, 80), (411, 98)],
    ],
    "wall": [[(16, 70), (26, 20)], [(40, 18), (105, 12)]],
}


def save(user, name):
    user.wait()
    user.screenshot("shot.png")
    picture = Image.open("shot.png").convert("RGB")
    picture.resize((1200, 1200 * picture.height // picture.width)).save(
        HERE / f"{name}.jpg", quality=78
    )


def paint(user):
    user.name_classes(*STROKES)
    user.layers.brush.layer.brush_size = 6
    for row, strokes in enumerate(STROKES.values()):
        user.choose(row)
        for points in strokes:
            user.drag(*points)
    save(user, "paint")


def paint_objects(user):
    numbers, kinds, _ = EXAMPLES["nuclei"]((288, 432))
    user.name_classes("tissue", "nucleus")
    tab = user.open_tab(user.panel.objects)
    user.pick(tab.of_class, "nucleus")
    user.type_into(tab.min_area, "5um2")
    user.click(tab.split)
    user.click(tab.sorting)
    user.name_classes("tumour", "other", classes=tab.kinds)
    for row, of_kind in enumerate((kinds == 0, kinds > 0)):
        user.choose(row, tab.kinds)
        for y, x in ndimage.center_of_mass(numbers, numbers, np.flatnonzero(of_kind)[:8] + 1):
            user.drag((x, y))
    user.layers.brush.layer.visible = False
    save(user, "paint-objects")


def paint_volumes(user):
    user.name_classes("ground", "cell")
    tab = user.open_tab(user.panel.objects)
    user.pick(tab.of_class, "cell")
    user.type_into(tab.min_area, "20um3")
    user.click(user.panel.images.views["3-D"])
    save(user, "paint-volumes")


def write_images(folder):
    Image.fromarray(data.coffee()).save(folder / "cup.png")
    EXAMPLES["write_slide"](folder)
    EXAMPLES["write_volume"](folder, 192)
    inside = EXAMPLES["nuclei"]((288, 432))[0] > 0
    rows = np.arange(len(inside))[:, None] % 48 < 3
    Image.fromarray(np.uint8((1 + inside) * rows)).save(folder / "dabs.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_images(Path(scratch))
        for name in sys.argv[1:] or COMMANDS:
            scenario = f"{HERE / 'paint.py'}:{name.replace('-', '_')}"
            command = [*SCREEN, sys.executable, DRIVER, scenario, "paint", *COMMANDS[name]]
            subprocess.run(command, cwd=scratch, check=True)
