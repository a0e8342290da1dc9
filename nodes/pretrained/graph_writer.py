"""Writing an ONNX graph one operator at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

EXTENSIONS = "com.microsoft"
"""The domain of the operators that ONNX Runtime adds to the standard ones."""
OPSETS, IR_VERSION = {"": 20, EXTENSIONS: 1}, 9


class GraphWriter:
    """This collects operators. An input is an array of constants, or the name of a tensor."""

    def __init__(self) -> None:
        self._operators: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add an operator that has one output, and return that output's name."""
        return self._add(operator, inputs, 1, attributes)[0]

    def split(self, tensor: str, parts: int) -> list[str]:
        """Cut a tensor into equal parts along its first axis."""
        return self._add("Split", [tensor], parts, {"num_outputs": parts})

    def linear(self, rows: str, matrix: np.ndarray, biases: np.ndarray) -> str:
        """Add a linear layer in float32, whose weights are `(output, input)`."""
        return self.add("Gemm", rows, matrix, biases, transB=1)

    def quantised_linear(self, rows: str, matrix: np.ndarray, biases: np.ndarray) -> str:
        """Add a linear layer that multiplies bytes, which on a CPU is two or three times as fast.

        ONNX Runtime scales all of `rows` together, so a result depends on the other rows.
        """
        weights, scales = quantised(matrix)
        inputs = rows, weights.T, scales, "", biases
        return self.add("DynamicQuantizeMatMul", *inputs, domain=EXTENSIONS)

    def model(self, widths: Mapping[str, int], outputs: Sequence[str]) -> bytes:
        """Return the ONNX file. Its inputs have any number of rows, and these names and widths."""
        from onnx import TensorProto, helper

        def described(name: str, width: int | None = None) -> Any:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])

        inputs = [described(name, width) for name, width in widths.items()]
        results = [described(name) for name in outputs]
        graph = helper.make_graph(self._operators, "network", inputs, results, self._constants)
        opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
        model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
        return model.SerializeToString()

    def _add(
        self, operator: str, inputs: Sequence[str | np.ndarray], count: int, attributes: Any
    ) -> list[str]:
        from onnx import helper

        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [f"{operator} {len(self._operators)}.{number}" for number in range(count)]
        self._operators.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def _constant(self, array: np.ndarray) -> str:
        from onnx import numpy_helper

        name = f"constant {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


def quantised(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `(output, input)` weights as int8, and the scale of each output.

    A processor without VNNI adds the products of neighbouring inputs in 16 bits, and clips the sum.
    So each pair of weights is kept to a sum of 128, which inputs of up to 255 cannot overflow. This
    loses less than the usual remedy, which is weights of 7 bits.
    """
    pairs = matrix[:, :-1:2] + matrix[:, 1::2]
    largest = np.maximum(np.abs(matrix).max(axis=1), np.abs(pairs).max(axis=1))
    scales = np.maximum(largest / 127, np.finfo(np.float32).tiny)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales
