"""Reading a bioimage.io description, in format 0.3, 0.4 or 0.5, as far as a run needs it.

The description is only read. Nothing that it links to is fetched, and no code of it is run.
Formats 0.3 and 0.4 describe tensors in the same way, and are called old here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from flowtex import FlowtexError
from flowtex_nodes.networks.steps import BIOIMAGEIO_STEPS, Operation

Data = Mapping[str, Any]
Operations = tuple[tuple[Operation, str | None], ...]
"""Each step comes with the name of its `reference_tensor`, if it has one."""


class Sizes(NamedTuple):
    """The sizes that a network takes along one axis: `least`, and any number of steps more."""

    least: int
    step: int = 0

    def round_up(self, size: int) -> int:
        """Return the smallest size that is at least `size`. A fixed size is returned as it is."""
        return self.least + (self.step and max(-((self.least - size) // self.step), 0) * self.step)


class Tolerance(NamedTuple):
    """This says how far an output may be from its test tensor."""

    relative_tolerance: float = 1e-3
    absolute_tolerance: float = 1e-3
    mismatched_elements_per_million: float = 100


@dataclass(frozen=True)
class TensorDescription:
    """An input or an output of a network. What is not stated is found by trying the network."""

    name: str
    axes: str = ""
    """Each axis has a letter: b for the batch, z, y or x for space, and c for any other."""
    sizes: Mapping[int, Sizes] = field(default_factory=dict)
    """The keys are the positions of the axes."""
    factors: Mapping[str, float] = field(default_factory=dict)
    """This says how many input pixels one pixel of an output spans, by the letter of the axis."""
    halo: Mapping[str, int] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    pixel_size: tuple[float, str] | None = None
    """This is the width of its pixels and their unit, if the description gives a unit."""
    steps: Operations = ()
    """These are its preprocessing or postprocessing."""
    test_file: str | None = None
    tolerance: Tolerance = Tolerance()  # noqa: RUF009


class Description(NamedTuple):
    name: str
    weights: str
    sha256: str | None = None
    inputs: tuple[TensorDescription, ...] = ()
    outputs: tuple[TensorDescription, ...] = ()


def read_description(data: Data) -> Description:
    """Read a description that has been parsed from YAML."""
    version = str(data.get("format_version"))
    if data.get("type", "model") != "model":
        raise FlowtexError(f"it describes a {data['type']}, not a model")
    if not version.startswith(("0.3.", "0.4.", "0.5.")):
        raise FlowtexError(f"it is in format {version}, and flowtex reads 0.3, 0.4 and 0.5")
    try:
        return _read_description(data, old=not version.startswith("0.5"))
    except KeyError as error:
        raise FlowtexError(f"the description lacks {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise FlowtexError(f"it does not follow format {version} of bioimage.io: {error}") from None


def _read_description(data: Data, *, old: bool) -> Description:
    if not (weights := data["weights"].get("onnx")):
        raise FlowtexError(
            f"it has no ONNX weights, only {', '.join(data['weights']) or 'none'}. Loading those "
            "can run code, and flowtex treats files as data. Convert the model with "
            "`bioimageio add-weights`, or wrap it in a node of your own."
        )
    read_tensor = _old_tensor if old else _tensor
    inputs, outputs = (
        tuple(read_tensor(data, kind, number) for number in range(len(data[kind])))
        for kind in ("inputs", "outputs")
    )
    for reference in (name for each in inputs + outputs for _, name in each.steps):
        if reference and reference not in [each.name for each in inputs]:
            raise FlowtexError(f"a step refers to '{reference}', which is not one of its inputs")
    source, name = _source(weights["source"]), str(data.get("name", ""))
    return Description(name, str(source), weights.get("sha256"), inputs, outputs)


def _source(entry: Any) -> str | None:
    return str(entry["source"]) if isinstance(entry, Mapping) else entry and str(entry)


def _letters(kinds: list[str]) -> str:
    """Return the letters of the axes. A network that runs through time takes it for depth."""
    time = "c" if "z" in kinds else "z"
    return "".join(time if each == "t" else each if each in "bzyx" else "c" for each in kinds)


def _full_id(axis: str) -> str:
    """Return an axis's id in full, since all the formats let its first letter stand for it."""
    return {"b": "batch", "c": "channel", "t": "time", "i": "index"}.get(axis, axis)


