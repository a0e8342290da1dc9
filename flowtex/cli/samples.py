"""The demo's images, made from the freely usable photographs in scikit-image's wheel."""

import numpy as np
from skimage import data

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

DABS = {
    "table": [(50, 340), (520, 120), (540, 320), (430, 30), (570, 30), (30, 200), (150, 382)],
    "china": [(120, 200), (440, 180), (160, 310), (300, 365), (260, 325), (300, 235), (450, 260)],
    "glaze": [(250, 50), (360, 70), (310, 60), (205, 90)],
    "coffee": [(280, 130), (320, 160), (245, 155)],
    "spoon": [(362, 268), (365, 298)],
    "wall": [(25, 25), (75, 18)],
}
"""The x and y of model-labelled spots on the photograph of a cup."""
_DAB_RADIUS = 14


def mosaic(*, training: bool) -> tuple[np.ndarray, np.ndarray]:
    """A disc amid four wavy quadrants, and its true labels.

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


def cup() -> tuple[np.ndarray, np.ndarray]:
    """A photograph, and a few dabs of each class on it."""
    image = data.coffee()
    rows, columns = np.indices(image.shape[:2])
    labels = np.zeros(image.shape[:2], np.uint8)
    for label, spots in enumerate(DABS.values(), 1):
        for x, y in spots:
            labels[np.hypot(columns - x, rows - y) <= _DAB_RADIUS] = label
    return image, labels


def tissue() -> np.ndarray:
    """Glands of the colon, stained brown."""
    return data.immunohistochemistry()
