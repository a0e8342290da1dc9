"""Score what training learned on held-out labels, and find the classes that need more labels."""

from dataclasses import replace

import numpy as np
import xarray as xr

from flowtex.learn import scoring, training
from flowtex.learn.findings import TrainingReport, misses
from flowtex.learn.labelled import Selection, without_groups
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.plan import Plan
from flowtex.run.session import Session
from flowtex.scores import Confusion

FEW_PIXELS = 100
FEW_OBJECTS = 5


def review(session: Session, given: TrainingSet, *, holdout: bool) -> TrainingReport:
    learned = given.learned.values()
    notices = tuple(each.attrs["notice"] for each in learned if "notice" in each.attrs)
    found = TrainingReport(given.pixels, _too_few(given), notices=notices)
    if scored := next((each for each in learned if {"objects", "held_out"} <= each.keys()), None):
        return _by_objects(given, scored, notices, holdout)
    if holdout and scoring.program_of(given.jobs[0]):
        return _scored(session, given, found)
    return found


def _by_objects(
    given: TrainingSet, value: xr.Dataset, notices: tuple[str, ...], holdout: bool
) -> TrainingReport:
    """Return the findings of a learner that has scored itself on held-out objects.

    Its value has the ids of its `classes`, how many `objects` each has, and a confusion matrix.
    """
    ids, counts = value["classes"].data.astype(np.int64), value["held_out"].data
    objects = dict(zip(ids.tolist(), value["objects"].data.tolist(), strict=True))
    too_few = {
        label: f"they lie on {objects.get(label, 0)} of the {FEW_OBJECTS} objects that are advised"
        for label in sorted({*given.legend, *given.pixels})
        if objects.get(label, 0) < FEW_OBJECTS
    }
    found = TrainingReport(objects, too_few, notices=notices, unit="objects")
    if not (holdout and counts.any()):
        return found
    table = Confusion(ids[counts.any(1)], ids, counts[counts.any(1)])
    return replace(
        found,
        held_out=table,
        held_as="whole images or slabs" if given.folds.whole_images else "whole objects",
        images=len(np.unique(given.folds.cells["image"])),
        strokes=objects,
        missed=misses(table, own=False),
    )


def _too_few(given: TrainingSet) -> dict[int, str]:
    pixels, legend, folds = given.pixels, given.legend, given.folds
    causes = {label: "it has no labels" for label in legend if label not in pixels}
    causes |= dict.fromkeys(pixels.keys() - folds.testable_classes(), "its labels lie in one place")
    causes |= {
        n: f"it has only {count} pixels of the {FEW_PIXELS} that are advised"
        for n, count in pixels.items()
        if count < FEW_PIXELS
    }
    return dict(sorted(causes.items()))


def _scored(session: Session, given: TrainingSet, found: TrainingReport) -> TrainingReport:
    """Add to `found` the held-out score and the classes that are mostly missed."""
    regions, folds = given.regions, given.folds
    if classes := folds.testable_classes():
        held, scored_values = Selection(classes), given.learned
        if not _cross_validates(given.plan):
            session.progress.note("a second fit, with some labels held out")
            held = Selection(classes, folds.fullest_fold())
            scored_values = training.fit(session, given, held).learned
        score = scoring.score(session, given.jobs_with(scored_values), regions, held)
        whole = "whole slabs" if given.plan.in_volume else "whole images"
        found = replace(
            found,
            held_out=score.table,
            held_as=whole if folds.whole_images else "whole strokes and polygons",
            cut=folds.cut,
            images=len(np.unique(folds.cells["image"])),
            strokes=folds.count_strokes(),
            calibration_error=score.calibration_error,
            missed=misses(score.table, own=False),
        )
    recall = found.held_out.recall if found.held_out else {}
    if doubtful := frozenset(found.pixels.keys() - recall.keys() | found.missed.keys()):
        applied = [without_groups(job) for job in given.jobs_with(given.learned)]
        own = scoring.score(session, applied, regions, Selection(doubtful)).table
        found = replace(
            found, missed=dict(sorted({**found.missed, **misses(own, own=True)}.items()))
        )
    return found


def _cross_validates(plan: Plan) -> bool:
    """Tell whether the graph's learners cross-validate themselves, so that one fit is enough."""
    nodes = (use.node for use in plan.graph.trainable if use.reads_labels)
    return all(node.takes_groups or (node.fit and node.fit.takes_groups) for node in nodes)
