"""This module creates classes, and gives each class name the same id on all the images."""

from collections.abc import Sequence
from dataclasses import replace

from flowtex.io.image import Class, Legend
from flowtex.io.labels.strokes import Strokes
from flowtex.io.legend import name_key, zero_id
from flowtex.io.sinks.palette import colour_of


def new_class(label: int, name: str | None = None) -> Class:
    return Class(name or f"class {label}", colour_of(label, {}))


def is_named(label: int, known: Class) -> bool:
    """Tell whether a class has a name that a user gave it, and not a placeholder."""
    return known.name not in (f"class {label}", f"kind {label}", str(label))


def free_id(classes: Legend) -> int:
    return next(label for label in range(1, len(classes) + 2) if label not in classes)


def unify_classes(each: Sequence[Strokes]) -> list[Strokes]:
    """Renumber the strokes of separately painted images, so that they share one set of classes.

    Classes are matched by name. One that has only a placeholder for a name keeps its id.
    """
    classes: dict[int, Class] = {}
    renumbered = []
    for strokes in each:
        own = {label: new_class(label) for label in strokes.pixels} | dict(strokes.known)
        changes = {}
        for label, known in own.items():
            ids = {name_key(other.name): n for n, other in classes.items()}
            if known.zero and zero_id(classes):
                changes[label] = zero_id(classes)
            elif name_key(known.name) in ids:
                changes[label] = ids[name_key(known.name)]
            elif label not in classes or not is_named(label, classes[label]):
                classes[label] = known
            elif is_named(label, known):
                changes[label] = free_id({**classes, **own})
                classes[changes[label]] = known
        renumbered.append(strokes.renumbered({a: b for a, b in changes.items() if a != b}))
    return [replace(strokes, known=classes) for strokes in renumbered]
