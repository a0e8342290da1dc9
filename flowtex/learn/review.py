"""Judging what training learned: on labels that were held out, and class by class."""

from dataclasses import replace

import numpy as np

from flowtex.learn import scoring, training
from flowtex.learn.findings import Training, misses
from flowtex.learn.labelled import Selection
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.plan import Plan
from flowtex.run.session import Session

FEW_PIXELS = 100


def review(session: Session, given: TrainingSet, *, holdout: bool) -> Training:
    learned = given.learned.values()
    notices = tuple(each.attrs["notice"] for each in learned if "notice" in each.attrs)
    found = Training(given.pixels, _too_few(given), notices=notices)
    if holdout and scoring.program_of(given.jobs[0]):
        return _scored(session, given, found)
    return found


def _too_few(given: TrainingSet) -> dict[int, str]:
    pixels, legend, folds = given.pixels, given.legend, given.folds
    causes = {label: "it has no labels" for label in legend if label not in pixels}
    causes |= dict.fromkeys(pixels.keys() - folds.spread_classes(), "its labels lie in one place")
    causes |= {
        n: f"it has only {count} pixels of the {FEW_PIXELS} that are advised"
        for n, count in pixels.items()
        if count < FEW_PIXELS
    }
    return dict(sorted(causes.items()))


def _scored(session: Session, given: TrainingSet, found: Training) -> Training:
    """Add to `found` the held-out score and the classes that are mostly missed."""
    regions, folds = given.regions, given.folds
    if classes := folds.spread_classes():
        held, answering = Selection(classes), given.learned
        if not _cross_validates(given.plan):
            session.progress.note("a second fit, with some labels held out")
            held = Selection(classes, folds.fullest())
            answering = training.fit(session, given, held).learned
        score = scoring.score(session, given.jobs_with(answering), regions, held)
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
        applied = [replace(job, supplied={}) for job in given.jobs_with(given.learned)]
        own = scoring.score(session, applied, regions, Selection(doubtful)).table
        found = replace(
            found, missed=dict(sorted({**found.missed, **misses(own, own=True)}.items()))
        )
    return found


def _cross_validates(plan: Plan) -> bool:
    """Tell whether the graph answers for each fold without its labels, so that one fit will do."""
    nodes = (use.node for use in plan.graph.trainable if use.reads_labels)
    return all(node.takes_groups or (node.fit and node.fit.takes_groups) for node in nodes)
