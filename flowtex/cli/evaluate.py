"""`flowtex evaluate`: score a result against the truth."""

import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError
from flowtex.summary import table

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
    zero_is_a_class = (unlabelled or "").strip().lower() == "none"
    result_planes, result_legend, on_record = open_prediction(
        predicted, reading, "all" if zero_is_a_class else "nothing"
    )
    # If the result has no names to match the shapes' classes by, they are numbered alphabetically.
    by_order = not match and is_drawing(truth) and not _names(result_legend)
    if result_planes[1:]:
        check_by_plane(truth, result_planes[0].info, reading)
    true_planes, legend = read_labels(
        [(truth, plane.info) for plane in result_planes],
        class_field=class_field,
        unlabelled=unlabelled,
        legend={} if match or by_order else result_legend,
        reading=reading,
        scoring=True,
        on_record=on_record,
    )
    labelled = sum(map(confusion, result_planes, true_planes), Confusion())
    matrix = labelled.mapped()
    if not labelled.total:
        raise FlowtexError(f"{truth}: no pixel is labelled, so there is nothing to score.")
    if not matrix.total:
        raise FlowtexError(f"{predicted}: it has no data wherever {truth} has a label.")
    if result_legend and not match and (on_record or _names(legend)):
        _check_any_class_is_shared(matrix, result_legend, legend, truth)
    if by_order and (names := _names(legend)):
        logging.getLogger("flowtex").warning(
            f"{predicted} names no classes, so those of {truth} are taken in alphabetical order: "
            f"{', '.join(names[:8])}. If its ids mean otherwise, add --match."
        )
    left_out = {
        "unlabelled": result_planes[0].info.box.area * len(result_planes) - labelled.total,
        "no_data": labelled.total - matrix.total,
    }
    scores = _scores(matrix, legend, match) | {"left_out": left_out}
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    _show(scores)
    better = matrix.accuracy + 0.2
    if (
        not match
        and len(matrix.predicted) > 1
        and matrix.purity > better
        and matrix.matched().accuracy > better
    ):
        print("\nThe ids agree far better when paired differently. For clusters, add --match.")


def _names(legend: "Legend") -> list[str]:
    """Return the name of each class that has one, after its id."""
    return [_title(label, each.name) for label, each in legend.items() if each.name != str(label)]


def _check_any_class_is_shared(
    matrix: "Confusion", result_legend: "Legend", legend: "Legend", truth: str
) -> None:
    if result_legend.keys().isdisjoint(matrix.truth.tolist()):
        theirs = ", ".join(legend[label].name for label in matrix.truth[:8].tolist())
        ours = ", ".join(
            _title(label, each.name) for label, each in list(result_legend.items())[:8]
        )
        raise FlowtexError(
            f"{truth}: none of its classes ({theirs}) is one of the result's ({ours}). Name or "
            "number them alike, or add --match to pair them by their overlap."
        )


def _title(label: int, name: str) -> str:
    return name if name == str(label) else f"{label} {name}"


def _scores(raw: "Confusion", legend: "Legend", match: bool) -> dict[str, Any]:
    from flowtex.io.sinks.palette import name_of

    matrix = raw.matched() if match else raw
    columns = {key: getattr(matrix, key) for key in _BY_CLASS}
    classes = [
        {
            "id": label,
            "name": name_of(label, legend),
            "pixels": pixels,
            **{key: None if math.isnan(of[label]) else of[label] for key, of in columns.items()},
        }
        for label, pixels in matrix.support.items()
    ]
    return {
        "accuracy": matrix.accuracy,
        "mean_iou": matrix.mean_iou,
        "mean_recall": matrix.mean_recall,
        **({"purity": raw.purity, "matching": raw.matching()} if match else {}),
        "pixels": matrix.total,
        "classes": classes,
        "confusion": {
            "truth": matrix.truth.tolist(),
            "predicted": matrix.predicted.tolist(),
            "counts": matrix.counts.tolist(),
            "none": matrix.none,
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
    rows = [
        [name, f"{each['pixels']:,}", *(percent(each[key]) for key in _BY_CLASS)]
        for name, each in zip(names, classes, strict=True)
    ]
    print("", table(["class", ">pixels", ">IoU", ">precision", ">recall"], rows), sep="\n")
    matrix = scores["confusion"]
    if len(matrix["predicted"]) > _WIDEST_MATRIX:
        print("\nThe confusion matrix is too wide to print; --json has it.")
        return
    columns = ["none" if label == matrix["none"] else label for label in matrix["predicted"]]
    rows = [
        [name, *(f"{n:,}" for n in row)] for name, row in zip(names, matrix["counts"], strict=True)
    ]
    print("", table(["truth \\ predicted", *(f">{column}" for column in columns)], rows), sep="\n")
