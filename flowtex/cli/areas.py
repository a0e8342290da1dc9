"""`flowtex evaluate --areas`: each class's area and accuracy, estimated from random points."""

import json
import textwrap
from pathlib import Path
from typing import Any

from flowtex.api.opening import local_files
from flowtex.api.options import Options
from flowtex.api.writing import refuse_replacing
from flowtex.cli.survey.assessment import Census, assess
from flowtex.cli.survey.class_map import NO_DATA, ClassMap
from flowtex.cli.survey.points import read_points
from flowtex.contract.context import listed_classes
from flowtex.io.sinks import table as csv_files
from flowtex.io.sinks.publish import publishing
from flowtex.summary import table
from flowtex.version import VERSION
from flowtex.view import areas as page
from flowtex.view import files


def estimate_areas(
    mapped: str,
    checked: str,
    options: Options,
    *,
    class_field: str | None,
    new_classes: str | None,
    as_json: bool,
    out: Path | None,
    report: Path | None,
    overwrite: bool,
) -> None:
    classes = ClassMap.open(mapped, options)
    refuse_replacing(local_files([*classes.info.files, checked]), *filter(None, (out, report)))
    if out:
        csv_files.check_table(out, None, overwrite=overwrite)
    if report:
        files.check(report, files.PAGES, overwrite=overwrite)
    points = read_points(checked, classes, class_field, listed_classes(new_classes or ()))
    census = Census.of(classes, points)
    found = assess(classes, points, census)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _show(found, classes.area_unit())
    if out:
        _write_table(out, found, overwrite)
    if report:
        shown = (points.true != NO_DATA) & (census.at_points != NO_DATA)
        x, y = ((each[shown] + 0.5) / census.step for each in (points.columns, points.rows))
        marks = zip(
            x, y, census.at_points[shown].tolist(), points.true[shown].tolist(), strict=True
        )
        names, unit = (classes.info.name, points.name), classes.area_unit()
        html = page.page(found, unit, names, points.legend, census.overview, list(marks))
        files.save(report, html.encode(), overwrite=overwrite)
    if (out or report) and not as_json:
        print(f"\nwrote {' and '.join(str(path) for path in (out, report) if path)}")


def _show(found: dict[str, Any], unit: tuple[str, float]) -> None:
    overall = page.percentage(found, "overall_accuracy")
    print(f"overall accuracy {overall}, weighted by area, from {found['points']:,} points\n")
    header, *rows = page.figures(found, unit)
    print(table([header[0], *(f">{title}" for title in header[1:])], rows))
    for note in ("Each margin is that of a 95% confidence interval.", *found["notes"]):
        print(f"\n{textwrap.fill(note, 100)}")


def _write_table(path: Path, found: dict[str, Any], overwrite: bool) -> None:
    shared = {key: found[key] for key in ("unit", "overall_accuracy", "overall_accuracy_margin")}
    rows = [
        row | shared | {"class": csv_files.escape_formula(row["class"])} for row in found["classes"]
    ]
    lines = ([f"{n:.12g}" if isinstance(n, float) else n for n in row.values()] for row in rows)
    record = {"version": VERSION, "name": "evaluate --areas", "notes": found["notes"]}
    with publishing(path, csv_files.tail, overwrite=overwrite, note=record) as draft:
        csv_files.write_rows(draft, list(rows[0]), lines)
