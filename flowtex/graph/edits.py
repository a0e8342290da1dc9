"""Edit a flat graph, to remove its optional inputs or to insert another graph."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from flowtex.contract.context import DROPPED, KEPT
from flowtex.graph.graph import Graph, Ref, Use


def uses_without(uses: Mapping[str, Use], absent: Collection[str]) -> dict[str, Use]:
    """Return the nodes that can still run without the `absent` inputs and nodes.

    An optional port is disconnected from an absent source. A node that needs one is dropped too.
    """
    gone, left = set(absent), {}
    for name, use in uses.items():
        inputs = {port: ref for port, ref in use.inputs.items() if ref.name not in gone}
        required = (port.name for port in use.node.ports.values() if not port.optional)
        if inputs and all(port in inputs for port in required):
            left[name] = use if inputs == use.inputs else replace(use, inputs=inputs)
        else:
            gone.add(name)
    return left


def without_inputs(graph: Graph, absent: Collection[str]) -> Graph:
    """Return the graph that is left when these optional inputs are not given."""
    inputs = tuple(name for name in graph.inputs if name not in absent)
    uses = uses_without(graph.uses, absent)

    def left(refs: Mapping[str, Ref]) -> dict[str, Ref]:
        return {name: ref for name, ref in refs.items() if ref.name in uses or ref.name in inputs}

    return replace(
        graph,
        inputs=inputs,
        optional=(),
        uses=uses,
        outputs=left(graph.outputs),
        inner=left(graph.inner),
    )


def with_measured(graph: Graph, name: str, value: object) -> Graph:
    """Set the graph's parameter `name` to a measured value, unless the user has given it one."""
    if graph.params.get(name, value):
        return graph

    def given(use: Use) -> Use:
        own = (key for key, written in use.written.items() if written == f"${name}")
        return replace(use, params={**use.params, **dict.fromkeys(own, value)})

    uses = {key: given(use) for key, use in graph.uses.items()}
    return replace(graph, params={**graph.params, name: value}, uses=uses)


def as_subgraph(inner: Graph, prefix: str, inputs: Mapping[str, Ref]) -> Graph:
    """Return `inner` as a part of another graph, with its nodes renamed and wired to `inputs`."""
    moved = {Ref(name): ref for name, ref in inputs.items()}
    uses = {}
    for name, use in inner.uses.items():
        wired = {port: moved.get(ref, ref) for port, ref in use.inputs.items()}
        if use.node.kind == "augment":  # Outside training, such a node passes its input through.
            moved[Ref(name)] = wired["image"]
            continue
        uses[prefix + name] = replace(use, name=prefix + name, inputs=wired)
        moved |= {Ref(name, port): Ref(prefix + name, port) for port in use.node.outputs}
    return replace(
        inner,
        uses=uses,
        outputs={name: moved[ref] for name, ref in inner.outputs.items()},
        inner={prefix + n: moved[ref] for n, ref in inner.inner.items() if n not in inner.inputs},
    )


def classes_behind(graph: Graph, ref: Ref) -> Ref | None:
    """Return the raster of classes behind `ref`, if there is one.

    That is `ref` itself, or the raster whose classes `ref` selects, numbers as objects or measures.
    """
    if not (use := graph.uses.get(ref.name)):
        return ref if ref.name in graph.label_inputs else None
    port, first = use.node.outputs[ref.port], next(iter(use.live_inputs.values()))
    first = use.inputs.get(next(iter(use.node.ports), ""), first)
    selects = use.node.marked(KEPT) or use.node.marked(DROPPED)
    if not port.dims or port.dims.objects or selects:
        return classes_behind(graph, first)
    if port.dims.labels is None:  # The result holds labels only if the input does.
        return classes_behind(graph, first) and ref
    return ref if port.dims.labels else None


def insert_after(graph: Graph, ref: Ref, inner: Graph, prefix: str) -> Graph:
    """Insert `inner`, which has one input and output, between `ref` and all that it feeds."""
    added = as_subgraph(inner, prefix, {inner.inputs[0]: ref})
    (result,) = added.outputs.values()

    def rewired(refs: Mapping[str, Ref]) -> dict[str, Ref]:
        return {name: result if each == ref else each for name, each in refs.items()}

    uses = {} if ref.name in graph.uses else dict(added.uses)
    for name, use in graph.uses.items():
        uses[name] = replace(use, inputs=rewired(use.inputs))
        if name == ref.name:
            uses |= added.uses
    return replace(
        graph, uses=uses, outputs=rewired(graph.outputs), inner={**graph.inner, **added.inner}
    )
