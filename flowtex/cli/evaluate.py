"""`flowtex evaluate`: score a result against the truth."""

import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtex.cli import options as o
from flowtex.cli.tables import print_table
from flowtex.errors import FlowtexError

if TYPE_CHECKING:
    from flowtex.io.image import Legend
    from flowtex.scores import Confusion

_BY_CLASS = ("iou", "precision", "recall")
_WIDEST_MATRIX = 16


def evaluate(
    predicted: Annotated[str, typer.Argument(help="A label image or stack, as `run` writes it.")],
    truth: Annotated[str, typer.Argument(help="A mask, or a file of shapes.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")
    ] = False,
    match: Annotated[
        bool, typer.Option("--match", help="First pair clusters with true classes, one to one.")
    ] = False,
    objects: Annotated[
        bool, typer.Option("--objects", help="Both number objects. flowtex's own files say so.")
    ] = False,
    mask: Annotated[
        str | None, typer.Option(metavar="FILE", help="For objects: where all are outlined.")
    ] = None,
    by_plane: o.ByPlane = False,
    class_field: o.ClassField = None,
    unlabelled: o.Unlabelled = None,
    plane: o.Plane = None,
    axes: o.Axes = None,
    areas: Annotated[
        bool, typer.Option("--areas", help="Estimate areas and accuracies from random points.")
    ] = False,
    new_classes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="With --areas: true classes that the map lacks."),
    ] = None,
    nodata: Annotated[
        str | None, typer.Option(metavar="VALUE", help="With --areas: the map's undeclared fill.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE.csv", help="With --areas: a table.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="With --areas: a page to pass on.")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Score classes or objects against the truth, or estimate areas from random points."""
    from flowtex.api.options import Options
    from flowtex.io.labels import check_by_plane, open_prediction, read_labels
    from flowtex.io.labels.drawing import is_drawing
    from flowtex.io.labels.stored import predicted_planes
    from flowtex.scores import Confusion, confusion

    options = Options.of(plane=plane, axes=axes, nodata=nodata, mask=mask, by_plane=by_plane)
    if areas:
        from flowtex.cli.areas import estimate_areas

        if objects or mask or by_plane:
            raise FlowtexError("--objects, --mask and --by-plane do not go with --areas.")
        if match or unlabelled:
            raise FlowtexError("--match and --unlabelled do not go with --areas. Leave them out.")
        estimate_areas(
            predicted,
            truth,
            options,
            class_field=class_field,
            new_classes=new_classes,
            as_json=as_json,
            out=out,
            report=report,
            overwrite=overwrite,
        )
        return
    if new_classes or nodata or out or report:
        raise FlowtexError("--new-classes, --nodata, -o and --report go with --areas. Add it.")
    reading = options.reading
    planes = predicted_planes(predicted, reading, "nothing")
    if objects or (planes[0].raster.numbered and not (planes[0].raster.legend or match)):
        from flowtex.cli.evaluate_objects import score_objects

        if match or class_field or unlabelled:
            raise FlowtexError("--match, --class-field and --unlabelled do not go with objects.")
        score_objects(predicted, truth, [each.values.info for each in planes], options, as_json)
        return
    if mask or by_plane:
        raise FlowtexError("--mask and --by-plane go with numbered objects. Add --objects.")
    everything = (unlabelled or "").strip().lower() == "none"
    ours, known, on_record = open_prediction(predicted, reading, "all" if everything else "nothing")
    # A cluster's number or colour says nothing of which class it is.
    by_order = not match and is_drawing(truth) and not _names(known)
    if ours[1:]:
        check_by_plane(truth, ours[0].info, reading)
    theirs, legend = read_labels(
        [(truth, plane.info) for plane in ours],
        class_field=class_field,
        unlabelled=unlabelled,
        legend={} if match or by_order else known,
        reading=reading,
        scoring=True,
        on_record=on_record,
    )
    labelled = sum(map(confusion, ours, theirs), Confusion())
    table = labelled.mapped()
    if not labelled.total:
        raise FlowtexError(f"{truth}: no pixel is labelled, so there is nothing to score.")
    if not table.total:
        raise FlowtexError(f"{predicted}: it has no data wherever {truth} has a label.")
    if known and not match and (on_record or _names(legend)):
        _check_shared(table, known, legend, truth)
    if by_order and (names := _names(legend)):
        logging.getLogger("flowtex").warning(
            f"{predicted} names no classes, so those of {truth} are taken in alphabetical order: "
            f"{', '.join(names[:8])}. If its ids mean otherwise, add --match."
        )
    left_out = {
        "unlabelled": ours[0].info.box.area * len(ours) - labelled.total,
        "no_data": labelled.total - table.total,
    }
    scores = _scores(table, legend, match) | {"left_out": left_out}
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    _show(scores)
    better = table.accuracy + 0.2
    if (
        not match
        and len(table.predicted) > 1
        and table.purity > better
        and table.matched().accuracy > better
    ):
        print("\nThe ids agree far better when paired differently. For clusters, add --match.")


def _names(legend: "Legend") -> list[str]:
    """Return the name of each class that has one, after its id."""
    return [_title(label, each.name) for label, each in legend.items() if each.name != str(label)]


def _check_shared(table: "Confusion", known: "Legend", legend: "Legend", truth: str) -> None:
    if known.keys().isdisjoint(table.truth.tolist()):
        theirs = ", ".join(legend[label].name for label in table.truth[:8].tolist())
        ours = ", ".join(_title(label, each.name) for label, each in list(known.items())[:8])
        raise FlowtexError(
            f"{truth}: none of its classes ({theirs}) is one of the result's ({ours}). Name or "
            "number them alike, or add --match to pair them by their overlap."
        )


def _title(label: int, name: str) -> str:
    return name if name == str(label) else f"{label} {name}"


def _scores(raw: "Confusion", legend: "Legend", match: bool) -> dict[str, Any]:
    from flowtex.io.sinks.palette import name_of

    table = raw.matched() if match else raw
    columns = {key: getattr(table, key) for key in _BY_CLASS}
    classes = [
        {
            "id": label,
            "name": name_of(label, legend),
            "pixels": pixels,
            **{key: None if math.isnan(of[label]) else of[label] for key, of in columns.items()},
        }
        for label, pixels in table.support.items()
    ]
    return {
        "accuracy": table.accuracy,
        "mean_iou": table.mean_iou,
        "mean_recall": table.mean_recall,
        **({"purity": raw.purity, "matching": raw.matching()} if match else {}),
        "pixels": table.total,
        "classes": classes,
        "confusion": {
            "truth": table.truth.tolist(),
            "predicted": table.predicted.tolist(),
            "counts": table.counts.tolist(),
            "none": table.none,
        },
    }


def _show(scores: dict[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{100 * share:.2f}%"

    print(f"accuracy  {percent(scores['accuracy'])} of {scores['pixels']:,} labelled pixels")
    print(f"mean IoU  {percent(scores['mean_iou'])}")
    print(f"mean recall {percent(scores['mean_recall'])}")
    if "matching" in scores:
        print(f"purity    {percent(scores['purity'])}")
        print("matching  " + ", ".join(f"{a} -> {b}" for a, b in scores["matching"].items()))
    unlabelled, no_data = scores["left_out"]["unlabelled"], scores["left_out"]["no_data"]
    labelled = scores["pixels"] + no_data
    if unlabelled:
        share = percent(unlabelled / (labelled + unlabelled))
        print(f"left out  {unlabelled:,} pixels ({share}) that the truth does not label")
        if unlabelled > labelled:
            print("          If they are a background, --unlabelled none scores them as a class.")
    if no_data:
        share = percent(no_data / labelled)
        print(f"left out  {no_data:,} labelled pixels ({share}) where the result has no data")
    classes = scores["classes"]
    names = [_title(each["id"], each["name"]) for each in classes]
    print()
    print_table(
        ["class", ">pixels", ">IoU", ">precision", ">recall"],
        [
            [name, f"{each['pixels']:,}", *(percent(each[key]) for key in _BY_CLASS)]
            for name, each in zip(names, classes, strict=True)
        ],
    )
    matrix = scores["confusion"]
    if len(matrix["predicted"]) > _WIDEST_MATRIX:
        print("\nThe confusion matrix is too wide to print; --json has it.")
        return
    columns = ["none" if label == matrix["none"] else label for label in matrix["predicted"]]
    print()
    print_table(
        ["truth \\ predicted", *(f">{column}" for column in columns)],
        [
            [name, *(f"{n:,}" for n in row)]
            for name, row in zip(names, matrix["counts"], strict=True)
        ],
    )
