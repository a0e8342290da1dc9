"""Write the files that the two pages on networks read, and draw their pictures.

python docs/pictures/networks.py
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tifffile
from onnx import helper, numpy_helper
from PIL import Image
from scipy import ndimage, special

HERE = Path(__file__).parent.resolve()
STAND_IN = '''"""Stands in for Cellpose, with a watershed behind the same call."""
from scipy import ndimage
from skimage import feature, segmentation

class CellposeModel:
    def __init__(self, gpu=False):
        pass

    def eval(self, x, channel_axis=None, normalize=True, diameter=None):
        inside = ndimage.gaussian_filter(x.mean(channel_axis), 2) > 0.5
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1)
        peaks = feature.peak_local_max(depth, diameter // 5, exclude_border=False)
        seeds = 0 * inside
        seeds[*peaks.T] = range(1, len(peaks) + 1)
        return segmentation.watershed(-depth, seeds, mask=inside).astype("uint16"), [], []
'''


def write_all(folder: Path, side: int) -> None:
    """Write an image of nuclei, strokes on it, a network for it, and a mock of Cellpose."""
    random = np.random.default_rng(0)
    centres = np.mgrid[14:side:28, 14:side:28].reshape(2, -1)
    centres = (centres + random.integers(-6, 7, centres.shape)).clip(0, side - 1)
    away = np.ones((side, side), bool)
    away[*centres[:, random.random(centres.shape[1]) < 0.7]] = False
    inside = ndimage.distance_transform_edt(away) < 10
    cells = random.normal(50 + 110 * ndimage.gaussian_filter(1.0 * inside, 1), 25)
    tifffile.imwrite(folder / "cells.tif", cells := cells.clip(0, 255).astype(np.uint8))
    strokes = (1 + inside) * (np.arange(side)[:, None] % 40 < 4)
    Image.fromarray(strokes.astype(np.uint8)).save(folder / "strokes.png")
    write_networks(folder, cells[:64, :64])
    (folder / "cellpose").mkdir()
    (folder / "cellpose/__init__.py").touch()
    (folder / "cellpose/models.py").write_text(STAND_IN)


def write_networks(folder: Path, test_input: np.ndarray) -> None:
    """Write a network of one convolution, as an ONNX file and as a bioimage.io model."""
    kernel, bias = np.full((1, 1, 5, 5), 0.8, np.float32), np.float32([-8])
    ports = [[helper.make_tensor_value_info(n, 1, [1, 1, "h", "w"])] for n in ("raw", "nuclei")]
    convolution = helper.make_node("Conv", ["raw", "kernel", "bias"], ["nuclei"], pads=[2] * 4)
    weights = [numpy_helper.from_array(kernel, "kernel"), numpy_helper.from_array(bias, "bias")]
    graph = helper.make_graph([convolution], "nuclei", *ports, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (package := folder / "nuclei").mkdir()
    onnx.save(model, folder / "nuclei.onnx")
    onnx.save(model, package / "weights.onnx")
    logits = ndimage.correlate(test_input / test_input.max(), kernel[0, 0], mode="constant") + bias
    np.save(package / "raw.npy", test_input[None, None])
    np.save(package / "nuclei.npy", special.expit(logits)[None, None])
    sizes = {"min": [1, 1, 8, 8], "step": [0, 0, 1, 1]}
    raw = {
        "name": "raw",
        "axes": "bcyx",
        "shape": sizes,
        "preprocessing": [{"name": "scale_range"}],
    }
    nuclei = {"name": "nuclei", "axes": "bcyx", "postprocessing": [{"name": "sigmoid"}]}
    description = {
        "format_version": "0.4.10",
        "inputs": [raw],
        "outputs": [nuclei],
        "test_inputs": ["raw.npy"],
        "test_outputs": ["nuclei.npy"],
        "weights": {"onnx": {"source": "weights.onnx"}},
    }
    (package / "bioimageio.yaml").write_text(json.dumps(description))


def main() -> None:
    import example_files
    from how_to import GREY, command, draw, follow, panel, read, save
    from matplotlib.patches import Rectangle

    def objects(title: str, name: str, part: tuple) -> tuple:
        ids = read(name)[part]
        colours = np.random.default_rng(0).uniform(0.25, 1, (ids.max() + 1, 3))
        return panel(title, colours[ids] * (ids > 0)[..., None])

    write_all(Path(), 964)
    example_files.write_volume(Path(), 192)
    sys.path.insert(0, "")
    Path("count.yaml").write_text(text_of("count.yaml"))
    command("flowtex run nuclei cells.tif -o nuclei.tif")
    command("flowtex run count.yaml cells.tif --output numbers -o counted.tif")
    follow("how-to/segmenters.md")
    part = np.s_[370:600, 370:600]
    image = panel("cells.tif", read("cells.tif")[part], GREY)
    made = panel("The network's probabilities", read("nuclei.tif")[part], GREY)
    counted = objects("The objects of count.yaml", "counted.tif", part)
    save(draw([image, made, counted]), "networks")
    figure = draw(
        [("Where four windows overlap", *image[1:]), objects("Ids", "numbered.tif", part)]
    )
    for axes in figure.axes:
        for corner in np.ndindex(2, 2):
            place = np.multiply(corner, 452) - 370.5
            axes.add_patch(Rectangle(place, 512, 512, fill=False, color="gold", linewidth=0.8))
    save(figure, "segmenters")


def text_of(name: str) -> str:
    page = (HERE.parent / "how-to/networks.md").read_text("utf-8")
    return page.partition(f"file={name}\n")[2].partition("```")[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
