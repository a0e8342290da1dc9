"""A graph file as a model: one that holds what the models that it uses have learned."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import xarray as xr

from flowtex.errors import FlowtexError
from flowtex.graph import edits, model
from flowtex.graph.document import Document
from flowtex.graph.expects import Expects
from flowtex.graph.flatten import UsedModel, flatten
from flowtex.graph.graph import Graph, Ref
from flowtex.graph.model import Model, Slot
from flowtex.graph.params import Setting, substitute
from flowtex.io.units import Length

_READ_BY = ("channels", "dtype", "bands", "level", "pixel_size", "axes", "nodata", "orientation")
"""Two models can share an image only if they agree on these."""


def composed(top: Document, settings: Mapping[str, Any], check: Callable[[Model], None]) -> Model:
    """Return the model of a graph that may use other models. `check` is called on each of them."""
    parts = _Parts(top, check)
    graph = flatten(top, settings, parts.embed)
    if parts.seeds and (own := graph.trainable):
        raise own[0].mistake(
            "a graph that uses a model is not trained itself. Train this part in a graph of its "
            "own, with --mask to keep it within a class, and use both models here."
        )
    if len(seeds := parts.seeds | ({graph.seed} if "seed" in graph.params else set())) > 1:
        raise FlowtexError(f"{top.name}: it and its models must have one seed, not {sorted(seeds)}")
    if parts.seeds:  # It picks the samples of whatever a model fits to each image.
        graph = replace(graph, params={**graph.params, "seed": min(seeds)})
    return Model(graph, parts.learned, expects=parts.expects)


@dataclass
class _Parts:
    top: Document
    check: Callable[[Model], None]
    learned: dict[Slot, xr.Dataset] = field(default_factory=dict)
    expects: dict[str, Expects] = field(default_factory=dict)
    seeds: set[int] = field(default_factory=set)

    def embed(self, used: UsedModel) -> Graph:
        try:
            self.check(inner := model.read(used.path, used.settings))
        except FlowtexError as error:
            raise FlowtexError(f"{used.where}: {error}") from None
        graph, inputs = inner.graph, used.wire(inner.graph.inputs)
        for port in inner.expects.keys() - graph.label_inputs:
            self._expect(used, inputs[port], inner.expects[port], port == graph.inputs[0])
        self.seeds.add(graph.seed)
        for slot, value in inner.learned.items():
            self.learned[slot._replace(node=used.prefix + slot.node)] = value
        params = {name: Setting(value, used.where) for name, value in graph.params.items()}
        uses = {
            name: replace(
                use,
                legend=inner.legend,
                written=substitute(Setting(dict(use.written), used.where), params).value,
            )
            for name, use in graph.uses.items()
        }
        return edits.set_in(replace(graph, uses=uses), used.prefix, inputs)

    def _expect(self, used: UsedModel, source: Ref, expects: Expects, main: bool) -> None:
        """Record what a model expects of an input, and refuse it if another model disagrees.

        The source must be an input of the graph, because no node's result can be read and checked
        as the model's training images were.
        """
        allowed = self.top.inputs[:1] if main else self.top.inputs
        if source.name not in allowed:
            raise FlowtexError(
                f"{used.where}: a model reads the input '{allowed[0]}' itself, not '{source}'. To "
                "keep its result within some labels, put `inside` after it."
            )
        earlier = self.expects.setdefault(source.name, expects)
        differing = [key for key in _READ_BY if getattr(earlier, key) != getattr(expects, key)]
        if earlier.pixel and expects.pixel:
            side = Length(*expects.pixel).to(earlier.pixel[1]) or 0
            differing += [] if math.isclose(side, earlier.pixel[0], rel_tol=0.1) else ["pixel"]
        if differing:
            key = differing[0]
            raise FlowtexError(
                f"{used.where}: {used.path.name} was trained with {key} = {getattr(expects, key)}, "
                f"and another model here with {getattr(earlier, key)}. Train them alike, or run "
                "one first and give its labels to the other with --mask."
            )
