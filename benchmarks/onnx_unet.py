"""U-Nets with random weights as ONNX models, for the benchmark of networks and for the tests."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


class Builder:
    """Collects the operations and the weights of one ONNX graph."""

    def __init__(self, dims: int = 2, seed: int = 0) -> None:
        self.dims, self.random = dims, np.random.default_rng(seed)
        self.operations, self.weights = [], []

    def add(self, kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        """Add an operation, and return the name of its result. Arrays become weights."""
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.weights.append(numpy_helper.from_array(each, f"w{len(self.weights)}"))
            names.append(each if isinstance(each, str) else self.weights[-1].name)
        result = f"t{len(self.operations)}"
        self.operations.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def convolved(self, source: str, inputs: int, units: int, side: int = 3, pad: int = 1) -> str:
        shape = (units, inputs, *[side] * self.dims)
        kernel = self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        bias = self.random.normal(0, 0.1, units).astype(np.float32)
        return self.add("Conv", source, kernel, bias, pads=[pad] * 2 * self.dims)

    def pooled(self, source: str, factor: int = 2) -> str:
        lengths = [factor] * self.dims
        return self.add("MaxPool", source, kernel_shape=lengths, strides=lengths)

    def enlarged(self, source: str) -> str:
        as_pytorch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.add("Resize", source, "", np.float32([1, 1, *[2] * self.dims]), **as_pytorch)

    def unet(
        self, source: str, bands: int, widths: Sequence[int], classes: int, norm: bool = False
    ) -> str:
        def block(source: str, inputs: int, units: int) -> str:
            for count in (inputs, units):
                source = self.convolved(source, count, units)
                if norm:
                    scale = np.ones(units, np.float32)
                    source = self.add("InstanceNormalization", source, scale, 0 * scale)
                source = self.add("Relu", source)
            return source

        skips = [block(source, bands, widths[0])]
        for level in range(1, len(widths)):
            skips.append(block(self.pooled(skips[-1]), widths[level - 1], widths[level]))
        source = skips.pop()
        for level in reversed(range(len(skips))):
            joined = self.add("Concat", self.enlarged(source), skips[level], axis=1)
            source = block(joined, widths[level + 1] + widths[level], widths[level])
        return self.convolved(source, widths[0], classes, side=1, pad=0)

    def model(
        self, inputs: dict[str, list], outputs: dict[str, str], takes: int = TensorProto.FLOAT
    ) -> ModelProto:
        """Return the model whose inputs have these shapes, and whose outputs are these results."""
        renaming = [helper.make_node("Identity", [each], [name]) for name, each in outputs.items()]
        graph = helper.make_graph(
            self.operations + renaming,
            "network",
            [helper.make_tensor_value_info(name, takes, shape) for name, shape in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def unet(
    shape: list, widths: Sequence[int] = (4, 8), classes: int = 2, norm: bool = False
) -> ModelProto:
    """Return a U-Net for an input of this shape, whose channels come first."""
    builder = Builder(len(shape) - 2)
    result = builder.unet("input", shape[1], widths, classes, norm)
    return builder.model({"input": shape}, {"output": result})
