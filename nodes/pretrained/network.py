"""Loading a network, and running it on one window."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from flowtex import FlowtexError

from .backbone import CONFIG, PREPROCESSING, weights_in
from .dinov2 import Dinov2, is_as_published
from .models import Model, halfway
from .pytorch import one_thread, quickest_type

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
USUAL_STRIDE = 16
"""The default stage is the last one whose stride is at most this many pixels."""
TRIAL_SIDE = 224


class Network:
    """A backbone and one of its stages, counted from 1. Threads may share it."""

    def __init__(
        self, folder: Path, stage: int | None, device: str, preprocessed: bool = True
    ) -> None:
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise FlowtexError("PyTorch finds no CUDA device here. Use --set device=cpu")
        self._device, self._dtype = device, quickest_type(device)
        with one_thread():
            self._model = _loaded(folder, stage, device, self._dtype)
        scaling = IMAGENET | (_json(folder / PREPROCESSING) if preprocessed else {})
        if any(scaling[key] is None for key in IMAGENET):  # The network takes colours as they are.
            scaling = {"image_mean": 0.0, "image_std": 1.0}
        self._mean, self._deviation = (torch.tensor(scaling[k]).view(-1, 1, 1) for k in IMAGENET)

        with one_thread():
            trial = self._maps(torch.zeros(3, TRIAL_SIDE, TRIAL_SIDE))
        strides = {number: TRIAL_SIDE // each.shape[-1] for number, each in trial.items()}
        usual = max((n for n in trial if strides[n] <= USUAL_STRIDE), default=max(trial))
        self._stage = stage or usual
        self._stride = strides[self._stage]
        self._fewest_cells = max(strides.values()) // self._stride  # Later stages run as well.
        self.features = len(trial[self._stage])

    def __call__(self, colours: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the stage's features, then those from halfway to it, as `(feature, *shape)`.

        `colours` are red, green and blue of 0 to 1. They are resized to give that many cells.
        """
        import torch
        from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

        padded = [max(side, self._fewest_cells) for side in shape]
        rows, columns = ((a - b) * self._stride for a, b in zip(padded, shape, strict=True))
        with one_thread():
            size = [side * self._stride for side in shape]
            pixels = interpolate(torch.tensor(colours)[None], size, mode="bicubic", antialias=True)
            pixels = pad(pixels, (0, columns, 0, rows), mode="replicate")[0]
            maps = self._maps((pixels - self._mean) / self._deviation)
            earlier = maps[halfway(self._stage)].float()
            if list(earlier.shape[1:]) != padded:
                earlier = adaptive_avg_pool2d(earlier, padded)
            both = torch.cat([maps[self._stage].float(), earlier])
            return both[:, : shape[0], : shape[1]].cpu().numpy()

    def _maps(self, pixels: Any) -> dict[int, Any]:
        """Run the network, and return its feature maps by the numbers of their stages."""
        import torch

        with torch.inference_mode():
            return self._model(pixels.to(self._device, self._dtype))


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise FlowtexError(f"{file} is damaged: {error}") from None


def _loaded(
    folder: Path, stage: int | None, device: str, dtype: Any
) -> Callable[[Any], dict[int, Any]]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    config = _json(folder / CONFIG)
    weights: dict[str, Any] = {}
    for file in weights_in(folder):
        try:
            weights |= load_file(file)
        except SafetensorError as error:
            raise FlowtexError(f"{file} is damaged: {error}") from None
    if not is_as_published(config, weights, stage):
        return Model(folder, config, weights, stage, device, dtype)
    last = stage or config["num_hidden_layers"]
    return Dinov2(config, weights, [halfway(last), last], device, dtype)
