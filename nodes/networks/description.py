"""Reading a bioimage.io description, in format 0.4 or 0.5, as far as a run needs it.

The description is only read. Nothing that it links to is fetched, and no code of it is run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from flowtex import FlowtexError
from flowtex_nodes.networks.steps import Operation

STEPS = (
    "binarize",
    "clip",
    "ensure_dtype",
    "fixed_zero_mean_unit_variance",
    "scale_linear",
    "scale_mean_variance",
    "scale_range",
    "sigmoid",
    "softmax",
    "zero_mean_unit_variance",
)
Data = Mapping[str, Any]


class Sizes(NamedTuple):
    """The sizes that a network takes along one axis: `least`, and any number of steps more."""

    least: int
    step: int = 0

    def round_up(self, size: int) -> int:
        """Return the smallest size that is at least `size`. A fixed size is returned as it is."""
        return self.least + (self.step and max(-((self.least - size) // self.step), 0) * self.step)


class Tolerance(NamedTuple):
    relative_tolerance: float = 1e-3
    absolute_tolerance: float = 1e-3
    mismatched_elements_per_million: float = 100


@dataclass(frozen=True)
class TensorDescription:
    """An input or an output of a network. What is not stated is found by trying the network."""

    name: str
    axes: str = ""
    """A letter for each: b for the batch, z, y and x, and c for channels and any other."""
    sizes: Mapping[int, Sizes] = field(default_factory=dict)
    """The keys are the positions of the axes."""
    factors: Mapping[str, float] = field(default_factory=dict)
    """How many input pixels one pixel of an output spans, by the letter of the axis."""
    halo: Mapping[str, int] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    pixel_size: str | None = None
    """The width of its pixels, such as `0.5 micrometer`, if the description gives a unit."""
    steps: tuple[tuple[Operation, str | None], ...] = ()
    """Its preprocessing or postprocessing. Each step comes with its `reference_tensor`, if any."""
    test: str | None = None
    """The file of its test tensor."""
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
    if version.split(".")[:2] not in (["0", "4"], ["0", "5"]):
        raise FlowtexError(
            f"it is in format {version}, and flowtex reads 0.4 and 0.5. `bioimageio update-format` "
            "converts older descriptions."
        )
    try:
        return _read_description(data, old=version.startswith("0.4"))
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
    inputs: list[TensorDescription] = []
    outputs: list[TensorDescription] = []
    for kind, found in (("inputs", inputs), ("outputs", outputs)):
        tests = data.get(f"test_{kind}") or ()
        for number, tensor in enumerate(data[kind]):
            fields = _old_axes(tensor) if old else _axes(tensor, data["inputs"])
            name, ids = (
                str(tensor["name"] if old else tensor.get("id", kind[:-1])),
                fields.pop("ids"),
            )
            test = tests[number] if number < len(tests) else tensor.get("test_tensor")
            steps = _steps(tensor, dict(zip(ids, fields["axes"], strict=True)), kind, old=old)
            tolerance = _tolerance(data, name)
            found.append(
                TensorDescription(
                    name, **fields, steps=steps, test=_source(test), tolerance=tolerance
                )
            )
    for reference in (name for each in inputs + outputs for _, name in each.steps):
        if reference and reference not in [each.name for each in inputs]:
            raise FlowtexError(f"a step refers to '{reference}', which is not one of its inputs")
    source, name = _source(weights["source"]), str(data.get("name", ""))
    return Description(name, str(source), weights.get("sha256"), tuple(inputs), tuple(outputs))


def _source(entry: Any) -> str | None:
    return str(entry["source"]) if isinstance(entry, Mapping) else entry and str(entry)


def _letters(kinds: list[str]) -> str:
    """Return the letters of the axes. A network that runs through time takes it for depth."""
    time = "c" if "z" in kinds else "z"
    return "".join(time if each == "t" else each if each in "bzyx" else "c" for each in kinds)


def _old_axes(tensor: Data) -> dict[str, Any]:
    axes, shape = _letters(list(tensor["axes"])), tensor.get("shape") or ()
    halo = dict(zip(axes, map(int, tensor.get("halo") or ()), strict=False))
    fields: dict[str, Any] = {"ids": map(_long, tensor["axes"]), "axes": axes, "halo": halo}
    if not isinstance(shape, Mapping):
        fields["sizes"] = {n: Sizes(int(size)) for n, size in enumerate(shape)}
    elif "min" in shape:
        pairs = zip(shape["min"], shape["step"], strict=True)
        fields["sizes"] = {n: Sizes(int(least), int(step)) for n, (least, step) in enumerate(pairs)}
    else:
        scales = zip(axes, shape["scale"], strict=True)
        fields["factors"] = {axis: 1 / scale for axis, scale in scales if scale}
    return fields


def _id(axis: Data) -> str:
    return _long(axis.get("id", "x" if axis["type"] == "space" else axis["type"]))


def _long(axis: str) -> str:
    """Return an axis's id in full, since both formats let its first letter stand for it."""
    return {"b": "batch", "c": "channel", "t": "time", "i": "index"}.get(axis, axis)