def _axis_id(axis: Data) -> str:
    return _full_id(axis.get("id", "x" if axis["type"] == "space" else axis["type"]))


def _old_tensor(data: Data, kind: str, number: int) -> TensorDescription:
    """Read one of the `inputs` or `outputs` of a description in an old format."""
    tensor, tests = data[kind][number], dict(enumerate(data.get(f"test_{kind}") or ()))
    axes, shape = _letters(list(tensor["axes"])), tensor.get("shape") or ()
    sizes, factors = {}, {}
    if not isinstance(shape, Mapping):
        sizes = {n: Sizes(int(size)) for n, size in enumerate(shape)}
    elif "min" in shape:
        pairs = zip(shape["min"], shape["step"], strict=True)
        sizes = {n: Sizes(int(least), int(step)) for n, (least, step) in enumerate(pairs)}
    else:
        factors = {a: 1 / scale for a, scale in zip(axes, shape["scale"], strict=True) if scale}
    halo = dict(zip(axes, map(int, tensor.get("halo") or ()), strict=False))
    found = TensorDescription(
        str(tensor["name"]), axes, sizes, factors, halo, test_file=_source(tests.get(number))
    )
    ids, dtype = list(map(_full_id, tensor["axes"])), tensor.get("data_type", "float32")
    return _with_processing(found, data, tensor, kind, ids, dtype)


def _tensor(data: Data, kind: str, number: int) -> TensorDescription:
    """Read one of the `inputs` or `outputs` of a description in format 0.5."""
    entries = (tensor := data[kind][number])["axes"]
    spatial = [_axis_id(axis) for axis in entries if axis["type"] == "space"]
    named = spatial if set(spatial) <= set("zyx") else "zyx"[-len(spatial) :]
    letters = dict(zip(spatial, named, strict=True))
    axes = _letters([letters.get(_axis_id(axis), axis["type"][0]) for axis in entries])
    input_axes = {
        (each.get("id", "input"), _axis_id(axis)): axis
        for each in data["inputs"]
        for axis in each["axes"]
    }
    sizes, factors, halo = {}, {}, {}
    channels: tuple[str, ...] = ()
    for position, (letter, axis) in enumerate(zip(axes, entries, strict=True)):
        size, halo[letter] = axis.get("size"), int(axis.get("halo", 0))
        if isinstance(size, Mapping) and "tensor_id" in size:
            other = input_axes.get((size["tensor_id"], _full_id(size["axis_id"])), axis)
            factors[letter] = axis.get("scale", 1) / other.get("scale", 1)
            size = other["size"] if kind == "inputs" and not size.get("offset") else None
        if isinstance(names := axis.get("channel_names"), list):
            size, channels = len(names), tuple(map(str, names))
        if isinstance(size, int):
            sizes[position] = Sizes(size)
        elif isinstance(size, Mapping) and "step" in size:
            sizes[position] = Sizes(int(size["min"]), int(size["step"]))
    x = dict(zip(axes, entries, strict=True)).get("x", {})
    pixel_size = (float(x.get("scale", 1)), str(x["unit"])) if x.get("unit") else None
    name, test_file = str(tensor.get("id", kind[:-1])), _source(tensor.get("test_tensor"))
    found = TensorDescription(
        name, axes, sizes, factors, halo, channels, pixel_size, test_file=test_file
    )
    values = tensor.get("data") or {}
    values = values[0] if isinstance(values, list) else values
    dtype = values.get("type", "uint8" if "values" in values else "float32")
    return _with_processing(found, data, tensor, kind, list(map(_axis_id, entries)), dtype)


