"""DINOv2 as an ONNX graph that is built from its weights, so that it needs no PyTorch."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..networks.runtime import open_session
from .graph_writer import GraphWriter

SIZES = ("num_hidden_layers", "hidden_size", "patch_size", "num_attention_heads", "layer_norm_eps")
PUBLISHED = {
    "model_type": "dinov2",
    "hidden_act": "gelu",
    "num_channels": 3,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
}
CUBIC = -0.75
"""The parameter of the cubic kernel with which transformers resizes the position embeddings."""


def is_as_published(config: Mapping[str, Any]) -> bool:
    """Tell whether a config describes DINOv2 in the form that this module builds."""
    has_sizes = all(isinstance(config.get(name), int | float) for name in SIZES)
    return has_sizes and all(config.get(name) == value for name, value in PUBLISHED.items())


class Linear(NamedTuple):
    """A linear layer, into which the gains and offsets on either side of it can be folded."""

    matrix: np.ndarray
    """The weights, as `(output, input)`."""
    biases: np.ndarray

    def after(self, gains: np.ndarray, offsets: np.ndarray) -> "Linear":
        return Linear(self.matrix * gains, self.biases + (self.matrix * offsets).sum(axis=1))

    def scaled(self, gains: np.ndarray) -> "Linear":
        return Linear(self.matrix * gains[:, None], self.biases * gains)


class Dinov2:
    """This network maps `(3, y, x)` pixels to the feature maps of `stages`, by their numbers.

    It raises `KeyError` or `ValueError` if the weights do not fit the config.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, np.ndarray],
        stages: list[int],
        device: str,
        quantised: bool,
    ) -> None:
        self._weights, self._stages, self._quantised = weights, stages, quantised
        _, self._width, self._patch, self._heads, self._epsilon = (config[name] for name in SIZES)
        positions = self._array("embeddings.position_embeddings").reshape(-1, self._width)
        side = round((len(positions) - 1) ** 0.5)
        self._positions = positions[1:].reshape(side, side, self._width)
        self._positions_on = cache(self._resized_positions)

        self._graph = GraphWriter()
        tokens, outputs = self._embedded(positions[:1]), []
        for stage in range(1, max(stages) + 1):
            tokens = self._block(tokens, f"encoder.layer.{stage - 1}")
            if stage in stages:
                outputs.append(self._normalised(tokens, *self._layer("layernorm")))
        inputs = {"patches": 3 * self._patch**2, "positions": self._width}
        model = self._graph.model(inputs, outputs)
        del self._weights, self._graph  # The session keeps its own copy.
        self._session = open_session(model, device)

    def __call__(self, pixels: np.ndarray) -> dict[int, np.ndarray]:
        rows, columns = (side // self._patch for side in pixels.shape[1:])
        whole = pixels[:, : rows * self._patch, : columns * self._patch]
        patches = whole.reshape(3, rows, self._patch, columns, self._patch).transpose(1, 3, 0, 2, 4)
        inputs = {
            "patches": patches.reshape(rows * columns, -1),
            "positions": self._positions_on(rows, columns),
        }
        found = zip(self._stages, self._session.run(None, inputs), strict=True)
        return {stage: tokens[1:].T.reshape(-1, rows, columns) for stage, tokens in found}

    def _resized_positions(self, rows: int, columns: int) -> np.ndarray:
        resized = _resized_rows(_resized_rows(self._positions, rows).swapaxes(0, 1), columns)
        return resized.swapaxes(0, 1).reshape(rows * columns, -1)

    def _embedded(self, class_position: np.ndarray) -> str:
        """Add the steps that make the first tokens: the class token, then one for each patch."""
        add = self._graph.add
        kernels, biases = self._layer("embeddings.patch_embeddings.projection")
        matrix = kernels.reshape(self._width, 3 * self._patch**2)
        cells = add("Add", self._graph.linear("patches", matrix, biases), "positions")
        return add("Concat", self._array("embeddings.cls_token")[0] + class_position, cells, axis=0)

    def _block(self, tokens: str, name: str) -> str:
        """Add a transformer block, which adds attention and then a perceptron to the tokens."""
        add, ones = self._graph.add, np.ones(self._width, np.float32)
        linear = self._graph.quantised_linear if self._quantised else self._graph.linear
        query, key, value, proj = (
            self._layer(f"{name}.attention.{part}")
            for part in ("attention.query", "attention.key", "attention.value", "output.dense")
        )
        query = query.scaled(ones * (self._heads / self._width) ** 0.5)
        qkv = Linear(*map(np.concatenate, zip(query, key, value, strict=True)))
        qkv = qkv.after(*self._layer(f"{name}.norm1"))
        proj = proj.scaled(self._array(f"{name}.layer_scale1.lambda1"))
        fc1 = self._layer(f"{name}.mlp.fc1").after(*self._layer(f"{name}.norm2"))
        fc2 = self._layer(f"{name}.mlp.fc2").scaled(self._array(f"{name}.layer_scale2.lambda1"))

        attended = self._attention(linear(self._normalised(tokens, ones), *qkv))
        tokens = add("Add", tokens, linear(attended, *proj))
        hidden = add("Gelu", linear(self._normalised(tokens, ones), *fc1))
        return add("Add", tokens, linear(hidden, *fc2))

    def _attention(self, qkv: str) -> str:
        add = self._graph.add
        by_head = add("Reshape", qkv, np.array([0, 3 * self._heads, -1]))
        queries, keys, values = self._graph.split(add("Transpose", by_head, perm=[1, 0, 2]), 3)
        attention = add("Softmax", add("MatMul", queries, add("Transpose", keys, perm=[0, 2, 1])))
        by_token = add("Transpose", add("MatMul", attention, values), perm=[1, 0, 2])
        return add("Flatten", by_token)

    def _normalised(self, tokens: str, *gains_and_offsets: np.ndarray) -> str:
        epsilon = float(self._epsilon)
        return self._graph.add("LayerNormalization", tokens, *gains_and_offsets, epsilon=epsilon)

    def _layer(self, name: str) -> Linear:
        return Linear(self._array(f"{name}.weight"), self._array(f"{name}.bias"))

    def _array(self, name: str) -> np.ndarray:
        # A model that was saved with a classifier on top has its backbone under a prefix.
        found = self._weights.get(f"dinov2.{name}")
        return np.asarray(self._weights[name] if found is None else found, np.float32)


def _resized_rows(array: np.ndarray, count: int) -> np.ndarray:
    """Resize the first of three axes by cubic convolution, without antialiasing (Keys, 1981)."""
    places = (np.arange(count) + 0.5) * len(array) / count - 0.5
    neighbours = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(neighbours - places[:, None])
    near = (CUBIC + 2) * distance**3 - (CUBIC + 3) * distance**2 + 1
    far = CUBIC * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    weights = np.where(distance <= 1, near, far).astype(np.float32)
    return np.einsum("rn,rnxf->rxf", weights, array[neighbours.clip(0, len(array) - 1)])
