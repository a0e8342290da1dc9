"""The graph that runs a network with its preprocessing and postprocessing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from flowtex_nodes.networks.description import TensorDescription
from flowtex_nodes.networks.network import Network, Output
from flowtex_nodes.networks.self_test import measures_raw_tensors
from flowtex_nodes.networks.steps import Operation

SETTINGS = {"window": None, "halo": None, "overlap": None, "device": "cpu"}
DIMS = ("t", "z", "y", "x", "channel")


def graph_of(network: Network, path: Path) -> dict[str, Any]:
    """Return the graph as data, with the keys of a graph file."""
    graph, ports = _GraphWriter(network), input_names(network)
    prepared = {port: graph.add_input(number, port) for number, port in enumerate(ports)}
    names = dict(zip(network.outputs, _names(network.outputs, [*ports, *DIMS]), strict=True))
    sources: dict[str, str] = {}
    for number, group in enumerate(_groups(network.outputs.values())):
        run = f"network{number + 1 if number else ''}"
        sources |= graph.add_run(run, path, prepared, group, names)
    outputs = {
        names[name]: graph.add_output(names[name], sources[name], each)
        for name, each in network.outputs.items()
    }
    first, source = next(zip(network.outputs.values(), outputs.values(), strict=True))
    if len(first.channels) > 1 and "labels" not in outputs:
        largest = graph.add_labels("largest", source, Operation(id="argmax"), first)
        outputs["labels"] = graph.keep_grid(largest, first)
    return {
        "flowtex": 1,
        "description": network.package.description.name or "An ONNX network",
        "params": graph.params | SETTINGS,
        "inputs": ports,
        "nodes": graph.nodes,
        "outputs": outputs,
    }


class _GraphWriter:
    """This collects nodes and parameters. A method returns the name of the last node it adds."""

    def __init__(self, network: Network) -> None:
        self.network, self._from_raw = network, measures_raw_tensors(network)
        self.params: dict[str, Any] = {}
        self.nodes: dict[str, dict[str, Any]] = {}

    def add_input(self, number: int, port: str) -> str:
        """Check an input's bands, and apply its preprocessing or the user's scaling."""
        network, bands = self.network, self.network.bands[number]
        if not network.package.is_plain_onnx:
            checked = self.add_step(f"{port}-bands", port, "none", bands=bands)
            return self._add_described_steps(port, checked, network.inputs[number])
        scaling = f"scaling_{port}" if number else "scaling"
        self.params[scaling] = "none" if network.takes_integers(number) else None
        return self.add_step(f"{port}-scaled", port, f"${scaling}", [port], bands=bands)

    def add_run(
        self,
        name: str,
        path: Path,
        inputs: Mapping[str, str],
        group: Sequence[Output],
        names: Mapping[str, str],
    ) -> dict[str, str]:
        """Run the network once for a group of outputs. Return the source of each of them."""
        settings = {key: f"${key}" for key in SETTINGS} | {"file": str(path)}
        self.nodes[name] = {
            "use": "network_labels" if group[0].holds_labels else "network",
            "in": inputs,
            "with": settings | {"outputs": [each.name for each in group]},
        }
        if len(group) == 1:
            return {group[0].name: name}
        sources, numbers = {each.name: f"{names[each.name]}-channels" for each in group}, count(1)
        for each in group:
            keep = [next(numbers) for _ in each.channels]
            self.nodes[sources[each.name]] = {"use": "bands", "in": name, "with": {"keep": keep}}
        return sources

    def add_output(self, name: str, source: str, output: Output) -> str:
        """Apply an output's postprocessing or the user's activation."""
        tensor = self.network.described_outputs[output.name]
        steps = [step.id for step, _ in tensor.steps if step.id not in ("clip", "ensure_dtype")]
        if steps or not output.holds_labels:
            source = self._add_described_steps(name, source, tensor)
        if steps[-1:] == ["binarize"] and len(output.channels) == 1:
            source = self.add_labels(f"{name}-mask", source, Operation(id="as_labels"), output)
        if self.network.package.is_plain_onnx and not output.holds_labels:
            self.params["activation"] = "none"
            source = self.add_step(f"{name}-activated", source, "$activation")
        return self.keep_grid(source, output)

    def add_labels(self, name: str, source: str, step: Operation, output: Output) -> str:
        """Turn an output into labels, whose classes have the described names of its channels.

        Names that are numbers are not used, as they would be taken for the classes' ids.
        """
        names = self.network.described_outputs[output.name].channels
        usable = names == output.channels and not any(map(str.isdecimal, names))
        return self.add_step(name, source, step, classes=dict.fromkeys(names if usable else (), ""))

    def keep_grid(self, source: str, output: Output) -> str:
        """Keep an output that is coarser than the image from being interpolated to its size."""
        is_direct = self.nodes[source]["use"].startswith("network")
        if output.factor[2] == 1 or self.network.is_3d or is_direct:
            return source
        return self.add_step(f"{source}-coarse", source, "none", grid=output.factor[2])

    def add_step(
        self, name: str, source: str, step: Any, measured: Sequence[str] = (), **more: Any
    ) -> str:
        """Add a `process_tensor`. Its statistics, and then its reference, are of `measured`."""
        if isinstance(step, Operation):
            step = {"id": step.id, **step.model_dump(mode="json", exclude_defaults=True)}
        wired, settings = {"image": source}, {"step": step, "volume": self.network.is_3d}
        for port, raster in zip(("statistics", "reference"), measured, strict=False):
            wired[port] = f"{name}-{port}"
            self.nodes[wired[port]] = {"use": "tensor_statistics", "in": raster, "with": settings}
        self.nodes[name] = {"use": "process_tensor", "in": wired, "with": settings | more}
        return name

    def _add_described_steps(self, name: str, source: str, tensor: TensorDescription) -> str:
        names = (each.name for each in self.network.inputs)
        raw, ports = source, dict(zip(names, input_names(self.network), strict=True))
        for number, (step, reference) in enumerate(tensor.steps, 1):
            own = raw if self._from_raw else source
            measured = step.measured(own, ports[reference] if reference else own)
            source = self.add_step(f"{name}-{number}-{step.id}", source, step, measured)
        return source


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
        key = each.name if each.holds_labels else (each.factor, each.crop)
        groups.setdefault(key, []).append(each)
    return list(groups.values())
