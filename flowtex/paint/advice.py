"""These functions say what someone who is painting should know, or do next."""

from collections.abc import Mapping

from flowtex.io.image import Legend
from flowtex.learn.findings import TrainingReport

GOOD_RECALL = 0.9


def next_step(classes: Legend, pixels: Mapping[int, int]) -> str:
    """Say what to do before there is anything to learn from."""
    bare = [each.name for label, each in classes.items() if not pixels.get(label)]
    if not bare:
        return "Add another class, and paint a stroke of it."
    if not any(pixels.values()):
        return "Choose a class, and paint a stroke of it. Hold Space to pan; scroll to zoom."
    return f"Now choose '{bare[0]}', and paint a stroke of it."


def about_model(name: str, *, replaced: bool) -> str:
    """Say whose prediction is shown when a trained model is opened as the graph."""
    if replaced:
        return (
            f"This prediction is learned from the strokes here alone. {name} is unchanged, and "
            "its own prediction returns if you undo or erase them."
        )
    return (
        f"This is the prediction of {name}, whose own strokes are not at hand. New ones do not add "
        "to it: once two classes are painted, a model of those strokes alone is shown instead."
    )


def verdict(found: TrainingReport, classes: Legend) -> str:
    """Give the held-out score, and the class that would gain most from another stroke."""
    scores = found.held_out
    if not scores:
        return f"No held-out score yet. {_need(found, classes)}"
    caveat = f", but it rests on {found.caveat}" if found.caveat else ""
    return f"Held-out score: {scores.mean_recall:.1%}{caveat}. {_need(found, classes)}"


def _need(found: TrainingReport, classes: Legend) -> str:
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
            return f"Paint '{each.name}' in another place too: one stroke flatters the score."
    return "Paint over any mistakes, and then go on to Objects or Run."
