"""Backbones other than DINOv2 as published, which transformers loads and PyTorch runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from flowtex import FlowtexError

from .backbone import CONFIG, read_weights
from .pytorch import Tensor, check_installed, one_thread, quickest_type


class StagedNetwork:
    """This network maps `(3, y, x)` pixels to the feature maps of its stages, by their numbers."""

    def __init__(
        self, folder: Path, written: dict[str, Any], stage: float | None, device: str
    ) -> None:
        check_installed()
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise FlowtexError("PyTorch finds no CUDA device here. Use --set device=cpu")
        self._device, self._dtype = device, quickest_type(device)
        config, self._stages = _config(folder, written, stage)
        with one_thread(), _quiet():
            self._model = _model(folder, config, read_weights(folder, "pt"), self._dtype).to(device)

    def __call__(self, pixels: np.ndarray) -> dict[int, np.ndarray]:
        import torch

        with one_thread(), torch.inference_mode():
            maps = self._maps(torch.from_numpy(pixels[None]).to(self._device, self._dtype))
            arrays = [each.float().cpu().numpy() for each in maps]
        return dict(zip(self._stages, arrays, strict=True))

    def _maps(self, batch: Tensor) -> list[Tensor]:
        model = self._model
        if model.config.model_type != "vit":
            return [maps[0] for maps in model(batch).feature_maps]
        # The plain ViT, which is common in pathology, has no backbone class.
        states = model(batch, interpolate_pos_encoding=True, output_hidden_states=True)
        rows = batch.shape[2] // model.config.patch_size
        tokens = [model.layernorm(states.hidden_states[n][0, 1:]) for n in self._stages]
        return [each.T.unflatten(1, (rows, -1)) for each in tokens]


def halfway(stage: int) -> int:
    return (stage + 1) // 2


def stage_number(stage: float | None, last: int) -> int:
    """Return a stage's number, given as such or as a fraction of `last`. None means the last."""
    if stage and stage > last:
        raise FlowtexError(f"there is no stage {stage}: this network's run from 1 to {last}")
    return last if stage is None else int(stage) or max(round(stage * last), 1)


def _config(folder: Path, written: dict[str, Any], stage: float | None) -> tuple[Any, list[int]]:
    """Return the network's config, and the stages whose feature maps it is set to give."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES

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
    chosen = stage_number(stage, last)
    if has_blocks:  # Those after the stage need not be loaded.
        written["num_hidden_layers"] = last = chosen
    stages = sorted({halfway(last), last}) if has_blocks else list(range(1, last + 1))
    return CONFIG_MAPPING[kind].from_dict(written | {"out_indices": stages}), stages


def _model(folder: Path, config: Any, weights: dict[str, Any], dtype: Any) -> Any:
    """Build the network. transformers gets the weights, so that it opens no file or connection."""
    from transformers import MODEL_FOR_BACKBONE_MAPPING, MODEL_MAPPING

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
    """Keep transformers from reporting every weight that a backbone has no use for."""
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
