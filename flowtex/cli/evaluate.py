"""`flowtex evaluate`: score a result against the truth."""

import json
import math
from functools import partial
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
    predicted: Annotated[str, typer.Argument(help="A label image, as `run` writes it.")],
    truth: Annotated[str, typer.Argument(help="A mask or GeoJSON polygons. 0 is not scored.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")
    ] = False,
    match: Annotated[
        bool, typer.Option("--match", help="First pair clusters with true classes, one to one.")
    ] = False,
    class_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The polygons' property that is the class.")
    ] = None,
    plane: o.Plane = None,
    axes: o.Axes = None,
) -> None:
    """Score labels against the truth: accuracy, IoU for each class, and the confusion matrix."""
    from flowtex.api.options import Options
    from flowtex.io.labels import open_labels
    from flowtex.scores import confusion

    opened = partial(open_labels, reading=Options.of(plane=plane, axes=axes).reading, any_ids=True)
    (ours,), known = opened([(predicted, None)])
    # A cluster's number or colour says nothing of which class it is.
    (theirs,), legend = opened(
        [(truth, ours.info)], class_field=class_field, legend=None if match else known
    )
    table = confusion(ours, theirs)
    if not table.total:
        raise FlowtexError(f"{truth}: no pixel is labelled, so there is nothing to score.")
    scores = _scores(table, legend, match)
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    _show(scores)
    if not match and table.matched().accuracy > table.accuracy + 0.2:
        print("\nThe ids agree far better when paired differently. For clusters, add --match.")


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
        **({"purity": raw.purity, "matching": raw.matching()} if match else {}),
        "pixels": table.total,
        "classes": classes,
        "confusion": {
            "truth": table.truth.tolist(),
            "predicted": table.predicted.tolist(),
            "counts": table.counts.tolist(),
        },
    }


def _show(scores: dict[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{100 * share:.2f}%"

    print(f"accuracy  {percent(scores['accuracy'])} of {scores['pixels']:,} labelled pixels")
    print(f"mean IoU  {percent(scores['mean_iou'])}")
    if "matching" in scores:
        print(f"purity    {percent(scores['purity'])}")
        print("matching  " + ", ".join(f"{a} -> {b}" for a, b in scores["matching"].items()))
    classes = scores["classes"]
    names = [f"{each['id']} {each['name']}".removesuffix(f" {each['id']}") for each in classes]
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
    print()
    print_table(
        ["truth \\ predicted", *(f">{label or 'none'}" for label in matrix["predicted"])],
        [
            [name, *(f"{n:,}" for n in row)]
            for name, row in zip(names, matrix["counts"], strict=True)
        ],
    )
