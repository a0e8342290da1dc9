"""Completing a plan for one image: areas become cells, class names ids, and nodes get a ruler."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from flowtex.contract.context import AREA, BY_CLASS, DROPPED, KEPT, NAMED, Context
from flowtex.contract.node import Node
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io.ground import Ground
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.units import StatedArea
from flowtex.io.volume import spacing_of
from flowtex.plan.legends import (
    chosen_classes,
    class_factors,
    first_input,
    legend_into,
    legends_of,
    numbered_rasters,
    overlaps_into,
    pairs_into,
)
from flowtex.plan.plan import Plan
from flowtex.plan.steps import AS_STORED, Step


def for_image(plan: Plan, infos: Mapping[str, ImageInfo], of_inputs: Mapping[str, Legend]) -> Plan:
    """Return the plan with its areas, classes and contexts filled in for these inputs."""
    for mistake in unset_parameters(plan):
        raise mistake
    image_dependent = [
        step for step in plan.steps.values() if step.node and _depends_on_image(step.node)
    ]
    if not image_dependent:
        return plan
    legends, changed = legends_of(plan.model, plan.steps, plan.specs, of_inputs), {}
    numbered = numbered_rasters(plan.steps, (name for name in infos if infos[name].numbered))
    for step in image_dependent:
        legend = legend_into(step, legends) or {}
        first = first_input(step)
        stored = infos.get(first.name.removesuffix(AS_STORED)) if first else None
        facts = Context(numbered=first in numbered, dtype=stored.dtype.name if stored else None)
        # A step between values gets no planes, but its tables describe the whole volume.
        image, sees_depth = infos[plan.graph.inputs[0]], not (step.inputs and step.by_plane)
        spacing = spacing_of(image) if plan.in_volume and sees_depth else None
        measures = _measures(step, image, spacing, facts, legend, legends)
        # Before training, the classes that the labels will name cannot be looked up.
        is_early = not (legend or plan.model.legend) and step.name in plan.following_labels
        factors = {} if is_early else class_factors(step, legend)
        params = {**step.params, **chosen_classes(step, legend), **factors, **measures}
        if params != step.params:
            changed[step.name] = replace(step, params=params)
    return replace(plan, steps={**plan.steps, **changed}) if changed else plan


def unset_parameters(plan: Plan) -> Iterator[FlowtexError]:
    """Yield an error for each parameter that is `RequiredToRun` and has no value."""
    for use in (step.use for step in plan.steps.values() if step.use):
        for name, parameter in use.node.parameters.items():
            if use.params[name] is None and (mark := parameter.required_to_run):
                yield use.mistake(mark.meaning)


@lru_cache(maxsize=1024)
def _depends_on_image(node: Node) -> bool:
    return bool(node.signature.context or any(map(node.marked, (AREA, KEPT, DROPPED, BY_CLASS))))


def _measures(
    step: Step,
    image: ImageInfo,
    spacing: float | None,
    facts: Context,
    legend: Legend,
    legends: Mapping[Ref, Legend],
) -> dict[str, Any]:
    assert step.node and step.use
    found: dict[str, Any] = {}
    with step.blamed("its parameters"):
        image = _coarsened(image, step.pixel)
        ruler = partial(Ground, image.placement, image.box.plane, spacing=spacing)
        for name in step.node.marked(AREA):
            area = StatedArea.parse(step.use.params[name])
            pixels = _in_pixels(area, image, ruler()) if area.unit else area.value
            found[name] = pixels / (step.grid / step.pixel) ** 2 / (step.z.grid if spacing else 1)
        if context := step.node.signature.context:
            found[context] = replace(
                facts,
                ruler=ruler(),
                classes=tuple(legend),
                overlaps=overlaps_into(step, legends),
                pairs=tuple(pairs_into(step, legends)),
            )
            for name in step.node.marked(NAMED):  # A rule may hold a unit that the image lacks.
                adapter = step.node.signature.parameters[name].adapter
                adapter.validate_python(step.params[name], context=found[context])
    return found


def _coarsened(image: ImageInfo, factor: int) -> ImageInfo:
    if factor == 1:
        return image
    height, width = image.box.plane.coarsened(factor).shape
    placement = image.placement.scaled(factor, factor)
    return replace(image, height=height, width=width, placement=placement)


def _in_pixels(area: StatedArea, image: ImageInfo, ruler: Ground) -> float:
    """Convert an area to pixels, or a volume to voxels. On a map, the central pixel is used."""
    if area.power == 2 and ruler.spacing:
        raise FlowtexError(
            f"{image.name} is a volume, whose objects have no area. Give a number of voxels or "
            "such as 50um3, or keep its planes apart with --by-plane."
        )
    if area.power == 3 and not ruler.spacing:
        raise FlowtexError(f"{image.name} is not run as a volume. Give an area, such as 50um2.")
    row, column = image.height // 2, image.width // 2
    pixel = float(np.mean(ruler.areas(Box(row, column, row + 1, column + 1)))) * (
        ruler.spacing or 1
    )
    if (value := area.to(ruler.unit)) is None or not pixel:
        raise FlowtexError(
            f"{image.name} does not say how large its pixels are. Give the area in pixels, as a "
            "bare number, or add such as --stated-pixel-size 0.5um."
        )
    return float(f"{value / pixel:.9g}")  # Rounding makes 1 um2 exactly 25 pixels of 0.2 um.
