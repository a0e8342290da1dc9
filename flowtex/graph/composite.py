"""Combine a graph file and the trained models that it uses into one `Model`."""

import logging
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

log = logging.getLogger("flowtex")

_READING_OPTIONS = ("channels", "dtype", "bands", "axes", "nodata", "orientation")
"""Two models can share an image only if they agree on these fields of `Expects`."""
PIXEL_TOLERANCE = 0.1
"""A model warns if it is run on pixels whose size differs from its own by more than this share."""


def composed(top: Document, settings: Mapping[str, Any], check: Callable[[Model], None]) -> Model:
    """Return the model of a graph that may use other models. `check` is called on each of them."""
    parts = _UsedModels(top, check)
    graph = flatten(top, settings, parts.embed)
    if parts.seeds and (own := graph.trainable):
        raise own[0].mistake(
            "a graph that uses a model is not trained itself. Train this part in a graph of its "
            "own, with --mask to keep it within a class, and use both models here."
        )
    if len(seeds := parts.seeds | ({graph.seed} if "seed" in graph.params else set())) > 1:
        raise FlowtexError(f"{top.name}: it and its models must have one seed, not {sorted(seeds)}")
    if parts.seeds:  # The seed picks the samples for the nodes that a model fits to each image.
        graph = replace(graph, params={**graph.params, "seed": min(seeds)})
    uses = dict(graph.uses)
    for used, expects in parts.mains:
        pixel = parts.pixel_of(used, expects)
        names = [name for name in uses if name.startswith(used.prefix)]
        uses |= {name: replace(uses[name], pixel=pixel) for name in names}
    return Model(replace(graph, uses=uses), parts.learned, expects=parts.expects)


@dataclass
class _UsedModels:
    top: Document
    check: Callable[[Model], None]
    learned: dict[Slot, xr.Dataset] = field(default_factory=dict)
    expects: dict[str, Expects] = field(default_factory=dict)
    """Each input is read as the model with the finest pixels reads it."""
    seeds: set[int] = field(default_factory=set)
    mains: list[tuple[UsedModel, Expects]] = field(default_factory=list)
    """Each model, with what it expects of the main input."""

    def pixel_of(self, used: UsedModel, expects: Expects) -> int:
        """Return the width of one of a model's pixels, in the pixels at which the image is read."""
        ratio = _size_ratio(expects, self.expects[self.top.inputs[0]]) or 1
        pixel = min(math.floor(ratio), math.ceil(ratio), key=lambda n: max(n / ratio, ratio / n))
        if not math.isclose(pixel, ratio, rel_tol=PIXEL_TOLERANCE):
            log.warning(
                f"{used.where}: the pixels of {used.path.name} are {ratio:.3g} times as wide as "
                f"the finest model's, and it is run at {pixel} times. For its exact result, train "
                "it with a --pixel-size that is a whole multiple of the other's."
            )
        return pixel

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
        return edits.as_subgraph(replace(graph, uses=uses), used.prefix, inputs)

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
        differing = [
            key for key in _READING_OPTIONS if getattr(earlier, key) != getattr(expects, key)
        ]
        if (ratio := _size_ratio(expects, earlier)) is None:
            differing.append("level" if earlier.level != expects.level else "pixel")
        elif ratio < 1:
            self.expects[source.name] = expects
        if main:
            self.mains.append((used, expects))
        if differing:
            key = differing[0]
            raise FlowtexError(
                f"{used.where}: {used.path.name} was trained with {key} = {getattr(expects, key)}, "
                f"and another model here with {getattr(earlier, key)}. Train them alike, or run "
                "one first and give its labels to the other with --mask."
            )


def _size_ratio(one: Expects, other: Expects) -> float | None:
    """Return how many times as wide one model's pixels are as another's, if that can be told."""
    if one.pixel and other.pixel:
        side = Length(*one.pixel).to(other.pixel[1])
        return side and side / other.pixel[0]
    if (one.level or 0) != (other.level or 0):
        return None
    if one.pixel or other.pixel:  # Only one was trained on files that state their pixel size.
        return 1 if one.pixel_size == other.pixel_size else None
    return (one.pixel_size or 1) / (other.pixel_size or 1)
