"""A network that is ready to run, and the axes and sizes that it takes and gives.

Whatever neither the ONNX file nor a description states is found by running it on small inputs.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowtex import FlowtexError, suggest
from flowtex_nodes.networks.description import Sizes, TensorDescription
from flowtex_nodes.networks.onnx_graph import most_numbers_held, without_joined_skips
from flowtex_nodes.networks.package import Package, errors_naming
from flowtex_nodes.networks.steps import check_fits

TRIAL_SIDES = (64, 128, 252, 256, 512)
"""252 suits the original U-Net, whose convolutions are not padded."""
TRIAL_BANDS = (1, 3, 4, 2, *range(5, 17))
LONGEST_STEP = 128
"""The sizes that a network takes are sought in steps of up to this many pixels."""
MOST_MAGNIFICATION = 16
ALLOCATOR_FACTOR = 1.75
"""ONNX Runtime takes about this many times the memory of the tensors that it holds at once."""
FEWEST_CHANNELS_HELD, USUAL_CHANNELS_HELD = 32, 192
"""The second is assumed of a network whose graph does not tell its shapes."""
Shape = tuple[int, ...]
"""These are lengths along z, y and x. A network for pictures has a depth of 1."""


class RunError(FlowtexError):
    """ONNX Runtime could not run the network on these inputs."""


class Output(NamedTuple):
    """An output that lies over the image."""

    name: str
    channels: tuple[str, ...]
    factor: Shape
    """One of its pixels spans this many pixels of the input."""
    crop: Shape
    """It lacks this many pixels of the input on each side."""
    holds_labels: bool


class Network:
    """This runs a network on arrays, which go in and come out as `(channel, z, y, x)`.

    No result can be finer than the image. So for a super-resolution network the image is read with
    each pixel repeated `magnification` times, and all lengths here count those finer pixels.
    """

    def __init__(self, package: Package) -> None:
        self._sessions: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.package, self.magnification = package, 1
        package.check_weights()
        description, session = package.description, self._session("cpu")
        self._onnx_inputs, self._onnx_outputs = session.get_inputs(), session.get_outputs()
        inputs = description.inputs or [TensorDescription(each.name) for each in self._onnx_inputs]
        outputs = description.outputs or [
            TensorDescription(each.name) for each in self._onnx_outputs
        ]
        if len(inputs) < len(self._onnx_inputs) or len(outputs) > len(self._onnx_outputs):
            raise FlowtexError(
                f"it describes {len(inputs)} inputs and {len(outputs)} outputs, but the ONNX file "
                f"has {len(self._onnx_inputs)} and {len(self._onnx_outputs)}"
            )
        self.inputs = list(map(self._complete_input, inputs, self._onnx_inputs))
        self.is_3d = "z" in self.inputs[0].axes
        self.described_outputs = {each.name: each for each in outputs}
        """These are all its outputs, whereas `outputs` has those that lie over the image."""
        self.bands, self._trial_size, first = self._first_run()
        for each, data in zip(outputs, first, strict=False):
            axes = each.axes or self._output_axes(data.shape)
            if len(axes) != data.ndim:
                raise FlowtexError(f"'{each.name}' has {data.ndim} axes, not {len(axes)}")
            self.described_outputs[each.name] = replace(
                each, axes=axes.replace("z", "cz"[self.is_3d])
            )
        self._trial_outputs = {
            name: as_image(data, each.axes)
            for (name, each), data in zip(self.described_outputs.items(), first, strict=False)
        }
        made = next(iter(self._trial_outputs.values())).shape[2:]
        down, across = np.ceil(np.divide(made, self._trial_size[1:])).astype(int).tolist()
        self.magnification = across if 1 < down == across <= MOST_MAGNIFICATION else 1
        self._trial_size = self._magnified(self._trial_size)
        self.outputs: dict[str, Output] = {}
        self.left_out: dict[str, str] = {}
        """This says why each of the other outputs does not lie over the image."""
        for name, each in self.described_outputs.items():
            try:
                self.outputs[name] = self._locate_output(each)
            except FlowtexError as error:
                self.left_out[name] = f"its output '{name}' {error}"

    def run(self, images: Sequence[np.ndarray], names: Sequence[str], device: str = "cpu") -> list:
        """Return the named outputs for one window of each input."""
        made = self._run(
            images, [list(self.described_outputs).index(name) for name in names], device
        )
        return [
            as_image(data, self.described_outputs[n].axes)
            for n, data in zip(names, made, strict=True)
        ]

    def chosen(self, names: Sequence[str]) -> list[Output]:
        """Return the named outputs, or the first. They must lie on one grid."""
        for name in set(names) - self.outputs.keys():
            unknown = f"it has no output '{name}'. {suggest(name, self.outputs)}"
            raise FlowtexError(self.left_out.get(name, unknown))
        found = [self.outputs[name] for name in names or list(self.outputs)[:1]]
        if len({(each.factor, each.crop) for each in found}) > 1:
            raise FlowtexError("its outputs differ in size, so each needs a node of its own")
        return found

    def takes_integers(self, number: int) -> bool:
        return _dtype(self._onnx_inputs[number].type).kind != "f"

    def noise(self, shape: Shape, seed: int = 0) -> list[np.ndarray]:
        return self._noise(self.bands, shape, seed)

    @cached_property
    def sizes(self) -> list[Sizes]:
        """The sizes that it takes along z, y and x."""
        return list(map(self._sizes_along, range(3)))

    def pixel_bytes(self) -> float:
        """Estimate the memory of a run, for each pixel of its window."""
        shape = [sizes.round_up(256) for sizes in self.sizes]
        lengths = {axis: n // self._unit(axis) for axis, n in zip("zyx", shape, strict=True)}
        images = (np.broadcast_to(0.0, (bands, *lengths.values())) for bands in self.bands)
        tensors = map(_as_tensor, images, self.inputs)
        graph = without_joined_skips(self.package.graph)
        held, all_known = most_numbers_held(graph, [each.shape for each in tensors])
        least = FEWEST_CHANNELS_HELD if all_known else USUAL_CHANNELS_HELD
        return 4 * ALLOCATOR_FACTOR * max(held / math.prod(shape), least)

    def test_shape(self) -> Shape | None:
        """Return the shape of the first test input. The network runs even if it cannot be read."""
        first = self.inputs[0]
        with suppress(FlowtexError):
            lengths = self.package.tensor(first.test_file).shape if first.test_file else ()
            if len(lengths) == len(first.axes):
                by_axis = dict(zip(first.axes, lengths, strict=True))
                return self._magnified([by_axis.get(axis, 1) for axis in "zyx"])
        return None

    def _magnified(self, shape: Sequence[int]) -> Shape:
        return shape[0], shape[1] * self.magnification, shape[2] * self.magnification

    def _session(self, device: str) -> Any:
        with self._lock:
            if device not in self._sessions:
                graph = self.package.graph
                graph = without_joined_skips(graph) if device == "cpu" else graph
                self._sessions[device] = self.package.open_session(graph, device)
            return self._sessions[device]

    def _run(self, images: Sequence[np.ndarray], outputs: Sequence[int], device: str) -> list:
        feed = {}
        for image, each, port in zip(images, self.inputs, self._onnx_inputs, strict=True):
            image = image[..., :: self.magnification, :: self.magnification]
            check_fits(image, dtype := _dtype(port.type))
            feed[port.name] = np.ascontiguousarray(_as_tensor(image, each), dtype)
        session = self._session(device)
        try:
            return session.run([self._onnx_outputs[n].name for n in outputs], feed)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            shapes = " and ".join(str(each.shape) for each in feed.values())
            raise RunError(f"the network fails on an input of shape {shapes}: {error}") from None

    def _complete_input(self, stated: TensorDescription, port: Any) -> TensorDescription:
        """Add what the ONNX file says of an input. A size that is fixed there prevails."""
        fixed = {
            n: Sizes(size) for n, size in enumerate(port.shape) if type(size) is int and size > 0
        }
        axes = stated.axes or self._input_axes(port)
        if not {"y", "x"} <= set(axes) or len(port.shape) not in (0, len(axes)):
            raise FlowtexError(
                f"its input '{stated.name}' has the shape {port.shape}, which is not "
                + (f"that of an image with the axes {axes}" if stated.axes else "that of an image")
            )
        sizes = {**stated.sizes, **fixed}
        if sizes.get(axes.find("z")) == Sizes(1):
            axes = axes.replace("z", "c")
        return replace(stated, axes=axes, sizes=sizes)

    def _input_axes(self, port: Any) -> str:
        """Tell from an input's shape whether its channels come first or last."""
        if len(port.shape) not in (3, 4, 5):
            return "yx" if len(port.shape) == 2 else ""
        batch, spatial = "b" * (len(port.shape) > 3), "zyx" if len(port.shape) == 5 else "yx"
        sizes = [size if type(size) is int and size > 0 else math.inf for size in port.shape]
        first, *middle, last = sizes[len(batch) :]
        readers = [each for each in self.package.graph.graph.node if port.name in each.input]
        if first == last:
            is_last = any(each.op_type == "Transpose" for each in readers)
        elif (first == middle[-1]) != (last == middle[-1]) and len(spatial) == 2:
            is_last = first == middle[-1]  # Most fixed inputs are square.
        else:
            is_last = last < first
        return f"{batch}{spatial}c" if is_last else f"{batch}c{spatial}"

    def _output_axes(self, shape: Shape) -> str:
        """Return the axes with which an output's shape is most like the trial input's."""
        spatial, lengths = "zyx"[not self.is_3d :], dict(zip("zyx", self._trial_size, strict=True))
        batch = "b" * ("b" in self.inputs[0].axes)

        def mismatch(axes: str) -> float:
            pairs = [(n, lengths[a]) for a, n in zip(axes, shape, strict=True) if a in lengths]
            return sum(abs(math.log(max(made, 1) / given)) for made, given in pairs)

        if len(shape) == len(batch) + 1:
            return batch + "c"
        forms = [f"{batch}c{spatial}", f"{batch}{spatial}c", batch + spatial, spatial]
        fitting = [axes for axes in (self.inputs[0].axes, *forms) if len(axes) == len(shape)]
        return min(fitting, key=mismatch, default="c" * len(shape))

    def _stated(self, axis: str) -> Sizes | None:
        """Return the sizes that are stated for an axis. If one input has a fixed size, all do."""
        if axis == "z" and not self.is_3d:
            return Sizes(1)
        stated = [each.sizes.get(each.axes.find(axis)) for each in self.inputs]
        sizes = min(filter(None, stated), key=lambda sizes: bool(sizes.step), default=None)
        return sizes and Sizes(*(n * self._unit(axis) for n in sizes))

    def _unit(self, axis: str) -> int:
        """Return the length of one pixel of the network's input along an axis."""
        return 1 if axis == "z" else self.magnification

    def _size_to_try(self, side: int) -> Shape:
        wanted = zip(map(self._stated, "zyx"), (side // 4, side, side), strict=True)
        return tuple(sizes.round_up(length) if sizes else length for sizes, length in wanted)

    def _noise(self, bands: Sequence[int], shape: Shape, seed: int) -> list[np.ndarray]:
        random = np.random.default_rng(seed).random
        noise = (random((count, *shape), np.float32) for count in bands)
        return [each * 127 if self.takes_integers(n) else each for n, each in enumerate(noise)]

    def _first_run(self) -> tuple[list[int], Shape, list[np.ndarray]]:
        """Find a small input that the network takes. Return its bands, shape and results."""
        stated, errors = list(map(_bands, self.inputs)), []
        for guess in TRIAL_BANDS if None in stated else [0]:
            bands = [count or guess for count in stated]
            shapes = [*map(self._size_to_try, TRIAL_SIDES), self.test_shape()]
            for shape in dict.fromkeys(filter(None, shapes)):
                try:
                    made = self._run(
                        self._noise(bands, shape, 0), range(len(self.described_outputs)), "cpu"
                    )
                except RunError as error:
                    errors.append(error)
                    continue
                if not all(isinstance(each, np.ndarray) for each in made):
                    raise FlowtexError("it returns lists or mappings, not only tensors")
                return bands, shape, made
        raise FlowtexError(f"{errors[0]}\nA bioimageio.yaml can state the axes and sizes it takes.")

    def _growth(self, axis: int, more: int) -> dict[str, int]:
        """Return how much each output grows along an axis if the trial input has `more` there."""
        shape = tuple(n + more * (each == axis) for each, n in enumerate(self._trial_size))
        made = zip(
            self._trial_outputs.items(),
            self.run(self.noise(shape), list(self._trial_outputs)),
            strict=True,
        )
        return {name: now.shape[axis + 1] - was.shape[axis + 1] for (name, was), now in made}

    @cached_property
    def _factors(self) -> list[dict[str, float]]:
        """How many input pixels a pixel of each output spans, along each axis of variable size."""
        factors = []
        for axis, letter in enumerate("zyx"):
            sizes, unit = self._stated(letter), self._unit(letter)
            more = math.lcm(sizes.step, 32 * unit) if sizes else LONGEST_STEP * unit
            try:
                grown = self._growth(axis, more) if more else {}
            except RunError:  # Exporters often call a size dynamic that is not.
                grown = {}
            factors.append({name: more / n if n > 0 else math.inf for name, n in grown.items()})
        return factors

    def _sizes_along(self, axis: int) -> Sizes:
        """Find the sizes that the network takes along an axis, by trying it.

        The stated step, or one pixel, is doubled until the network takes it and every output grows
        in proportion. An ONNX export often takes fewer sizes than its description says.
        """
        factors, tried, unit = self._factors[axis], self._trial_size[axis], self._unit("zyx"[axis])
        stated = self._stated("zyx"[axis]) or Sizes(8 * unit, unit)

        def takes(size: int) -> bool:
            try:
                grown = self._growth(axis, size - tried)
            except RunError:
                return False
            return all(grown[name] == (size - tried) / factor for name, factor in factors.items())

        steps = (stated.step * 2**n for n in range(LONGEST_STEP.bit_length()) if factors)
        if not (step := next((each for each in steps if takes(tried + each)), 0)):
            return Sizes(tried)
        wanted = (size for size in (stated.least, max(stated.least, 32)) if size < tried)
        small = (tried - (tried - size) // step * step for size in wanted)
        return Sizes(next(filter(takes, small), tried), step)

    def _locate_output(self, result: TensorDescription) -> Output:
        """Find how an output lies over the input, or say why it does not."""
        channels, *made = (first := self._trial_outputs[result.name]).shape
        is_scaled = self._is_scaled(result)
        factors, crops = [], []
        for axis, given, length, measured in zip(
            "zyx", self._trial_size, made, self._factors, strict=True
        ):
            guess = given / length if is_scaled else 1
            factor = measured.get(result.name) or result.factors.get(axis, 0) * self._unit(axis)
            factor = factor or guess
            factors.append(1 if given == length == 1 else round(factor, 3))
            crops.append((given - length * factors[-1]) / 2)
        height, width = (length // self.magnification for length in self._trial_size[1:])
        sizes = f"{' x '.join(map(str, made[1:]))} for an input of {height} x {width}"
        whole = all(math.isfinite(n) and 0 <= n == int(n) for n in factors + crops)
        if not whole or factors[1] != factors[2] or crops[1] != crops[2]:
            raise FlowtexError(f"is no image that lies over the input: it is {sizes}")
        names = result.channels
        if len(set(names)) != channels:
            names = tuple(f"{result.name} {n + 1}" for n in range(channels))
        spans, margins = (tuple(map(int, each)) for each in (factors, crops))
        holds_labels = first.dtype.kind != "f" and channels == 1
        return Output(result.name, names, spans, margins, holds_labels)

    def _is_scaled(self, result: TensorDescription) -> bool:
        """Tell whether an output of a fixed size shows all of the input, and not its middle."""
        given, made = self._trial_size[2], self._trial_outputs[result.name].shape[3]
        if not made:
            raise FlowtexError("is empty")
        if made == 1 or made > given or given % made or made == given:
            return made == 1 or made > given
        if "x" in result.factors or result.name in self._factors[2]:
            return False
        # A shift of the input moves a cropped output as far, and a scaled one less.
        factor, shift = given // made, 2 ** ((made // 2).bit_length() - 1)
        if shift % factor:
            return True
        shifted = [np.roll(each, shift, axis=-1) for each in self.noise(self._trial_size)]
        before, (after,) = (
            self._trial_outputs[result.name].astype(float),
            self.run(shifted, [result.name]),
        )
        scaled, cropped = (
            np.mean(abs(after[..., n:] - before[..., :-n])) for n in (shift // factor, shift)
        )
        return bool(scaled <= cropped)


def load_network(path: Path, member: str) -> Network:
    with errors_naming(path / member):
        return Network(Package(path, member))


def as_image(tensor: np.ndarray, axes: str, sample: int = 0) -> np.ndarray:
    """Return one sample of a tensor's batch as `(channel, z, y, x)`."""
    lengths = [tensor.shape[axes.index(axis)] if axis in axes else 1 for axis in "zyx"]
    ordered = tensor.transpose(_order(axes))
    ordered = ordered[sample] if "b" in axes else ordered
    return ordered.reshape(ordered.size // max(math.prod(lengths), 1), *lengths)


def _as_tensor(image: np.ndarray, port: TensorDescription) -> np.ndarray:
    """Arrange `(channel, z, y, x)` as an input. A batch of a fixed size is filled with copies."""
    axes, lengths = port.axes, dict(zip("czyx", image.shape, strict=True)) | {"b": 1}
    order, several = _order(axes), axes.count("c") > 1
    shape = [port.sizes[n].least if several and axes[n] == "c" else lengths[axes[n]] for n in order]
    tensor = image.reshape(shape).transpose(np.argsort(order))
    batch = port.sizes.get(axes.find("b"), Sizes(1)).least
    return tensor.repeat(batch, axes.find("b")) if batch > 1 else tensor


def _order(axes: str) -> list[int]:
    return sorted(range(len(axes)), key=lambda position: "bczyx".index(axes[position]))


def _bands(port: TensorDescription) -> int | None:
    sizes = [port.sizes.get(n) for n, axis in enumerate(port.axes) if axis == "c"]
    return None if None in sizes else math.prod(each.least for each in sizes if each)


def _dtype(onnx_type: str) -> np.dtype:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    if name not in ("float", "float16", "double", "bool") and "int" not in name:
        raise FlowtexError(f"it takes a {onnx_type}, which flowtex cannot give it")
    return np.dtype("float32" if name == "float" else name)
