"""DINOv2 in PyTorch alone. Importing transformers takes as long as a run on ten megapixels."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

Tensor = Any
Affine = tuple[Tensor, Tensor]
"""A layer's weights and biases."""

PATCHES = "embeddings.patch_embeddings.projection"
LAYERS = (
    "norm1",
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
    "norm2",
    "mlp.fc1",
    "mlp.fc2",
)
"""Of each block."""


def is_plain(config: Mapping[str, Any], weights: Mapping[str, Tensor], stage: int | None) -> bool:
    """Whether it is DINOv2 as published, with that stage. transformers judges everything else."""
    sizes = (
        "num_hidden_layers",
        "hidden_size",
        "patch_size",
        "num_attention_heads",
        "layer_norm_eps",
    )
    if config.get("model_type") != "dinov2" or not all(name in config for name in sizes):
        return False
    blocks, width, patch, *_ = (config[name] for name in sizes)
    layers = [f"encoder.layer.{n}.{name}" for n in range(blocks) for name in LAYERS]
    return (
        (config.get("hidden_act"), config.get("num_channels")) == ("gelu", 3)
        and (stage or blocks) <= blocks
        and all(f"{name}.bias" in weights for name in [PATCHES, "layernorm", *layers])
        and weights[f"{PATCHES}.weight"].shape == (width, 3, patch, patch)
    )


class Dinov2:
    """From `(3, y, x)` pixels to the feature maps of `stages`, by number."""

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        stages: list[int],
        placed: Callable[[Tensor], Tensor],
    ) -> None:
        """`placed` gives a tensor the device and the type that the network runs in."""
        from torch.nn import functional

        self._stages, self._placed = stages, placed
        self._patch, self._heads = config["patch_size"], config["num_attention_heads"]
        self._normalised = partial(
            functional.layer_norm,
            normalized_shape=[config["hidden_size"]],
            eps=config["layer_norm_eps"],
        )
        self._embedding = [placed(each) for each in _affine(weights, PATCHES)]
        self._last = [placed(each) for each in _affine(weights, "layernorm")]
        self._blocks = [
            [[placed(each) for each in layer] for layer in _block(weights, n, self._heads)]
            for n in range(max(stages))
        ]
        positions = weights["embeddings.position_embeddings"][0].float()
        self._summary = placed(weights["embeddings.cls_token"][0] + positions[:1])
        self._positions = positions[1:].T.unflatten(1, (round(len(positions) ** 0.5), -1)).clone()
        self._positions_on = cache(self._resized_positions)

    def __call__(self, pixels: Tensor) -> dict[int, Tensor]:
        import torch
        from torch.nn import functional

        patches = functional.conv2d(pixels, *self._embedding, stride=self._patch)
        shape = patches.shape[1:]
        tokens = torch.cat([self._summary, (patches + self._positions_on(shape)).flatten(1).T])
        maps = {}
        for stage, (asking, answering, widening, narrowing) in enumerate(self._blocks, 1):
            asked = functional.linear(self._normalised(tokens), *asking)
            queries, keys, values = asked.view(len(tokens), 3, self._heads, -1).permute(1, 2, 0, 3)
            # On a CPU this takes half the time of the fused kernel.
            attended = (queries @ keys.mT).softmax(-1) @ values
            tokens += functional.linear(attended.transpose(0, 1).flatten(1), *answering)
            wide = functional.gelu(functional.linear(self._normalised(tokens), *widening))
            tokens += functional.linear(wide, *narrowing)
            if stage in self._stages:
                gains, offsets = self._last
                features = self._normalised(tokens[1:], weight=gains, bias=offsets)
                maps[stage] = features.T.unflatten(1, shape)
        return maps

    def _resized_positions(self, shape: tuple[int, int]) -> Tensor:
        from torch.nn.functional import interpolate

        return self._placed(interpolate(self._positions[None], shape, mode="bicubic")[0])


def _affine(weights: Mapping[str, Tensor], name: str) -> Affine:
    return weights[f"{name}.weight"].float(), weights[f"{name}.bias"].float()


def _block(weights: Mapping[str, Tensor], number: int, heads: int) -> list[Affine]:
    """A block as four linear layers, which take in every gain and offset beside them."""
    import torch

    prefix = f"encoder.layer.{number}"
    first_norm, queries, keys, values, answering, second_norm, widening, narrowing = (
        _affine(weights, f"{prefix}.{name}") for name in LAYERS
    )
    queries = _scaled(queries, torch.tensor([heads / len(first_norm[0])]).sqrt())
    matrices, biases = zip(queries, keys, values, strict=True)
    return [
        _after(first_norm, (torch.cat(matrices), torch.cat(biases))),
        _scaled(answering, weights[f"{prefix}.layer_scale1.lambda1"]),
        _after(second_norm, widening),
        _scaled(narrowing, weights[f"{prefix}.layer_scale2.lambda1"]),
    ]


def _after(norm: Affine, layer: Affine) -> Affine:
    (gains, offsets), (matrix, biases) = norm, layer
    return matrix * gains, biases + matrix @ offsets


def _scaled(layer: Affine, gains: Tensor) -> Affine:
    matrix, biases = layer
    return matrix * gains[:, None], biases * gains
