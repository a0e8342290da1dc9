"""Choosing the windows that a network runs on.

A plain convolutional network sees only so far. With that much halo its windows give what the whole
image would, and need no overlap. Any other network gets windows that overlap and are blended.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowtex import FlowtexError
from flowtex_nodes.networks.network import Network, Output, Shape

PICTURE_WINDOWS = [(1, side, side) for side in (1024, 896, 768, 640, 512, 384, 256)]
VOLUME_WINDOWS = [(side // 2, side, side) for side in (256, 192, 128, 96, 64)]
WINDOW_BYTES = 720e6
"""The first window in which the network takes no more memory than this is chosen."""
BLENDED_SIDE = 512
"""The most for a network that sees all of its window, since few were trained on more."""
TENSORS_HELD = 3.5
"""The memory of a run, as a multiple of the largest tensor within the network."""
USUAL_CHANNELS = 96
"""A network is taken to be this wide where its graph does not tell its shapes."""
Lengths = int | Sequence[int] | None


class WindowOptions(NamedTuple):
    """The options of `@node` for one network. Lengths are along z, y and x."""

    window: Shape
    least_window: Shape
    halo: Shape
    overlap: Shape
    align: Shape
    coarsen: Shape
    crops: bool
    scratch: float


def tiling(
    network: Network, outputs: Sequence[Output], window: Lengths, halo: Lengths, overlap: Lengths
) -> WindowOptions:
    """Choose whichever of the window, the halo and the overlap are not given."""
    factor, crop = outputs[0].factor, outputs[0].crop
    reach, pixel_bytes = _reach(network, outputs), _pixel_bytes(network)
    is_local = None not in reach
    described = [network.results[each.name].halo for each in outputs]
    stated = [
        max(each.get(a, 0) for each in described) * f for a, f in zip("zyx", factor, strict=True)
    ]
    margins = _by_axis(network, "halo", halo) or [
        a or b for a, b in zip(stated, reach, strict=True)
    ]
    sides = _by_axis(network, "window", window)
    for sizes, side in zip(network.sizes, sides, strict=False):
        if side and not sizes.step and side != sizes.least:
            shape = " x ".join(str(each.least) for each in network.sizes[not network.is_deep :])
            raise FlowtexError(f"the network takes only windows of {shape}")
    usual, overlaps = (
        _usual_window(network, pixel_bytes, is_local),
        _by_axis(network, "overlap", overlap),
    )
    rows = []
    for axis, sizes in enumerate(network.sizes):
        margin, unit, far = margins[axis], factor[axis], reach[axis]
        least = (4 if network.is_deep else 6) * ((margin or 0) + crop[axis])
        side = sizes.above(sides[axis] if sides else max(usual[axis], least))
        room = side - 2 * crop[axis]
        if margin is None or (halo is None and margin > room * 3 // 8):
            margin = room // 16 if margin is None else room // 4
        if halo is None and far is not None and margin < far <= margin + room // 64:
            margin = far  # That costs no more than the overlap which it saves.
        margin = math.ceil(margin / unit) * unit if room > unit else 0
        shared = 0 if far is not None and margin >= far else room // (8 if far is None else 32)
        shared = overlaps[axis] if overlaps else shared // unit * unit
        # Windows that start on multiples of a network's strides pool the same pixels together.
        strides = sizes.step if sizes.step > 1 else min(32, _power_of_two(room / 6))
        rows.append((side, margin + crop[axis], shared, 1 if far is None else strides))
    windows, halos, shares, aligns = zip(*rows, strict=True)
    channels = max(
        sum(network.bands), sum(len(each.channels) for each in outputs) / math.prod(factor)
    )
    # A network that sees all of its window would answer differently in a narrow one.
    smallest = tuple(sizes.least for sizes in network.sizes) if is_local else windows
    scratch = pixel_bytes / (4 * channels) + 2
    return WindowOptions(windows, smallest, halos, shares, aligns, factor, any(crop), scratch)


def _by_axis(network: Network, name: str, given: Lengths) -> list:
    if given is None:
        return []
    count = 2 + network.is_deep
    lengths = [given] * count if isinstance(given, int) else list(given)
    if len(lengths) != count:
        raise FlowtexError(
            f"`{name}` is one number, or one for each of {', '.join('zyx'[-count:])}"
        )
    return [0] * (3 - count) + lengths


def _power_of_two(most: float) -> int:
    return 2 ** max(int(most).bit_length() - 1, 0)


def _usual_window(network: Network, pixel_bytes: float, is_local: bool) -> Shape:
    """Return a window that suits the network's memory, and that holds its test tensor whole."""
    windows = VOLUME_WINDOWS if network.is_deep else PICTURE_WINDOWS
    windows = [each for each in windows if is_local or each[1] <= BLENDED_SIDE]
    window = next((w for w in windows if math.prod(w) * pixel_bytes <= WINDOW_BYTES), windows[-1])
    if (first := network.inputs[0]).test:
        try:
            tested = dict(zip(first.axes, network.package.tensor(first.test).shape, strict=False))
        except FlowtexError:  # The network runs without it, and `flowtex check` says what is wrong.
            return window
        return tuple(max(n, tested.get(axis, 0)) for axis, n in zip("zyx", window, strict=True))
    return window


