"""Estimating a map's areas and accuracies from its check points, with notes on their limits."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flowtex.cli.survey.class_map import NO_DATA, ClassMap, check_class_count
from flowtex.cli.survey.points import AVOIDED, STRATUM, STRATUM_AREA, Points
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.estimates import Estimate, StratifiedSample
from flowtex.io.legend import has_names
from flowtex.io.sinks.palette import name_of

FEW_MAPPED, FEW_TRUE = 20, 10
"""A class needs this many points that are mapped as it, and this many that truly are it."""
OVERVIEW = 900


@dataclass(frozen=True)
class Census:
    """A census has what one pass over the map finds: its areas, and its classes at the points."""

    areas: Mapping[int, float]
    at_points: np.ndarray
    """The map's class at each point, or `NO_DATA`."""
    overview: np.ndarray
    """The class of every `step`th pixel."""
    step: int

    @classmethod
    def of(cls, classes: ClassMap, points: Points) -> Self:
        whole, areas = classes.info.box, Counter[int]()
        step, at_points = cells(max(whole.shape), OVERVIEW), np.full(len(points.rows), NO_DATA)
        overview = np.full(whole.coarsened(step).shape, NO_DATA)
        for window in classes.windows():
            areas.update(window.totals()[1])
            check_class_count(areas)
            box = window.box
            y, x = points.rows - box.top, points.columns - box.left
            inside = (y >= 0) & (y < box.shape[0]) & (x >= 0) & (x < box.shape[1])
            at_points[inside] = window.ids[y[inside], x[inside]]
            shown = Box(*(cells(n, step) for n in (box.top, box.left, box.bottom, box.right)))
            overview[shown.slices] = window.ids[-box.top % step :: step, -box.left % step :: step]
        return cls(dict(sorted(areas.items())), at_points, overview, step)


def assess(classes: ClassMap, points: Points, census: Census) -> dict[str, Any]:
    """Return the estimates and the notes on them, as JSON data."""
    design, from_this_map = _design(points, census)
    used = (points.true != NO_DATA) & (design.strata != NO_DATA)
    sample = StratifiedSample(design.strata[used], design.areas)
    mapped = census.at_points[used]
    # A point of another map's sample keeps its weight even where this map has no data.
    true, on_map = np.where(mapped == NO_DATA, NO_DATA, points.true[used]), mapped != NO_DATA
    if not on_map.any():
        raise FlowtexError(f"{classes.info.name}: it has no data at any point that has a class.")
    weights, rows = sample.weights, []
    labels = sorted({*census.areas, *true[on_map].tolist()})
    for label in labels:
        is_mapped, is_true = mapped == label, true == label
        unsampled = from_this_map and label in census.areas and not is_mapped.any()
        area = Estimate(math.nan, math.nan) if unsampled else sample.area(is_true)
        few = is_true.sum() < FEW_TRUE or (label in census.areas and is_mapped.sum() < FEW_MAPPED)
        rows.append(
            {
                "id": label,
                "class": name_of(label, points.legend),
                "mapped_points": int(is_mapped.sum()),
                "true_points": int(is_true.sum()),
                "mapped_area": census.areas.get(label, 0.0),
                **_named("area", area),
                **_named("users_accuracy", sample.share(is_true, is_mapped)),
                **_named("producers_accuracy", sample.share(is_mapped, is_true)),
                "too_few_points": bool(few or area.margin < weights.max()),
            }
        )
    places = tuple(np.searchsorted(labels, each[on_map]) for each in (mapped, true))
    counts, shares = np.zeros((len(labels),) * 2, int), np.zeros((len(labels),) * 2)
    np.add.at(counts, places, 1)
    np.add.at(shares, places, weights[on_map] / weights[on_map].sum())
    covered = float(weights[on_map].sum())
    notes = (
        *_notes_on_points(points, census, design, from_this_map),
        *_notes_on_classes(rows, covered / sum(census.areas.values()), from_this_map),
    )
    return {
        **_named("overall_accuracy", sample.share(true == mapped, on_map)),
        "points": int(on_map.sum()),
        "unit": f"square {classes.ground.unit}",
        "mapped_area": sum(census.areas.values()),
        "classes": rows,
        "error_matrix": {"ids": labels, "points": counts.tolist(), "shares": shares.tolist()},
        "notes": list(notes),
    }


def _named(name: str, estimate: Estimate) -> dict[str, float | None]:
    value, margin = (None if math.isnan(each) else each for each in estimate)
    return {name: value, f"{name}_margin": margin}


