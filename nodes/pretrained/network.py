"""Loading a network with transformers, and running it on one window."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from flowtex import FlowtexError

from .backbone import CONFIG, PREPROCESSING, weights_in

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
USUAL_STRIDE = 16
"""By default, features come from the last stage that is no coarser than this."""
TRIAL_SIDE = 224


class Network:
    """A backbone and one of its stages, counted from 1. Threads may share it."""

    def __init__(self, folder: Path, stage: int | None, device: str) -> None:
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise FlowtexError("PyTorch finds no CUDA device here. Use --set device=cpu")
        self._device, self._dtype, self._threads = device, _dtype(device), torch.get_num_threads()
        config, self._stages = _config(folder, stage)
        with self._one_thread(), _quiet():
            self._model = _model(folder, config, self._dtype).to(device)
        scaling = IMAGENET | _json(folder / PREPROCESSING)
        self._mean, self._deviation = (torch.tensor(scaling[k]).view(-1, 1, 1) for k in IMAGENET)

        with self._one_thread():
            trial = self._maps(torch.zeros(3, TRIAL_SIDE, TRIAL_SIDE))
        strides = {number: TRIAL_SIDE // each.shape[-1] for number, each in trial.items()}
        usual = max((n for n in trial if strides[n] <= USUAL_STRIDE), default=max(trial))
        self._stage = stage or usual
        self._stride = strides[self._stage]
        self._fewest_cells = max(strides.values()) // self._stride  # Later stages run as well.
        self.features = len(trial[self._stage])

    def __call__(self, colours: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """The stage's `features`, and then those from halfway to it, as `(feature, *shape)`.

        `colours` are red, green and blue of 0 to 1. They are resized to give that many cells.
        """
        import torch
        from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

        padded = [max(side, self._fewest_cells) for side in shape]
        rows, columns = ((a - b) * self._stride for a, b in zip(padded, shape, strict=True))
        with self._one_thread():
            size = [side * self._stride for side in shape]
            pixels = interpolate(torch.tensor(colours)[None], size, mode="bilinear", antialias=True)
            pixels = pad(pixels, (0, columns, 0, rows), mode="replicate")[0]
            maps = self._maps((pixels - self._mean) / self._deviation)
            halfway = adaptive_avg_pool2d(maps[_halfway(self._stage)].float(), padded)
            both = torch.cat([maps[self._stage].float(), halfway])
            return both[:, : shape[0], : shape[1]].cpu().numpy()

    def _maps(self, pixels: Any) -> dict[int, Any]:
        """By stage."""
        import torch

        model, batch = self._model, pixels[None].to(self._device, self._dtype)
        with torch.inference_mode():
            if model.config.model_type != "vit":
                return dict(
                    zip(self._stages, (m[0] for m in model(batch).feature_maps), strict=True)
                )
            # The plain ViT, which is common in pathology, has no backbone class.
            states = model(batch, interpolate_pos_encoding=True, output_hidden_states=True)
            rows = pixels.shape[1] // model.config.patch_size
            tokens = {n: model.layernorm(states.hidden_states[n][0, 1:]) for n in self._stages}
            return {n: each.T.unflatten(1, (rows, -1)) for n, each in tokens.items()}

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        """Tiles are the parallelism, and threads would change the rounding."""
        import torch

        torch.get_num_threads()  # A thread's first call resets its own count.
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(self._threads)


def _halfway(stage: int) -> int:
    return (stage + 1) // 2


def _dtype(device: str) -> Any:
    """bfloat16 where the processor has instructions for it. Elsewhere it is the slower."""
    import torch

    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has = torch.cpu.get_capabilities()
        native = has.get("avx512_bf16") or has.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise FlowtexError(f"{file} is damaged: {error}") from None


def _config(folder: Path, stage: int | None) -> tuple[Any, list[int]]:
    """The network's config, and the stages whose feature maps it is set to give."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES

    written = _json(folder / CONFIG)
    kind = written.get("model_type")
    # timm and quantisers fetch files of their own.
    known = {"vit", *MODEL_FOR_BACKBONE_MAPPING_NAMES} - {"timm_backbone"}
    if kind not in known or "quantization_config" in written:
        raise FlowtexError(
            f"{folder} holds a model of type '{kind}', which transformers does not load as a plain "
            "backbone. Use one such as dinov2, vit, resnet, convnext or swin. A model's own code "
            "is never run."
        )
    written = {key: each for key, each in written.items() if not key.startswith(("out_", "_"))}
    config = CONFIG_MAPPING[kind].from_dict(written)
    if (channels := getattr(config, "num_channels", 3)) != 3:
        raise FlowtexError(f"{folder} holds a network for {channels} channels, and not for RGB")
    has_blocks = hasattr(config, "num_hidden_layers") and not hasattr(config, "depths")
    last = config.num_hidden_layers if has_blocks else len(config.stage_names) - 1
    if stage and stage > last:
        raise FlowtexError(f"there is no stage {stage}: this network's run from 1 to {last}")
    if has_blocks:  # Those after the stage need not be loaded.
        written["num_hidden_layers"] = last = stage or last
    stages = sorted({_halfway(last), last} if has_blocks else range(1, last + 1))
    return CONFIG_MAPPING[kind].from_dict(written | {"out_indices": stages}), stages


def _model(folder: Path, config: Any, dtype: Any) -> Any:
    """transformers is handed the weights, so that it opens no file and no connection itself."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file
    from transformers import MODEL_FOR_BACKBONE_MAPPING, MODEL_MAPPING

    weights: dict[str, Any] = {}
    for file in weights_in(folder):
        try:
            weights |= load_file(file)
        except SafetensorError as error:
            raise FlowtexError(f"{file} is damaged: {error}") from None
    kinds = MODEL_MAPPING if config.model_type == "vit" else MODEL_FOR_BACKBONE_MAPPING
    model, report = kinds[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        attn_implementation="eager",  # On a CPU it takes half the time of the fused kernel.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    # Weights that are not found would be random. Only what follows the stages may lack them.
    lacking = {*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])}
    if lacking := {key for key in lacking if "norm" not in key and "pooler" not in key}:
        raise FlowtexError(f"the weights in {folder} do not fit its {CONFIG}, as at {min(lacking)}")
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would report every weight that a backbone has no use for."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