def _reach(network: Network, outputs: Sequence[Output]) -> list[int | None]:
    """Measure how far, along each axis, a change in the input spreads beyond what is cropped.

    None stands for further than can be measured, as with instance normalisation or attention.
    """
    factor, crop = outputs[0].factor, outputs[0].crop
    wanted = (64, 128, 128) if network.is_deep else (1, 384, 384)
    shape = tuple(s.above(n + 2 * c) for s, n, c in zip(network.sizes, wanted, crop, strict=True))
    widths = [min(_power_of_two(length / 8), 32) for length in shape]
    starts = [
        (length - width) // 2 // width * width for length, width in zip(shape, widths, strict=True)
    ]
    part = [slice(start, start + width) for start, width in zip(starts, widths, strict=True)]
    before, after, names = network.noise(shape), network.noise(shape), [o.name for o in outputs]
    for number, other in enumerate(network.noise(shape, seed=1)):
        after[number][:, *part] = other[:, *part] * (1 if network.takes_integers(number) else 50)
    made = (np.nan_to_num(np.concat(network.run(each, names))) for each in (before, after))
    change = np.not_equal(*made).any(axis=0)
    reach: list[int | None] = []
    for axis, length in enumerate(change.shape):
        changed = np.flatnonzero(change.any(axis=tuple({0, 1, 2} - {axis})))
        if length == 1:
            reach.append(0)
        elif not len(changed) or changed[0] == 0 or changed[-1] == length - 1:
            reach.append(None)
        else:
            first, last = np.array([changed[0], changed[-1] + 1]) * factor[axis] + crop[axis]
            far = max(part[axis].start - first, last - part[axis].stop) - crop[axis]
            unit = 4 if axis and not network.is_deep else 2
            reach.append(math.ceil(max(far, 0) / unit) * unit)
    return reach


def _pixel_bytes(network: Network) -> float:
    """Estimate the memory of a run, for each pixel of its window, from the shapes in the graph."""
    from onnx import ModelProto, shape_inference

    model, lengths = ModelProto(), {"b": 1}
    model.CopyFrom(network.package.graph)
    lengths |= {axis: sizes.above(256) for axis, sizes in zip("zyx", network.sizes, strict=True)}
    del model.graph.value_info[:]
    for value, port, bands in zip(model.graph.input, network.inputs, network.bands, strict=False):
        for dim, axis in zip(value.type.tensor_type.shape.dim, port.axes, strict=False):
            dim.dim_value = dim.dim_value if dim.dim_value > 0 else lengths.get(axis, bands)
    inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    computed = {value.name for value in inferred.input}
    for operation in inferred.node:  # A weight that is reshaped does not grow with the window.
        computed.update(operation.output if computed.intersection(operation.input) else ())
    shapes = [
        each.type.tensor_type.shape.dim for each in inferred.value_info if each.name in computed
    ]
    all_known = all(shape and all(dim.dim_value for dim in shape) for shape in shapes)
    largest = max((math.prod(dim.dim_value for dim in shape) for shape in shapes), default=0)
    # ONNX Runtime pads channels to a multiple of 16.
    least = 16 if all_known else USUAL_CHANNELS
    return 4 * TENSORS_HELD * max(largest / math.prod(lengths[axis] for axis in "zyx"), least)