def _design(points: Points, census: Census) -> tuple[StratifiedSample, bool]:
    """Return the strata that the points were drawn in, and whether those are this map's classes."""
    own = StratifiedSample(census.at_points, census.areas)
    strata, areas = points.field(STRATUM), points.field(STRATUM_AREA)
    if not any(each is not None for each in areas):
        pairs = {pair for pair in zip(strata, own.strata.tolist(), strict=True) if pair[1] >= 0}
        if len(pairs) > len({label for _, label in pairs}):
            raise FlowtexError(
                f"{points.name}: its field '{STRATUM}' does not follow the map's classes, so the "
                f"points cannot be weighted. Give each the area of its stratum in '{STRATUM_AREA}'."
            )
        return own, True
    if None in strata or not all(isinstance(area, int | float) and area > 0 for area in areas):
        raise FlowtexError(
            f"{points.name}: some points have no '{STRATUM}' or no '{STRATUM_AREA}'. Points that "
            "were added by hand are no part of the random sample, so delete them."
        )
    given = dict(zip(strata, areas, strict=True))
    if not np.allclose(areas, [given[each] for each in strata]):
        raise FlowtexError(
            f"{points.name}: points of one '{STRATUM}' differ in '{STRATUM_AREA}', as if samples "
            "of several maps had been merged. Evaluate each sample by itself."
        )
    same_areas = np.allclose(list(given.values()), [census.areas.get(n, 0) for n in given])
    if same_areas and strata == own.strata.tolist():
        return own, True
    numbers = {stratum: number for number, stratum in enumerate(given)}
    by_number = dict(enumerate(given.values()))
    return StratifiedSample(np.array([numbers[each] for each in strata]), by_number), False


def _notes_on_points(
    points: Points, census: Census, design: StratifiedSample, from_this_map: bool
) -> Iterator[str]:
    total = len(points.true)
    if points.field(STRATUM_AREA)[0] is None:
        yield (
            "The points do not record how they were drawn. The figures hold only if they lie at "
            "random, over the whole map or within each of its classes."
        )
    if not from_this_map:
        yield (
            "The points were drawn from another map, or have been moved. They are weighted by the "
            "strata that they were drawn in, which is valid as long as none was moved."
        )
    if unfilled := np.count_nonzero(points.true == NO_DATA):
        yield (
            f"{unfilled:,} of {total:,} points have no true class and are left out. That is "
            "harmless if they are the last in the file, but it biases the figures if they were "
            "skipped for being hard to judge."
        )
    if outside := np.count_nonzero(census.at_points == NO_DATA):
        yield f"{outside:,} of {total:,} points lie where the map has no data."
    shares = [each if isinstance(each, float) else 0 for each in points.field(AVOIDED)]
    if any(shares):
        drawn = design.strata != NO_DATA
        weights = StratifiedSample(design.strata[drawn], design.areas).weights
        yield (
            f"{np.average(np.array(shares)[drawn], weights=weights):.1%} of the map, and at most "
            f"{max(shares):.1%} of any class, was kept out of the sample for lying near the "
            "training labels. It is taken to be like the rest of its class."
        )
    if points.by_number and has_names(points.legend):
        classes = _listed(f"{label} {each.name}" for label, each in points.legend.items())
        yield f"Some true classes are numbers, which are read as those of the map: {classes}."


def _notes_on_classes(
    rows: list[dict[str, Any]], covered: float, from_this_map: bool
) -> Iterator[str]:
    if unsampled := [row["class"] for row in rows if row["area"] is None]:
        yield (
            f"No checked point is mapped as {_listed(unsampled)}. That ground, "
            f"{1 - covered:.2%} of the map, is in none of the estimates."
        )
    if not from_this_map and abs(covered - 1) > 0.01:
        yield (
            f"The estimated areas add up to {covered:.0%} of this map's, because they are of the "
            "ground that both maps cover. For the whole of this map, draw a sample from it."
        )
    if few := [row["class"] for row in rows if row["too_few_points"]]:
        yield (
            f"There are too few points for {_listed(few)}, so the margins there may be too narrow. "
            f"A class needs {FEW_MAPPED} points that are mapped as it and {FEW_TRUE} that truly "
            "are it, and no single point may stand for more ground than the class's margin."
        )


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:12]) + (f" and {len(listed) - 12} more" if listed[12:] else "")
