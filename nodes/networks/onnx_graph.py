"""What the shapes within an ONNX graph tell: the memory of a run, and how to spare it a copy."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, ValueInfoProto

CHANNEL_BLOCK = 16
"""ONNX Runtime's fast convolutions work on blocks of this many channels, and pad to them."""
MOST_SHAPE_NUMBERS = 64
"""A constant with more numbers than this is taken to have no bearing on any shape."""


def _shapes(model: "ModelProto", given: Sequence[Sequence[int]] = ()) -> dict[str, list[int]]:
    """Return each tensor's shape by its name, for inputs of any `given` shapes. 0 means unknown."""
    from onnx import TensorProto, helper, shape_inference

    # Inference copies the model several times, so it gets the large weights without their values.
    weights = [
        each
        if math.prod(each.dims) <= MOST_SHAPE_NUMBERS
        else TensorProto(name=each.name, dims=each.dims, data_type=each.data_type)
        for each in model.graph.initializer
    ]
    graph = helper.make_graph(model.graph.node, "shapes", _inputs(model), [], weights)
    for value, shape in zip(graph.input, given, strict=False):
        for dim, length in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            dim.dim_value = length
    bare = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    graph = shape_inference.infer_shapes(bare, data_prop=True).graph
    values = (*graph.input, *graph.value_info)
    found = {each.name: [n.dim_value for n in each.type.tensor_type.shape.dim] for each in values}
    return found | {each.name: list(each.dims) for each in weights}


def _inputs(model: "ModelProto") -> list["ValueInfoProto"]:
    weights = {each.name for each in model.graph.initializer}  # Old files list them as inputs too.
    return [each for each in model.graph.input if each.name not in weights]


def most_numbers_held(model: "ModelProto", shapes: Sequence[Sequence[int]]) -> tuple[int, bool]:
    """Return the most numbers that a run on inputs of these shapes holds at once, weights apart.

    Also tell whether the size of every tensor could be counted.
    """
    known, operations = _shapes(model, shapes), model.graph.node
    last_read = {name: number for number, each in enumerate(operations) for name in each.input}
    held, most, all_known = {each.name for each in _inputs(model)}, 0, True
    for number, operation in enumerate(operations):
        # What is computed from weights alone is computed once, when the model is loaded.
        held.update(operation.output if held.intersection(operation.input) else ())
        sizes = [math.prod(known.get(name) or [0]) for name in held]
        most, all_known = max(most, sum(sizes)), all_known and all(sizes)
        held = {name for name in held if last_read.get(name, 0) > number}
    return most, all_known


def without_joined_skips(model: "ModelProto") -> "ModelProto":
    """Return a model that convolves the two halves of each skip connection apart, and adds them.

    That is the same sum as a U-Net's concatenation and convolution. Without the concatenated copy,
    a narrow U-Net runs a little faster and in a third less memory.
    """
    from onnx import TensorProto
    from onnx.helper import make_node, make_tensor

    def attribute(operation: "NodeProto", name: str) -> int:
        return next((each.i for each in operation.attribute if each.name == name), 1)

    operations = model.graph.node
    joins = {e.output[0]: e for e in operations if e.op_type == "Concat" and len(e.input) == 2}
    # ONNX Runtime folds a batch normalisation into the convolution before it, but not into a sum.
    normalised = {each.input[0] for each in operations if each.op_type == "BatchNormalization"}
    shapes, replaced = _shapes(model) if joins else {}, {}
    for conv in (each for each in operations if each.op_type == "Conv" and each.input[0] in joins):
        join, (result,), (_, kernel, *bias) = joins[conv.input[0]], conv.output, conv.input
        first, second, total = ([*shapes.get(n, ()), 0, 0][1] for n in (*join.input, kernel))
        cut = first or total - second
        is_plain = attribute(join, "axis") == attribute(conv, "group") == 1
        suits = 0 < cut < total and cut % CHANNEL_BLOCK == total % CHANNEL_BLOCK == 0
        if not (is_plain and suits) or result in normalised:
            continue
        halves, added = (f"{result}/first", f"{result}/second"), []
        for half, source, span in zip(halves, join.input, ((0, cut), (cut, total)), strict=True):
            channels = make_tensor("", TensorProto.INT64, [span[1] - span[0]], range(*span))
            added += [
                make_node("Constant", [], [f"{half}/channels"], value=channels),
                make_node("Gather", [kernel, f"{half}/channels"], [f"{half}/kernel"], axis=1),
                make_node("Conv", [source, f"{half}/kernel", *bias * (not span[0])], [half]),
            ]
            added[-1].attribute.extend(conv.attribute)
        replaced[result] = [*added, make_node("Add", halves, [result])]
    # A branch or a loop may read a concatenation without listing it as an input.
    if not replaced or any(each.op_type in ("If", "Loop", "Scan") for each in operations):
        return model
    kept = [new for each in operations for new in replaced.get(each.output[0], [each])]
    read = {name for each in kept for name in each.input} | {e.name for e in model.graph.output}
    changed = type(model)()
    changed.CopyFrom(model)
    del changed.graph.node[:]
    changed.graph.node.extend(e for e in kept if e.output[0] not in joins.keys() - read)
    return changed
