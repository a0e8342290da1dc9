"""This module words the advice that the tab *Paint* shows."""

from collections.abc import Mapping

from flowtex.io.image import Legend
from flowtex.learn.findings import TrainingReport

GOOD_RECALL = 0.9


def first_steps(classes: Legend, pixels: Mapping[int, int]) -> str:
    """Say what to do until two classes are painted. `pixels` counts each class's painted pixels."""
    unpainted = [each.name for label, each in classes.items() if not pixels.get(label)]
    if not unpainted:
        return "Add another class, and paint a stroke of it."
    if not any(pixels.values()):
        return "Choose a class, and paint a stroke of it. Hold Space to pan; scroll to zoom."
    return f"Now choose '{unpainted[0]}', and paint a stroke of it."


def trained_model_note(name: str, *, replaced: bool) -> str:
    """Say whose prediction is shown when a trained model is opened as the graph."""
    if replaced:
        return (
            f"This prediction is learned from the strokes here alone. {name} is unchanged, and "
            "its own prediction returns if you undo or erase them."
        )
    return (
        f"This is the prediction of {name}, whose own strokes were not found. New ones do not add "
        "to it: once two classes are painted, a model of those strokes alone is shown instead."
    )


def score_advice(found: TrainingReport, classes: Legend) -> str:
    """State the held-out score, and name the class that would gain most from another stroke."""
    scores = found.held_out
    if not scores:
        return f"No held-out score yet. {_next_class_to_paint(found, classes)}"
    caveat = f", but it rests on {found.caveat}" if found.caveat else ""
    score = f"Held-out score: {scores.mean_recall:.1%}{caveat}."
    return f"{score} {_next_class_to_paint(found, classes)}"


def _next_class_to_paint(found: TrainingReport, classes: Legend) -> str:
    for label, each in classes.items():
        if not found.pixels.get(label):
            return f"'{each.name}' has no strokes."
    for label, each in classes.items():
        if label in found.too_few:
            return f"Paint more of '{each.name}': {found.too_few[label]}."
    recall = found.held_out.recall if found.held_out else {}
    worst = min(recall.keys() & classes.keys(), key=recall.__getitem__, default=None)
    if worst and recall[worst] < GOOD_RECALL:
        miss, more = found.missed.get(worst), f"Paint more of '{classes[worst].name}'"
        if miss and miss.taken_for in classes:
            return f"{more}: it is mostly taken for '{classes[miss.taken_for].name}'."
        return f"{more}: {recall[worst]:.0%} of it is found."
    for label, each in classes.items():
        if label in found.cut:
            return f"Paint '{each.name}' in another place too: one stroke makes the score too high."
    return "Paint over any mistakes, and then go on to Objects or Run."