def _axes(tensor: Data, inputs: list[Data]) -> dict[str, Any]:
    entries = tensor["axes"]
    spatial = [_id(axis) for axis in entries if axis["type"] == "space"]
    named = spatial if set(spatial) <= set("zyx") else "zyx"[-len(spatial) :]
    kinds = dict(zip(spatial, named, strict=True))
    axes = _letters([kinds.get(_id(axis), axis["type"][0]) for axis in entries])
    known = {(each.get("id", "input"), _id(a)): a for each in inputs for a in each["axes"]}
    sizes, factors, halo = {}, {}, {}
    channels: tuple[str, ...] = ()
    for position, (letter, axis) in enumerate(zip(axes, entries, strict=True)):
        size, halo[letter] = axis.get("size"), int(axis.get("halo", 0))
        if isinstance(size, Mapping) and "tensor_id" in size:
            other = known.get((size["tensor_id"], _long(size["axis_id"])), axis)
            factors[letter] = axis.get("scale", 1) / other.get("scale", 1)
            size = other["size"] if tensor in inputs and not size.get("offset") else None
        if isinstance(names := axis.get("channel_names"), list):
            size, channels = len(names), tuple(map(str, names))
        if isinstance(size, int):
            sizes[position] = Sizes(size)
        elif isinstance(size, Mapping) and "step" in size:
            sizes[position] = Sizes(int(size["min"]), int(size["step"]))
    fields: dict[str, Any] = {"axes": axes, "sizes": sizes, "factors": factors}
    fields |= {"halo": halo, "channels": channels}
    across = dict(zip(axes, entries, strict=True)).get("x", {})
    if unit := across.get("unit"):
        fields["pixel_size"] = f"{float(across.get('scale', 1)):g} {unit}"
    return {"ids": list(map(_id, entries)), **fields}


def _steps(
    tensor: Data, letters: Mapping[str, str], kind: str, *, old: bool
) -> tuple[tuple[Operation, str | None], ...]:
    """Return a tensor's steps. `letters` gives the letter of each axis by its id."""
    entries = list(tensor.get("preprocessing" if kind == "inputs" else "postprocessing") or ())
    last = entries[-1].get("id") if entries else None
    if kind == "outputs" and not old and last not in ("ensure_dtype", "binarize"):
        data = tensor.get("data") or {}
        data = data[0] if isinstance(data, list) else data
        dtype = data.get("type", "uint8" if "values" in data else "float32")
        entries.append({"id": "ensure_dtype", "kwargs": {"dtype": dtype}})
    steps: list[tuple[Operation, str | None]] = []
    for entry in entries:
        name, arguments = entry["name" if old else "id"], dict(entry.get("kwargs") or {})
        if name not in STEPS:
            raise FlowtexError(
                f"its step '{name}' is none of those that flowtex runs. Take the step out of the "
                "description to get the network's own output, or wrap the model in a node."
            )
        reference = arguments.pop("reference_tensor", None)
        step = _step(name, arguments, letters)
        if step.id == "ensure_dtype" and np.dtype(step.dtype).kind == "f":
            continue
        if step.id == "ensure_dtype" and kind == "outputs" and step.dtype != "bool":
            limits = np.iinfo(step.dtype)
            steps.append(
                (Operation(id="clip", min=limits.min, max=float(np.float32(limits.max))), None)
            )
        own = reference == tensor.get("name" if old else "id") and name != "scale_mean_variance"
        steps.append((step, None if own and kind == "outputs" else reference))
    if len(steps) > 1 and steps[0][0].id == "ensure_dtype" and steps[1][0].takes_statistics:
        del steps[0]  # The next step makes any range do, and the cast would only ruin other types.
    return tuple(steps)


def _step(name: str, arguments: dict[str, Any], letters: Mapping[str, str]) -> Operation:
    if arguments.pop("mode", "fixed") == "fixed" and name == "zero_mean_unit_variance":
        name = "fixed_zero_mean_unit_variance" if "mean" in arguments else name
    jointly = list(map(_long, arguments.pop("axes", None) or ()))
    along = _long(arguments.pop("axis", ""))
    apart = {letter for axis, letter in letters.items() if jointly and axis not in jointly} - {"b"}
    given = {key: value for key, value in arguments.items() if value is not None}
    if name == "clip":  # An infinite bound is no bound.
        given = {key: value for key, value in given.items() if np.isfinite(value)}
    by = [axis for axis in ("channel", "z") if axis[0] in apart]
    try:
        step = Operation.model_validate({**given, "id": name, "by": by})
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{fault['loc'][0]} of {name}: {fault['msg']}") from None
    listed = any(np.size(value) > 1 for value in given.values())
    if along or listed:
        apart = {letters[along]} if along else apart
    if (step.takes_statistics and apart & {"y", "x"}) or (
        (listed or (along and name == "softmax")) and "c" not in (apart or "c")
    ):
        raise FlowtexError(
            f"its step {name} differs along {' and '.join(sorted(apart))}. flowtex can apply it to "
            "a whole image only if it is the same all over, or differs between channels."
        )
    return step


def _tolerance(data: Data, output: str) -> Tolerance:
    config = (data.get("config") or {}).get("bioimageio") or {}
    for entry in config.get("reproducibility_tolerance") or ():
        outputs, formats = entry.get("output_ids"), entry.get("weights_formats")
        if output in (outputs or [output]) and "onnx" in (formats or ["onnx"]):
            return Tolerance(
                **{key: float(entry[key]) for key in Tolerance._fields if key in entry}
            )
    decimal = ((config.get("test_kwargs") or {}).get("onnx") or {}).get("decimal")
    return Tolerance() if decimal is None else Tolerance(0, 1.5 * 10.0**-decimal)