def _with_processing(
    found: TensorDescription, data: Data, tensor: Data, kind: str, ids: list[str], dtype: str
) -> TensorDescription:
    """Add a tensor's steps and its tolerance. `ids` are those of its axes."""
    is_output, letters = kind == "outputs", dict(zip(ids, found.axes, strict=True))
    listed = [
        (entry.get("id") or entry["name"], dict(entry.get("kwargs") or {}))
        for entry in tensor.get("postprocessing" if is_output else "preprocessing") or ()
    ]
    if is_output and not (listed and listed[-1][0] in ("ensure_dtype", "binarize")):
        listed.append(("ensure_dtype", {"dtype": dtype}))
    steps: list[tuple[Operation, str | None]] = []
    for name, arguments in listed:
        reference = arguments.pop("reference_tensor", None)
        step = _step(name, arguments, letters)
        if name == "ensure_dtype" and np.dtype(step.dtype).kind == "f":
            continue
        if name == "ensure_dtype" and is_output and step.dtype != "bool":
            limits = np.iinfo(step.dtype)
            clip = Operation(id="clip", min=limits.min, max=float(np.float32(limits.max)))
            steps.append((clip, None))
        steps.append((step, None if is_output and reference == found.name else reference))
    if len(steps) > 1 and steps[0][0].id == "ensure_dtype" and steps[1][0].takes_statistics:
        del steps[0]  # The next step suits any range of values, which the cast would only limit.
    is_discrete = np.dtype(dtype).kind != "f"
    return replace(found, steps=tuple(steps), tolerance=_tolerance(data, found.name, is_discrete))


def _step(name: str, arguments: dict[str, Any], letters: Mapping[str, str]) -> Operation:
    """Read one step. `letters` gives the letter of each of the tensor's axes by its id."""
    if name not in BIOIMAGEIO_STEPS:
        raise FlowtexError(
            f"its step '{name}' is none of those that flowtex runs. Take the step out of the "
            "description to get the network's own output, or wrap the model in a node."
        )
    given = {key: value for key, value in arguments.items() if value is not None}
    is_fixed = given.pop("mode", "fixed") == "fixed" and "mean" in given
    name = "fixed_zero_mean_unit_variance" if is_fixed else name
    # The old formats name the axes that share their numbers, and 0.5 may name the one that varies.
    shared, along = list(map(_full_id, given.pop("axes", ()))), _full_id(given.pop("axis", ""))
    varying = {letter for axis, letter in letters.items() if shared and axis not in shared} - {"b"}
    varying = {letters[along]} if along else varying
    if name == "clip":  # An infinite bound is no bound.
        given = {key: value for key, value in given.items() if np.isfinite(value)}
    by = [axis for axis in ("channel", "z") if axis[0] in varying and not along]
    try:
        step = Operation.model_validate({**given, "id": name, "by": by})
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{fault['loc'][0]} of {name}: {fault['msg']}") from None
    is_by_channel = name == "softmax" or any(np.size(value) > 1 for value in given.values())
    if (step.takes_statistics and varying & {"y", "x"}) or (
        is_by_channel and varying and "c" not in varying
    ):
        raise FlowtexError(
            f"its step {name} differs along {' and '.join(sorted(varying))}. flowtex can apply it "
            "to a whole image only if it is the same all over, or differs between channels."
        )
    return step


def _tolerance(data: Data, output: str, is_discrete: bool) -> Tolerance:
    """Return the first tolerance that is stated for an output, or else the old `test_kwargs`."""
    config = (data.get("config") or {}).get("bioimageio") or {}
    group = "any_discrete_output" if is_discrete else "any_continuous_output"
    stated = [
        {"mismatched_elements_per_million": 1000} | entry if is_discrete else entry
        for entry in config.get("reproducibility_tolerance") or ()
        if {output, group} & set(np.ravel(entry.get("output_ids") or output))
        and "onnx" in (entry.get("weights_formats") or ["onnx"])
    ]
    entry = stated[0] if stated else (config.get("test_kwargs") or {}).get("onnx") or {}
    if "decimal" in entry:
        return Tolerance(0, 1.5 * 10.0 ** -entry["decimal"])
    return Tolerance(**{key: float(entry[key]) for key in Tolerance._fields if key in entry})
