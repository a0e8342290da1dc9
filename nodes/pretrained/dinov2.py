"""DINOv2 in PyTorch alone. Importing transformers takes as long as a run on ten megapixels."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from .pytorch import Tensor, multiplies_bytes
from .quantised import QuantisedBlock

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
"""Each transformer block has these layers, under these names in the weights file."""


def is_as_published(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], stage: int | None
) -> bool:
    """Tell whether this is DINOv2 as published, and has that stage. If not, transformers loads
    it."""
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


class Block:
    """A block adds attention and then a perceptron to its `(token, feature)` input, in place."""

    def __init__(self, layers: Sequence[Affine], heads: int, epsilon: float) -> None:
        self._layers, self._heads, self._epsilon = layers, heads, epsilon

    def __call__(self, tokens: Tensor) -> None:
        from torch.nn.functional import gelu, layer_norm, linear

        asking, answering, widening, narrowing = self._layers
        normalised = partial(layer_norm, normalized_shape=tokens.shape[1:], eps=self._epsilon)
        asked = linear(normalised(tokens), *asking)
        queries, keys, values = asked.view(len(tokens), 3, self._heads, -1).permute(1, 2, 0, 3)
        # On a CPU this takes half the time of the fused kernel.
        attended = (queries @ keys.mT).softmax(-1) @ values
        tokens += linear(attended.transpose(0, 1).flatten(1), *answering)
        tokens += linear(gelu(linear(normalised(tokens), *widening)), *narrowing)


class Dinov2:
    """This network maps `(3, y, x)` pixels to the feature maps of `stages`, keyed by their
    numbers."""

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        stages: list[int],
        device: str,
        dtype: Any,
    ) -> None:
        import torch

        quantised = multiplies_bytes(device)
        self._stages, self._dtype = stages, torch.float32 if quantised else dtype
        self._patch, self._epsilon = config["patch_size"], config["layer_norm_eps"]
        heads = config["num_attention_heads"]

        def placed(layer: Affine) -> Affine:
            return layer[0].to(device, self._dtype), layer[1].to(device, self._dtype)

        kind = QuantisedBlock if quantised else Block
        self._blocks = [
            kind([placed(layer) for layer in _block(weights, n, heads)], heads, self._epsilon)
            for n in range(max(stages))
        ]
        self._embedding = [each.to(device, dtype) for each in _affine(weights, PATCHES)]
        self._last = placed(_affine(weights, "layernorm"))
        positions = weights["embeddings.position_embeddings"][0].float().to(device)
        self._summary = weights["embeddings.cls_token"][0].to(device) + positions[:1]
        self._positions = positions[1:].T.unflatten(1, (round(len(positions) ** 0.5), -1)).clone()
        self._positions_on = cache(self._resized_positions)

    def __call__(self, pixels: Tensor) -> dict[int, Tensor]:
        import torch
        from torch.nn.functional import conv2d, layer_norm

        patches = conv2d(pixels, *self._embedding, stride=self._patch)
        shape = patches.shape[1:]
        cells = (patches + self._positions_on(shape)).flatten(1).T
        tokens = torch.cat([self._summary, cells]).to(self._dtype)
        maps = {}
        for stage, block in enumerate(self._blocks, 1):
            block(tokens)
            if stage in self._stages:
                features = layer_norm(tokens[1:], tokens.shape[1:], *self._last, self._epsilon)
                maps[stage] = features.T.unflatten(1, shape)
        return maps

    def _resized_positions(self, shape: tuple[int, int]) -> Tensor:
        from torch.nn.functional import interpolate

        return interpolate(self._positions[None], shape, mode="bicubic")[0]


def _affine(weights: Mapping[str, Tensor], name: str) -> Affine:
    return weights[f"{name}.weight"].float(), weights[f"{name}.bias"].float()


def _block(weights: Mapping[str, Tensor], number: int, heads: int) -> list[Affine]:
    """Return a block as four linear layers, with the gains and offsets beside them folded in."""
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
