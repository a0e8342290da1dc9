"""The graph that runs a network with its preprocessing and postprocessing, and its self-test."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flowtex import FlowtexError
from flowtex_nodes.networks.description import TensorDescription
from flowtex_nodes.networks.network import Network, Output, as_image
from flowtex_nodes.networks.statistics import tensor_statistics
from flowtex_nodes.networks.steps import Operation, process_tensor

SETTINGS = {"window": None, "halo": None, "overlap": None, "device": "cpu"}
DIMS = ("t", "z", "y", "x", "channel")
Nodes = dict[str, dict[str, Any]]


def graph_of(network: Network, path: Path) -> dict[str, Any]:
    """Return the graph as data, with the keys of a graph file."""
    is_plain_onnx, ports = network.package.is_plain_onnx, input_names(network)
    from_raw = _measures_raw_tensors(network)
    params: dict[str, Any] = {}
    nodes: Nodes = {}

    def process(name: str, source: str, step: Any, **more: Any) -> str:
        """Add a step. `statistics` and `reference` name the rasters that are measured for it."""
        if isinstance(step, Operation):
            step = {"id": step.id, **step.model_dump(mode="json", exclude_defaults=True)}
        wired, settings = {"image": source}, {"step": step, "volume": network.is_3d}
        for port in ("statistics", "reference"):
            if measured := more.pop(port, None):
                wired[port] = f"{name}-{port}"
                nodes[wired[port]] = {"use": "tensor_statistics", "in": measured, "with": settings}
        nodes[name] = {"use": "process_tensor", "in": wired, "with": settings | more}
        return name

    def processed(tensor: TensorDescription, name: str, source: str) -> str:
        raw, sources = source, dict(zip((each.name for each in network.inputs), ports, strict=True))
        for number, (step, reference) in enumerate(tensor.steps, 1):
            own = (raw if from_raw else source) if step.takes_statistics else None
            other = sources[reference] if reference else own
            both = step.id == "scale_mean_variance"
            measured = {"statistics": own if both else other, "reference": other if both else None}
            source = process(f"{name}-{number}-{step.id}", source, step, **measured)
        return source

    def on_own_grid(output: Output, source: str) -> str:
        """Keep an output that is coarser than the image from being interpolated to its size."""
        if output.factor[2] == 1 or network.is_3d or nodes[source]["use"].startswith("network"):
            return source
        return process(f"{source}-coarse", source, "none", grid=output.factor[2])

    prepared = {}
    for number, (port, tensor) in enumerate(zip(ports, network.inputs, strict=True)):
        if is_plain_onnx:
            scaling = f"scaling_{port}" if number else "scaling"
            params[scaling] = "none" if network.takes_integers(number) else None
            more = {"bands": network.bands[number], "statistics": port}
            prepared[port] = process(f"{port}-scaled", port, f"${scaling}", **more)
        else:
            checked = process(f"{port}-bands", port, "none", bands=network.bands[number])
            prepared[port] = processed(tensor, port, checked)

    outputs, names = (
        {},
        dict(zip(network.outputs, _names(network.outputs, [*ports, *DIMS]), strict=True)),
    )
    for number, group in enumerate(_groups(network.outputs.values())):
        use, before = f"network{number + 1 if number else ''}", 0
        settings = {name: f"${name}" for name in SETTINGS} | {"file": str(path)}
        nodes[use] = {
            "use": "network_labels" if group[0].holds_labels else "network",
            "in": prepared,
            "with": settings | {"outputs": [each.name for each in group]},
        }
        for each in group:
            name, source, result = names[each.name], use, network.described_outputs[each.name]
            if len(group) > 1:
                keep = [before + n + 1 for n in range(len(each.channels))]
                source, before = f"{name}-channels", keep[-1]
                nodes[source] = {"use": "bands", "in": use, "with": {"keep": keep}}
            last = [step.id for step, _ in result.steps if step.id not in ("clip", "ensure_dtype")]
            if last or not each.holds_labels:
                source = processed(result, name, source)
            if last[-1:] == ["binarize"] and len(each.channels) == 1:
                source = process(f"{name}-mask", source, Operation(id="as_labels"))
            if is_plain_onnx and not each.holds_labels:
                params["activation"] = "none"
                source = process(f"{name}-activated", source, "$activation")
            outputs[each.name] = on_own_grid(each, source)
    outputs = {name: outputs[own] for own, name in names.items()}
    first, source = next(zip(network.outputs.values(), outputs.values(), strict=True))
    if len(first.channels) > 1 and "labels" not in outputs:
        outputs["labels"] = on_own_grid(first, process("largest", source, Operation(id="argmax")))
    return {
        "flowtex": 1,
        "description": network.package.description.name or "An ONNX network",
        "params": params | SETTINGS,
        "inputs": ports,
        "nodes": nodes,
        "outputs": outputs,
    }


def input_names(network: Network) -> list[str]:
    """Return the names by which a graph knows the network's inputs. The first is `image`."""
    taken = ["image", "labels", "network", "largest", "file", "outputs", "place", *SETTINGS]
    return ["image", *_names((each.name for each in network.inputs[1:]), taken)]


