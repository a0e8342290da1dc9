"""The demo's images, made from the freely usable photographs in scikit-image's wheel."""

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

Polylines = dict[str, list[list[tuple[int, int]]]]

SIDE = 512
_RED, _GREEN, _GREY = (1.3, 0.72, 0.55), (0.7, 1.1, 0.5), (1.0, 1.0, 1.0)
MATERIALS = {
    "red brick": (data.brick, _RED),
    "red gravel": (data.gravel, _RED),
    "grey brick": (data.brick, _GREY),
    "grass": (data.grass, _GREEN),
    "grey gravel": (data.gravel, _GREY),
}
"""Grey photographs, tinted so that neither colour nor texture alone tells them all apart."""

CUP_STROKES = {
    "table": [
        [(15, 125), (100, 72), (175, 18)],
        [(400, 20), (480, 110), (585, 15)],
        [(560, 170), (490, 310), (425, 365), (345, 397)],
        [(30, 180), (45, 310), (80, 375), (135, 390)],
        [(105, 325), (165, 372), (240, 397)],
    ],
    "china": [
        [(150, 105), (98, 180), (98, 260), (180, 340), (290, 372), (400, 335), (455, 250)],
        [(432, 145), (445, 200)],
        [(195, 190), (230, 240), (220, 285)],
        [(260, 225), (305, 222), (315, 325)],
        [(255, 260), (278, 295), (282, 330)],
    ],
    "glaze": [[(280, 78), (215, 92), (240, 45), (320, 40), (375, 85), (385, 145), (345, 188)]],
    "coffee": [[(228, 150), (260, 112), (320, 112), (345, 150), (290, 172)]],
    "spoon": [[(378, 235), (342, 280), (360, 308), (388, 282)], [(410, 78), (411, 98)]],
    "wall": [[(15, 70), (25, 20), (105, 12)]],
}
"""The x and y of model-labelled scribbles on the photograph of a cup."""

RETINA_STROKES = {
    "retina": [
        [(180, 95), (235, 125)],
        [(280, 45), (360, 70)],
        [(325, 215), (415, 275), (465, 290)],
        [(90, 222), (107, 225), (130, 245)],
        [(180, 240), (280, 280)],
        [(190, 405), (260, 430)],
        [(325, 520), (450, 495)],
        [(7, 7), (18, 100)],
        [(140, 200), (149, 250)],
        [(120, 300), (135, 290)],
        [(7, 538), (35, 480)],
        [(60, 60), (100, 95)],
        [(150, 187), (188, 162), (216, 151), (258, 149)],
        [(224, 446), (272, 447)],
        [(334, 352), (334, 378)],
        [(320, 30), (378, 37)],
        [(66, 158), (84, 128), (110, 94)],
        [(286, 146), (296, 165), (299, 205)],
    ],
    "vessel": [
        [(75, 160), (92, 132), (120, 95)],
        [(160, 72), (190, 50), (220, 22)],
        [(320, 21), (380, 28), (410, 36), (450, 67)],
        [(145, 182), (185, 156), (215, 145), (260, 142)],
        [(310, 106), (340, 91), (365, 89)],
        [(100, 397), (145, 406), (185, 434), (220, 453), (300, 455)],
        [(170, 482), (250, 490), (310, 495)],
        [(329, 350), (328, 380), (300, 412)],
        [(281, 146), (291, 165), (294, 210)],
        [(201, 67), (240, 87), (280, 120)],
        [(34, 50), (38, 125), (44, 170)],
    ],
}
"""The x and y of model-labelled scribbles on the photograph of a retina."""


def texture_mosaic(*, training: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return an image of a disc amid four wavy quadrants, and its true labels.

    The one for training is cut from the photographs' upper halves, the other from their lower.
    """
    y, x = np.indices((SIDE, SIDE)) - SIDE / 2
    regions = 2 * (y > 20 * np.sin(x / 45)) + (x > 20 * np.sin(y / 45))
    regions[np.hypot(x, y) < 0.23 * SIDE] = 4
    truth = ((regions + 2 * training) % len(MATERIALS) + 1).astype(np.uint8)
    image = np.empty((SIDE, SIDE, 3), np.uint8)
    for label, (photograph, tint) in enumerate(MATERIALS.values(), 1):
        half = np.split(photograph(), 2)[0 if training else 1]
        texture = np.pad(half, ((SIDE // 4, SIDE // 4), (0, 0)), "symmetric")
        image[truth == label] = np.minimum(texture[truth == label, None] * np.array(tint), 255)
    return image, truth


def retina() -> np.ndarray:
    """Return a photograph of the optic disc, the fovea and the vessels around them."""
    return np.asarray(Image.fromarray(data.retina()[300:1100, 100:900]).resize((546, 546)))


def scribbled(image: np.ndarray, strokes: Polylines, width: int) -> np.ndarray:
    labels = Image.new("L", image.shape[1::-1])
    for label, lines in enumerate(strokes.values(), 1):
        for points in lines:
            ImageDraw.Draw(labels).line(points, label, width=width, joint="curve")
    return np.asarray(labels)


def tissue() -> np.ndarray:
    """Return a micrograph of glands of the colon, which are stained brown."""
    return data.immunohistochemistry()


def files() -> dict[str, np.ndarray]:
    """Return all the demo's images and labels, by the names that they are saved under."""
    found = {"tissue.png": tissue(), "cup.png": data.coffee(), "retina.png": retina()}
    found["mosaic.png"], found["mosaic-truth.png"] = texture_mosaic(training=False)
    found["training.png"], found["training-labels.png"] = texture_mosaic(training=True)
    found["cup-scribbles.png"] = scribbled(found["cup.png"], CUP_STROKES, 9)
    found["retina-scribbles.png"] = scribbled(found["retina.png"], RETINA_STROKES, 2)
    return found
