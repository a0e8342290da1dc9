"""The options that change a graph: optional inputs, `--min-area` and `--leave-out`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph import document, edits
from flowtex.graph.flatten import flatten
from flowtex.graph.graph import Graph, Ref


def adapted(graph: Graph, names: Sequence[str], options: Options) -> Graph:
    """Adapt a graph for the outputs `names`, or else for the first that its inputs allow."""
    graph = _with_given_inputs(graph, names, options)
    refs = graph.select(names or list(graph.outputs)[:1])
    graph = replace(graph, outputs={**graph.outputs, **refs})
    # Each goes straight after the labels, so the last one here is the first to run.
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
            prefix = f"{source.name}.{source.port}."
            graph = edits.insert_after(graph, source, _one(node, params, option), prefix)
    return graph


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
    for name, use in graph.uses.items():
        if use.node.name == "necks":
            uses[name] = replace(use, params={**use.params, "min_area": area})
        elif use.node.name == "connected_regions":
            neighbours["neighbours"] = use.params["neighbours"]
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


def _one(node: str, params: dict[str, Any], where: str) -> Graph:
    """Return a graph of one standard node."""
    nodes = {node: {"use": node, "in": "map", "with": params}}
    data = {"flowtex": document.FORMAT, "inputs": ["map"], "nodes": nodes, "outputs": {"out": node}}
    return flatten(document.check_document(data, where), {})
