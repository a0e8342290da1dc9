"""The graph that runs a network with its preprocessing and postprocessing."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from flowtex_nodes.networks.description import TensorDescription
from flowtex_nodes.networks.network import Network, Output
from flowtex_nodes.networks.self_test import measures_raw_tensors
from flowtex_nodes.networks.steps import Operation

SETTINGS = {"window": None, "halo": None, "overlap": None, "device": "cpu"}
DIMS = ("t", "z", "y", "x", "channel")
Nodes = dict[str, dict[str, Any]]


def graph_of(network: Network, path: Path) -> dict[str, Any]:
    """Return the graph as data, with the keys of a graph file."""
    is_plain_onnx, ports = network.package.is_plain_onnx, input_names(network)
    from_raw = measures_raw_tensors(network)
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