def _names(tensors: Iterable[str], taken: Sequence[str]) -> list[str]:
    """Return names for tensors that a graph can use, and that differ from those `taken`."""
    names: list[str] = []
    for tensor in tensors:
        name = re.sub(r"\W+", "_", tensor).strip("_") or "tensor"
        while name in (*taken, *names):
            name += "_"
        names.append(name)
    return names


def _groups(outputs: Iterable[Output]) -> list[list[Output]]:
    """Group the outputs that one node can make together, so that the network runs once for them."""
    groups: dict[object, list[Output]] = {}
    for each in outputs:
        groups.setdefault(each.name if each.holds_labels else (each.factor, each.crop), []).append(
            each
        )
    return list(groups.values())


def _measures_raw_tensors(network: Network) -> bool:
    """Tell whether a step's statistics are those of the tensor before any earlier step changed it.

    The format leaves that open. bioimageio.core measures the raw tensor, and authors' own code
    mostly what the step is given. So where it matters, the test tensors decide.
    """
    tensors = [*network.inputs, *network.described_outputs.values()]
    if not any(step.takes_statistics for each in tensors for step, _ in each.steps[1:]):
        return False
    for from_raw in (False, True):
        try:
            run_test_tensors(network, from_raw=from_raw)
        except FlowtexError:
            continue
        return from_raw
    return False


def self_test(network: Network) -> list[str]:
    return run_test_tensors(network, from_raw=_measures_raw_tensors(network))


def run_test_tensors(network: Network, *, from_raw: bool) -> list[str]:
    """Run the test inputs, and say how near the test outputs are. Raise if they are too far."""
    tested = [each for each in network.described_outputs.values() if each.test]
    if not (tested and all(each.test for each in network.inputs)):
        return [] if network.package.is_plain_onnx else ["It has no test tensors."]
    tensors = {each.name: _test_tensor(network, each) for each in [*network.inputs, *tested]}
    made: dict[str, list[np.ndarray]] = {each.name: [] for each in tested}
    for sample in range(len(tensors[network.inputs[0].name])):
        raw = {each.name: tensors[each.name][sample] for each in network.inputs}
        inputs = [_applied(each, raw[each.name], raw, from_raw) for each in network.inputs]
        for each, data in zip(tested, network.run(inputs, list(made)), strict=True):
            made[each.name].append(_applied(each, data, raw, from_raw))
    lines = []
    for each in tested:
        found, expected = np.array(made[each.name], float), tensors[each.name].astype(float)
        if found.shape != expected.shape:
            raise FlowtexError(f"its output '{each.name}' does not have the shape of {each.test}")
        relative, absolute, per_million = each.tolerance
        wrong = np.mean(~np.isclose(found, expected, relative, absolute, equal_nan=True))
        most = np.nanmax(abs(found - expected))
        if wrong * 1e6 > per_million:
            raise FlowtexError(
                f"it does not reproduce its test output {each.test}: {wrong:.2%} of the values "
                f"differ, by up to {most:.2g}"
            )
        lines.append(f"Its output '{each.name}' reproduces {each.test}, to within {most:.2g}.")
    return lines


def _test_tensor(network: Network, tensor: TensorDescription) -> np.ndarray:
    """Return a test tensor as `(sample, channel, z, y, x)`."""
    data, axes = network.package.tensor(str(tensor.test)), tensor.axes
    if data.ndim != len(axes):
        raise FlowtexError(f"{tensor.test} has {data.ndim} axes, and '{tensor.name}' {len(axes)}")
    samples = range(data.shape[axes.index("b")] if "b" in axes else 1)
    return np.stack([as_image(data, axes, sample) for sample in samples])


def _applied(
    tensor: TensorDescription, data: np.ndarray, inputs: dict[str, np.ndarray], from_raw: bool
) -> np.ndarray:
    """Apply a tensor's steps to a whole array, by the nodes that a graph applies them with."""

    def wrapped(array: np.ndarray) -> xr.DataArray:
        return xr.DataArray(array.astype(np.float32), dims=("channel", "z", "y", "x"))

    raw = image = wrapped(data)
    for step, reference in tensor.steps:
        measured = []
        if step.takes_statistics:
            own = raw if from_raw else image
            other = wrapped(inputs[reference]) if reference else own
            sources = [own, other] if step.id == "scale_mean_variance" else [other]
            measured = [tensor_statistics(each, step=step) for each in sources]
        image = process_tensor(image, *measured, step=step)
    return image.data
