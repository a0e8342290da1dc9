"""A plan made ready for one image: its areas in cells, its classes as ids, and its ruler."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from flowtex.contract.context import AREA, DROPPED, KEPT, Context
from flowtex.contract.node import Node
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.ground import Ground
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.units import Area
from flowtex.plan.legends import chosen_classes, legend_into, legends_of
from flowtex.plan.steps import Step

if TYPE_CHECKING:
    from flowtex.plan.plan import Plan


def stand_ins(node: Node, params: Mapping[str, Any]) -> dict[str, Any]:
    """Values for the parameters that only an image settles, good enough for planning."""
    areas = {name: _parsed(params[name]).value for name in node.marked(AREA)}
    return areas | dict.fromkeys((*node.marked(KEPT), *node.marked(DROPPED)), ())


def for_image(plan: "Plan", image: ImageInfo, of_inputs: Mapping[str, Legend]) -> "Plan":
    """The very same plan, if there is nothing in it to change."""
    asking = [step for step in plan.steps.values() if step.node and _asks(step.node)]
    if not asking:
        return plan
    legends, changed = legends_of(plan, of_inputs), {}
    for step in asking:
        legend = legend_into(step, legends) or {}
        params = {**step.params, **chosen_classes(step, legend), **_measures(step, image, legend)}
        if params != step.params:
            changed[step.name] = replace(step, params=params)
    return replace(plan, steps={**plan.steps, **changed}) if changed else plan


@lru_cache(maxsize=1024)
def _asks(node: Node) -> bool:
    return bool(node.signature.context or any(map(node.marked, (AREA, KEPT, DROPPED))))


def _measures(step: Step, image: ImageInfo, legend: Legend) -> dict[str, Any]:
    assert step.node and step.use
    found: dict[str, Any] = {}
    with step.blamed("its parameters"):
        for name in step.node.marked(AREA):
            found[name] = _in_pixels(_parsed(step.use.params[name]), image) / step.grid**2
        if context := step.node.signature.context:
            found[context] = Context(Ground(image.placement, image.box), tuple(legend))
    return found


def _parsed(given: Any) -> Area:
    try:
        return Area.parse(given)
    except ValueError:
        raise FlowtexError(
            f"{given} is no area. Give a number of pixels, or such as 50um2, 400m2 or 2ha."
        ) from None


def _in_pixels(area: Area, image: ImageInfo) -> float:
    """On a map whose pixels vary in area, those at its middle."""
    if not area.unit:
        return area.value
    ruler, row, column = Ground(image.placement, image.box), image.height // 2, image.width // 2
    pixel = float(np.mean(ruler.areas(Box(row, column, row + 1, column + 1))))
    if (value := area.to(ruler.unit)) is None or not pixel:
        raise FlowtexError(
            f"{image.name} does not say how large its pixels are. Give the area in pixels, as a "
            "bare number, or add such as --stated-pixel-size 0.5um."
        )
    return float(f"{value / pixel:.9g}")  # So that 1 um2 is 25 pixels of 0.2 um, and no hair more.
