"""Draw the illusory contours, ChromARTex's Figure 6 and the SOM paper's Figure 5.

python benchmarks/figures.py docs/pictures [--suites SUITES]
"""

import argparse
from pathlib import Path

import illusions
import numpy as np
import suites
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from skimage import color, data, feature

import flowtex
from flowtex.scores import Confusion

Panel = tuple[str, np.ndarray, dict]
"""A title, a picture, and the keywords of `imshow`."""

STRENGTH = {"cmap": "gray_r", "vmin": 0, "vmax": 1}
GREY = {"cmap": "gray", "vmin": 0, "vmax": 255}
SEGMENTS = {"cmap": "tab10", "vmin": 0.5, "vmax": 10.5}
GRASS = 2
"""Its id in the suite `scenes`."""
SIDE = 128
"""Of each grass."""


def save(rows: list[list[Panel]], path: Path) -> None:
    figure = Figure((1.7 * len(rows[0]), 1.9 * len(rows)), layout="constrained")
    for row, axes in zip(
        rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True
    ):
        for (title, picture, style), axis in zip(row, axes, strict=True):
            axis.imshow(picture, interpolation="antialiased", **style)
            axis.set(xticks=[], yticks=[])
            axis.set_title(title, fontsize=9)
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 85})
    print(path)


def contours() -> list[list[Panel]]:
    cases = {
        "Kanizsa, gap 48": (illusions.Kanizsa(48).image(), illusions.MEDIUM),
        "Light, 45°, gap 32": (illusions.Kanizsa(32, 24, False, 45).image(), illusions.MEDIUM),
        "Whole discs, gap 16": (illusions.Kanizsa(16).image(whole=True), illusions.MEDIUM),
        "Gratings, period 24": (illusions.abutting_gratings(24), illusions.SMALL),
        "Gratings, period 12": (illusions.abutting_gratings(12), illusions.SMALL),
    }

    def row(title: str, passes: int | None) -> list[Panel]:
        found = (illusions.boundaries(image, passes)[scale] for image, scale in cases.values())
        return [(title, plane, STRENGTH) for plane in found]

    drawings = [(title, image, GREY) for title, (image, _) in cases.items()]
    return [drawings, row("Without the loop", 0), row("With it", None)]


def figure_6(title: str, image: np.ndarray) -> list[Panel]:
    """As in the paper, the upper half trains the classifier."""
    y, x = np.indices(image.shape[:2])
    labels = np.uint8((1 + (x >= x.shape[1] // 2)) * (y < len(y) // 2))
    pipe = flowtex.load("chromartex").train([(image, labels)], holdout=False, unlabelled=0)
    result = pipe.run(image, ["contours", "red_green", "blue_yellow", "labels"]).compute()

    def colour(name: str, colours: str) -> dict:
        """One range for both rows, or a flat surface would be stretched into blotches."""
        middle = result[name].mean().item()
        return {"cmap": colours, "vmin": middle - 0.08, "vmax": middle + 0.08}

    return [
        (title, image, {}),
        ("Canny", feature.canny(color.rgb2gray(image), sigma=1.5), STRENGTH),
        ("Without the loop", illusions.boundaries(image, 0)[illusions.LARGE], STRENGTH),
        ("Contours", result["contours"], STRENGTH),
        ("L-M, filled in", result["red_green"], colour("red_green", "PiYG_r")),
        ("S-Y, filled in", result["blue_yellow"], colour("blue_yellow", "cividis_r")),
        ("Classes", result["labels"], SEGMENTS),
    ]


def drawn_grasses() -> list[np.ndarray]:
    """One photograph at four scales and tints. As in the paper, the first two are much alike."""
    kinds = [((1, 1), (0.7, 1, 0.45)), ((0.7, 0.7), (0.72, 1, 0.45))]
    kinds += [((2, 0.6), (0.62, 0.95, 0.4)), ((2, 2), (0.85, 1, 0.5))]
    return [
        np.uint8(ndimage.zoom(data.grass(), zoom, order=1)[:SIDE, -SIDE:, None] * np.array(tint))
        for zoom, tint in kinds
    ]


def photographed_grasses(scenes: Path) -> list[np.ndarray]:
    """A square from each of the first four photographs that hold one of nothing but grass."""
    squares = []
    for image, truth in suites.pairs(scenes, "train"):
        fits = ndimage.minimum_filter(truth == GRASS, SIDE, mode="constant")
        if fits.any():
            top, left = np.argwhere(fits)[0] - SIDE // 2
            squares.append(image[top : top + SIDE, left : left + SIDE])
    return squares[:4]


def figure_5(grasses: list[np.ndarray]) -> list[Panel]:
    image = np.vstack([np.hstack(grasses[:2]), np.hstack(grasses[2:])])
    truth = np.uint8([[1, 2], [3, 4]]).repeat(SIDE, 0).repeat(SIDE, 1)
    panels = [("Four grasses", image, {}), ("Truth", truth, SEGMENTS)]
    for graph in ("som-paper", "som"):
        pipe = flowtex.load(graph, {"classes": 4, "columns": 4, "rows": 4})
        result = pipe.run(image).compute()
        table = Confusion.of(result["labels"].data, truth)
        named = np.vectorize(table.matching().get)(result["labels"].data, 0)
        panels.append((f"{graph}: units", result["units"], {"cmap": "tab20"}))
        panels.append((f"{graph}: {table.matched().accuracy:.0%} right", named, SEGMENTS))
    return panels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the pictures")
    parser.add_argument(
        "--suites", type=Path, help="use these suites' photographs, which are not ours to publish"
    )
    given = parser.parse_args()
    if given.suites:
        pair = np.array(Image.open(given.suites / "two-texture" / "test" / "pair.png"))
        grasses = photographed_grasses(given.suites / "scenes")
    else:
        pair, grasses = illusions.weave_and_brick(), drawn_grasses()
    given.out.mkdir(parents=True, exist_ok=True)
    save(contours(), given.out / "illusory-contours.jpg")
    equal = illusions.with_equal_means(pair)
    rows = [figure_6("Weave and brick", pair), figure_6("Equal mean colours", equal)]
    save(rows, given.out / "two-textures.jpg")
    save([figure_5(grasses)], given.out / "four-grasses.jpg")


if __name__ == "__main__":
    main()
