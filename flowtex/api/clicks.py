"""Finding which classes of a map hold the objects that a user has clicked."""

from collections import Counter, defaultdict

from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io.labels.zones import Zone
from flowtex.io.legend import has_names
from flowtex.learn.labelled import labels_in
from flowtex.learn.training_set import TrainingSet

_LEAST_SHARE = 0.8
"""This much of a kind's labels must lie on one class. The rest are taken to have missed."""


def clicked_classes(given: TrainingSet) -> tuple[str, ...]:
    """Return the names of the classes that the labels lie on, if a graph's objects need a choice.

    They do if `connected_regions` may not be `mixed`, and is given a map of several named classes.
    """
    uses = (use for use in given.plan.graph.uses.values() if use.node.name == "connected_regions")
    maps = [use.inputs["labels"] for use in uses if not use.params["mixed"]]
    if not (maps and all("objects" in job.inputs for job in given.jobs)):
        return ()
    pixels: dict[int, Counter[str]] = defaultdict(Counter)
    for region in given.regions:
        legend = (job := given.jobs[region.image]).legend_of(maps[0])
        are_shapes = any(isinstance(each, Zone) for each in legend.values())
        if len(legend) < 2 or not has_names(legend) or are_shapes or job.is_numbered(maps[0]):
            return ()
        kinds, ids = labels_in(job, region.box), job.input(Ref("objects"), region.box)
        for label, each in legend.items():
            for kind, count in Counter(kinds[(ids == label) & (kinds > 0)].tolist()).items():
                pixels[kind][each.name] += count
    for counts in pixels.values():
        if max(counts.values()) < _LEAST_SHARE * counts.total():
            shares = (f"{n / counts.total():.0%} on {name}" for name, n in counts.most_common())
            raise FlowtexError(
                f"{job.inputs['objects'].info.name} is a map of classes, and the labels of one "
                f"kind lie {', '.join(shares)}. Name the classes whose regions are the objects, "
                f'as in --set "classes={counts.most_common()[0][0]}".'
            )
    return tuple(sorted({counts.most_common()[0][0] for counts in pixels.values()}))
