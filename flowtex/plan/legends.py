"""Following the class names through the steps, and turning names in parameters into ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from flowtex.contract.context import AREA, BY_CLASS, DROPPED, KEPT, NAMED, listed_classes
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.graph.model import Model
from flowtex.io.image import Class, Legend
from flowtex.io.labels.zones import Zone
from flowtex.io.legend import file_id, is_ignored, name_key, rejoined, zero_id, zero_is_background
from flowtex.plan.steps import Spec, Step, Steps

STARRED = "*"
"""This stands for the classes whose names end in a star."""
BACKGROUND = "(background)"
"""This stands for a class 0 that is called background, or is the unnamed half of a binary mask."""


def legends_of(
    model: Model, steps: Steps, specs: Mapping[Ref, Spec], of_inputs: Mapping[str, Legend]
) -> dict[Ref, Legend]:
    """Return the classes of each label raster, each raster with a `class` dim, and each value.

    A step's results inherit the classes of its first input that has any and is not of type
    `Objects`.
    """
    found = {Ref(name): of_inputs[name] for name in model.graph.label_inputs}
    for step in steps.values():
        own = step.use.legend if step.use else None
        found[TRAINING_LABELS] = model.legend if own is None else own
        if (legend := legend_into(step, found)) is None and not _named(step):
            continue
        legend = legend or {}
        for ref in step.outputs:
            spec = specs.get(ref)
            dims = step.node.signature.outputs[ref.port].dims if step.node else None
            has_ids = spec and spec.labels and not (dims and dims.objects)
            # Its 0 is always the background, so a class 0 keeps its id.
            if dims and dims.classified:
                found[ref] = {label: replace(each, zero=False) for label, each in legend.items()}
            elif not spec or has_ids or "class" in spec.dims:
                own = dict(enumerate(pairs_into(step, found).values() or _named(step), 1))
                found[ref] = own or _selected(step, legend)
    found[TRAINING_LABELS] = model.legend
    return found


def _named(step: Step) -> list[Class]:
    parameters = step.node.marked(NAMED) if step.node else ()
    return [Class(name) for each in parameters for name in step.params[each]]


def numbered_rasters(steps: Steps, inputs: Iterable[str]) -> set[Ref]:
    """Return the rasters whose ids number objects, as those of the `inputs` do.

    Ids keep their meaning through the engine's own steps, a choice of classes and a clean-up.
    """
    found = set(map(Ref, inputs))
    for step in steps.values():
        node = step.node
        keeps_ids = not node or any(map(node.marked, (AREA, KEPT, DROPPED)))
        for ref in step.outputs:
            dims = node and node.signature.outputs[ref.port].dims
            if (dims and dims.objects) or (keeps_ids and first_input(step) in found):
                found.add(ref)
    return found


def first_input(step: Step) -> Ref | None:
    """Return the raster at the node's first port, however the graph lists them."""
    ports = (*(step.node.signature.ports if step.node else ()), *step.inputs)
    return next((step.inputs[port] for port in ports if port in step.inputs), None)


def legend_into(step: Step, legends: Mapping[Ref, Legend]) -> Legend | None:
    """Return the classes of the node's first port that has any, however the graph lists them."""
    wired, ports = {**step.inputs, **step.values}, step.node.signature.ports if step.node else {}
    numbered = {name for name, port in ports.items() if port.dims and port.dims.objects}
    refs = (wired[name] for name in (*ports, *wired) if name in wired and name not in numbered)
    return next((legends[ref] for ref in refs if ref in legends), None)


def overlaps_into(step: Step, legends: Mapping[Ref, Legend]) -> dict[int, tuple[int, ...]]:
    """Return the zones behind each id of an overlap in the step's inputs."""
    classes = (item for ref in step.inputs.values() for item in legends.get(ref, {}).items())
    return {n: each.within for n, each in classes if isinstance(each, Zone) and each.within}


def pairs_into(step: Step, legends: Mapping[Ref, Legend]) -> dict[tuple[int, int], Class]:
    """Return each pair of a class of the first input and one of the second, if the node asks."""
    if not (step.node and step.node.pairs_classes):
        return {}
    first, second = (legends.get(step.inputs[port], {}) for port in step.node.ports)
    if not 0 < len(first) * len(second) < 2**16:
        raise FlowtexError(
            f"{step.name}: its inputs have {len(first):,} and {len(second):,} known classes, and "
            "must make 1 to 65,535 pairs. Give it two maps of classes, from files or models."
        )
    return {(a, b): Class(f"{first[a].name} to {second[b].name}") for a in first for b in second}


def chosen_classes(step: Step, legend: Legend) -> dict[str, tuple[int, ...]]:
    """Return the step's parameters that name classes, as the ids that nodes see."""
    if not (step.node and step.use):
        return {}
    names = (*step.node.marked(KEPT), *step.node.marked(DROPPED))
    with step.blamed("its parameters"):
        return {name: _ids(step.use.params[name], legend) for name in names}


def class_factors(step: Step, legend: Legend) -> dict[str, dict[int, float]]:
    """Return the step's `ClassFactors`, keyed by the ids that nodes see.

    The painting window gives those ids itself.
    """
    found: dict[str, dict[int, float]] = {}
    for name in step.node.marked(BY_CLASS) if step.node else ():
        assert step.use
        given, found[name] = step.use.params[name] or {}, {}
        for each, factor in zip(listed_classes(list(given)), given.values(), strict=True):
            with step.blamed("its parameters"):
                for label in [int(each)] if each in legend else _ids([each], legend):
                    if legend and label not in legend:
                        raise _no_class(each, legend)
                    found[name][label] = factor
    return found


def check_class_factors(model: Model, steps: Steps, specs: Mapping[Ref, Spec]) -> None:
    """Refuse a factor for a class that a model lacks, unless the classes depend on an input."""
    if model.legend and not model.graph.label_inputs:
        legends = legends_of(model, steps, specs, {})
        for step in steps.values():
            class_factors(step, legend_into(step, legends) or {})


def _selected(step: Step, legend: Legend) -> Legend:
    if not (step.node and (chosen := chosen_classes(step, legend))):
        return legend
    if kept := {label for name in step.node.marked(KEPT) for label in chosen[name]}:
        return {label: each for label, each in legend.items() if label in kept}
    dropped = {label for labels in chosen.values() for label in labels}
    return {label: each for label, each in legend.items() if label not in dropped}


def _ids(classes: Sequence[int | str], legend: Legend) -> tuple[int, ...]:
    known: dict[int | str, int] = {name_key(each.name): label for label, each in legend.items()}
    known |= {file_id(label, legend): label for label in legend}
    ids = []
    for each in rejoined(classes, [each.name for each in legend.values()]):
        if each == STARRED:
            ids += [label for label in legend if is_ignored(label, legend)]
        elif each == BACKGROUND:
            ids += [zero_id(legend)] if zero_is_background(legend) else []
        elif (label := known.get(each, known.get(name_key(str(each))))) is not None:
            ids.append(label)
        elif isinstance(each, int) and (each == 0 or not legend) and each < 2**32:
            ids.append(each)
        elif legend:
            raise _no_class(each, legend)
        else:
            raise FlowtexError(
                f"these labels have no names, so none is '{each}'. Give an id, or named labels."
            )
    return tuple(ids)


def _no_class(given: int | str, legend: Legend) -> FlowtexError:
    names = [each.name for each in legend.values()]
    return FlowtexError(f"there is no class '{given}'. {suggest(str(given), names)}")
