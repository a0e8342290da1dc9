"""A model card lists the images that a model takes, its learners, classes and scores."""

from flowtex.graph.expects import Expects
from flowtex.graph.model import Model
from flowtex.io.legend import for_files
from flowtex.io.units import Length
from flowtex.summary import Summary, table

MOST_BANDS_NAMED = 16


def card(model: Model) -> Summary:
    """Describe a trained model, or the inputs of a graph that uses some."""
    ids = model.graph.label_inputs
    rows = [
        (name, "labels", "", "") if name in ids else (name, *_input_cells(each))
        for name, each in model.expects.items()
    ]
    summary: Summary = [table(("input", "bands", "values", "pixel size"), rows), "", *_nodes(model)]
    if model.scores:
        return [*summary, "", *model.scores]
    if model.legend:
        classes = [(number, each.name) for number, each in for_files(model.legend).items()]
        return [*summary, "", table((">id", "class"), classes), "", "It holds no scores."]
    return summary


def _nodes(model: Model) -> list[str]:
    """Name the nodes that learned from labels, the others, and the extras that they need."""
    graph = model.graph.given(model.learned)
    uses = graph.needed_for(graph.outputs.values())
    lists = {
        "learners": [use.node.name for use in uses if use.reads_labels],
        "other nodes": [use.node.name for use in uses if not use.reads_labels],
        "extras to install": [use.node.extra for use in uses if use.node.extra],
    }
    return [
        f"{title}: {', '.join(dict.fromkeys(names)) or 'none'}" for title, names in lists.items()
    ]


def _input_cells(expects: Expects) -> tuple[str, str, str]:
    names, (low, high) = expects.channels, expects.range
    if len(names) > MOST_BANDS_NAMED:
        names = (*names[:3], "...", f"{names[-1]} ({len(names)} in all)")
    picked = f" (--bands {','.join(expects.bands)})" if expects.bands else ""
    return ", ".join(names) + picked, f"{expects.dtype}, {low:g} to {high:g}", _pixel_size(expects)


def _pixel_size(expects: Expects) -> str:
    if expects.pixel:
        size = str(Length(float(f"{expects.pixel[0]:.4g}"), expects.pixel[1]))
        if expects.pixel_size or expects.level is not None:
            size += ", to which images are brought"
    elif expects.pixel_size:
        size = f"{expects.pixel_size:g} of the file's"
    else:
        size = "not stated" + (f", level {expects.level}" if expects.level else "")
    return size + (f"; voxels {expects.aspect:.3g} times as deep" if expects.aspect else "")
