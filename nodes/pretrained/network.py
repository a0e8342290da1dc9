"""Loading a network, and running it on one window."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from flowtex import FlowtexError

from .backbone import CONFIG, PREPROCESSING, read_json, read_weights
from .dinov2 import Dinov2, is_as_published
from .models import StagedNetwork, halfway, stage_number

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
USUAL_STRIDE = 16
"""The default stage is the last one whose stride is at most this many pixels."""
TRIAL_SIDE = 224


class FeatureExtractor:
    """A backbone that gives the features of one stage, counted from 1. Threads may share it."""

    def __init__(
        self, folder: Path, stage: float | None, device: str, preprocessed: bool = True
    ) -> None:
        self._model = _loaded(folder, stage, device)
        scaling = IMAGENET | (read_json(folder / PREPROCESSING) if preprocessed else {})
        if any(scaling[key] is None for key in IMAGENET):  # The network takes colours as they are.
            scaling = {"image_mean": 0.0, "image_std": 1.0}
        self._mean, self._deviation = (
            np.array(scaling[key], np.float32).reshape(-1, 1, 1) for key in IMAGENET
        )

        trial = self._model(np.zeros((3, TRIAL_SIDE, TRIAL_SIDE), np.float32))
        strides = {number: TRIAL_SIDE // each.shape[-1] for number, each in trial.items()}
        usual = max((n for n in trial if strides[n] <= USUAL_STRIDE), default=max(trial))
        self._stage = stage if isinstance(stage, int) else usual
        self._stride = strides[self._stage]
        self._fewest_cells = max(strides.values()) // self._stride  # Later stages run as well.
        self.features = len(trial[self._stage])

    def __call__(self, colours: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the stage's features, then those at half its depth, as `(feature, *shape)`.

        `colours` are red, green and blue of 0 to 1. They are resized to give that many cells.
        """
        size = shape[1] * self._stride, shape[0] * self._stride
        bands = (Image.fromarray(band).resize(size, Image.Resampling.BICUBIC) for band in colours)
        pixels = np.stack([np.asarray(band) for band in bands])
        lacking = [(0, max(self._fewest_cells - side, 0) * self._stride) for side in shape]
        pixels = np.pad(pixels, [(0, 0), *lacking], "edge")
        maps = self._model((pixels - self._mean) / self._deviation)
        features, earlier = maps[self._stage], maps[halfway(self._stage)]
        if earlier.shape[1:] != features.shape[1:]:
            rows, columns = features.shape[1:]
            blocks = earlier.reshape(len(earlier), rows, earlier.shape[1] // rows, columns, -1)
            earlier = blocks.mean(axis=(2, 4))
        return np.concatenate([features, earlier])[:, : shape[0], : shape[1]]


def _loaded(
    folder: Path, stage: float | None, device: str
) -> Callable[[np.ndarray], dict[int, np.ndarray]]:
    """Return a function from `(3, y, x)` pixels to feature maps, by the numbers of their stages."""
    config = read_json(folder / CONFIG)
    if not is_as_published(config):
        return StagedNetwork(folder, config, stage, device)
    last = stage_number(stage, config["num_hidden_layers"])
    stages, weights = sorted({halfway(last), last}), read_weights(folder, "numpy")
    try:
        return Dinov2(config, weights, stages, device, quantised=device == "cpu")
    except (KeyError, ValueError) as error:
        raise FlowtexError(f"the weights in {folder} do not fit its {CONFIG}: {error}") from None
