"""Adapting a graph to a command: to its inputs, its clean-up and the tables that it writes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph import document, edits
from flowtex.graph.flatten import flatten
from flowtex.graph.graph import Graph, Ref, Use

_MEASURED = "measured "
"""Put before the name of an output of numbered objects, this names the table of those objects."""


def adapted(graph: Graph, names: Sequence[str], options: Options) -> Graph:
    """Adapt a graph for the outputs `names`, or else for the first that its inputs allow."""
    graph = _with_given_inputs(graph, names, options)
    refs = graph.select(names or list(graph.outputs)[:1])
    graph = replace(graph, outputs={**graph.outputs, **refs})
    # Each step is inserted right after the labels, so the last one here runs first.
    steps: dict[str, tuple[str, dict[str, Any]]] = {}
    if options.leave_out:
        steps["--leave-out"] = "select_classes", {"leave_out": list(options.leave_out)}
    if options.min_area:
        graph, neighbours = _with_min_area(graph, options.min_area)
        steps["--min-area"] = "merge_small", {"min_area": options.min_area, **neighbours}
    sources = dict.fromkeys(filter(None, (edits.classes_behind(graph, r) for r in refs.values())))
    if (
        options.leave_out
        and sources
        and _learners(graph, refs.values()) - _learners(graph, sources)
    ):
        raise FlowtexError(
            f"--leave-out would act before {graph.name} has given the objects their classes. "
            "Write the classified objects, and give the option to `measure`."
        )
    for option, (node, params) in steps.items():
        if not sources:
            raise FlowtexError(
                f"{option} cleans up labels, and '{next(iter(refs))}' of {graph.name} neither is "
                "nor measures any. Leave the option out, or choose another --output."
            )
        for source in sources:
            maker = graph.uses.get(source.name)
            # Filling the gaps between objects that are already cut apart would join them again.
            if node == "merge_small" and maker and _cuts_to_size(maker):
                continue
            prefix = f"{source.name}.{source.port}."
            graph = edits.insert_after(graph, source, _one(node, ["map"], params, option), prefix)
    return graph


def table_name(graph: Graph, name: str) -> str:
    """Name the table that has a row for each object of an output, if its pixels number objects.

    Any other output keeps its name. If the graph has no such table, `with_tables` adds it.
    """
    (ref,) = graph.select([name]).values()
    use = graph.uses.get(ref.name)
    if not (use and (dims := use.node.outputs[ref.port].dims) and dims.objects):
        return name
    painted_from = (
        each for each, table in graph.outputs.items() if table == use.inputs.get("table")
    )
    return next(painted_from, _MEASURED + name)


def with_tables(graph: Graph, names: Iterable[str]) -> Graph:
    """Put the graph `measure` after the outputs for which `table_name` gave one of `names`."""
    image = next((Ref(name) for name in graph.inputs if name not in graph.label_inputs), None)
    for name in (each for each in names if each.startswith(_MEASURED) and each not in graph.inner):
        (objects,) = graph.select([name.removeprefix(_MEASURED)]).values()
        inputs = {"map": objects} | ({"image": image} if image else {})
        measure = _one("measure", list(inputs), {"numbered": True}, name)
        # Objects that were found plane by plane have the same numbers on each plane.
        added = edits.as_subgraph(measure.by_plane(not graph.sees_depth([objects])), name, inputs)
        inner = {**graph.inner, name: added.outputs["out"]}
        graph = replace(graph, uses={**graph.uses, **added.uses}, inner=inner)
    return graph


def _cuts_to_size(use: Use) -> bool:
    """Tell whether a node makes both labels and their cuts, and can drop small objects itself."""
    return "cuts" in use.node.outputs and "min_area" in use.params


def _learners(graph: Graph, refs: Iterable[Ref]) -> set[str]:
    return {use.name for use in graph.needed_for(refs) if use.reads_labels}


def idle_settings(graph: Graph, names: Sequence[str], settings: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of the graph's parameters that only other outputs follow."""

    def follows(output: str, setting: str) -> bool:
        uses = graph.needed_for(graph.select([output]).values())
        return any(f'"${setting}"' in json.dumps(dict(use.written)) for use in uses)

    for setting in settings:
        others = [output for output in graph.outputs if follows(output, setting)]
        if others and not any(follows(name, setting) for name in names):
            yield (
                f"--set {setting} has no effect on the output '{names[0]}'. Did you mean to give "
                f"--output {' or '.join(others[:2])}?"
            )


def _with_min_area(graph: Graph, area: float | str) -> tuple[Graph, dict[str, Any]]:
    """Keep cuts from leaving smaller parts, and return which pixels the graph's regions join."""
    uses, neighbours = dict(graph.uses), {}
    for use in (each for each in graph.uses.values() if each.node.name == "connected_regions"):
        neighbours["neighbours"] = use.params["neighbours"]
        cutter = uses.get(use.inputs["cuts"].name) if "cuts" in use.inputs else None
        if cutter and "min_area" in cutter.params:
            uses[cutter.name] = replace(cutter, params={**cutter.params, "min_area": area})
    return replace(graph, uses=uses), neighbours


def _with_given_inputs(graph: Graph, names: Sequence[str], options: Options) -> Graph:
    absent = [name for name in graph.optional if name not in options.inputs]
    if options.inputs.keys() - set(graph.inputs):  # Opening says so, and lists them all.
        return graph
    wanted = graph.select(names)
    for name in absent:
        left = edits.without_inputs(graph, [name])
        if not left.outputs or wanted.keys() - {*left.outputs, *left.inner}:
            raise FlowtexError(
                f"{graph.name} needs the input '{name}' for that. Give it with --input {name}=PATH."
            )
    return edits.without_inputs(graph, absent)


def _one(used: str, ports: list[str], params: dict[str, Any], where: str) -> Graph:
    """Return a graph of one standard node or shipped graph, with an input for each of `ports`."""
    nodes = {
        used: {
            "use": used,
            "in": {port: port for port in ports} if ports[1:] else ports[0],
            "with": params,
        }
    }
    data = {"flowtex": document.FORMAT, "inputs": ports, "nodes": nodes, "outputs": {"out": used}}
    return flatten(document.check_document(data, where, document.shipped_folder() / where), {})
