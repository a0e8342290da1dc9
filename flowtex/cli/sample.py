"""`flowtex sample`: random points at which to check a map."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError
from flowtex.summary import table
from flowtex.version import VERSION

if TYPE_CHECKING:
    from flowtex.cli.survey.class_map import ClassMap
    from flowtex.cli.survey.design import SamplingFrame
    from flowtex.io.image import ReadOptions, Source

_FARTHEST = 2048
_MUCH_AVOIDED = 0.1


def sample(
    mapped: Annotated[str, typer.Argument(metavar="MAP", help="A map of classes.")],
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="POINTS.gpkg", help="The points to write.")
    ],
    standard_error: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0.001, max=0.5, help="Wanted for the overall accuracy."),
    ] = 0.02,
    accuracy: Annotated[
        float, typer.Option(metavar="SHARE", min=0.01, max=0.99, help="That you expect of the map.")
    ] = 0.8,
    least: Annotated[
        int, typer.Option(metavar="N", min=2, max=10_000, help="The fewest points for any class.")
    ] = 50,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Picks the points.")] = 0,
    avoid: Annotated[
        list[str] | None,
        typer.Option(metavar="LABELS", help="Training labels on which no point lies. Repeatable."),
    ] = None,
    distance: Annotated[
        str | None,
        typer.Option(metavar="90m", help="To keep from those labels. A bare number is in pixels."),
    ] = None,
    unlabelled: o.Unlabelled = None,
    nodata: o.NoData = None,
    plane: o.Plane = None,
    axes: o.Axes = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw a stratified random sample of points at which to check a map."""
    from flowtex.api.opening import local_files
    from flowtex.api.options import Options
    from flowtex.api.writing import refuse_replacing
    from flowtex.cli.survey.class_map import ClassMap
    from flowtex.cli.survey.design import Avoided, SamplingFrame
    from flowtex.cli.survey.points import CLASS, write_points
    from flowtex.io.sinks.geopackage import GEOPACKAGE
    from flowtex.io.sinks.publish import check_place

    if out.suffix.lower() != ".gpkg":
        raise FlowtexError(f"{out}: the points are written as a GeoPackage. End the name in .gpkg.")
    if (distance or unlabelled) and not avoid:
        raise FlowtexError("--distance and --unlabelled go with --avoid, which names the labels.")
    options = Options.of(nodata=nodata, plane=plane, axes=axes)
    classes = ClassMap.open(mapped, options)
    refuse_replacing(local_files([*classes.info.files, *(avoid or ())]), out)
    check_place(out, GEOPACKAGE.tail, overwrite=overwrite)
    labels = [_labelled(each, classes, options.reading, unlabelled) for each in avoid or ()]
    frame = SamplingFrame.of(
        classes, Avoided(labels, _in_pixels(distance, classes) if distance else 0)
    )
    counts = frame.allocation(standard_error, accuracy, least)
    design = {"standard_error": standard_error, "accuracy": accuracy, "least": least, "seed": seed}
    record = {"version": VERSION, "name": "sample", "params": design}
    write_points(out, frame, frame.draw(counts, seed), record, overwrite)
    _show(frame, counts)
    print(
        f"\nwrote {sum(counts.values()):,} points to {out}. Fill in the true class of each in the "
        f"field '{CLASS}', and then run flowtex evaluate with --areas."
    )


def _labelled(
    labels: str, classes: "ClassMap", reading: "ReadOptions", unlabelled: str | None
) -> "Source":
    from flowtex.io.labels import open_labels, open_region
    from flowtex.io.labels.drawing import is_drawing

    if is_drawing(labels):  # Shapes count whatever their class.
        return open_region(labels, classes.info, reading)
    return open_labels([(labels, classes.info)], unlabelled=unlabelled, reading=reading)[0][0]


def _in_pixels(distance: str, classes: "ClassMap") -> int:
    """Convert a distance by the shorter side of the pixel at the map's centre."""

    from flowtex.io.units import Length

    try:
        length = Length.parse(distance)
    except ValueError:
        raise FlowtexError(f"--distance: {distance} is no length, such as 90m or 3.") from None
    if (value := length.to(classes.ground.unit)) is None:
        raise FlowtexError(
            f"--distance: {classes.info.name} does not say how large its pixels are. Give a bare "
            "number of pixels."
        )
    side = float(classes.ground.central_pixel().min()) if length.unit else 1
    if value > _FARTHEST * side:
        raise FlowtexError(f"--distance: {distance} is over the limit of {_FARTHEST:,} pixels.")
    return math.ceil(round(value / side, 6))


def _show(frame: "SamplingFrame", counts: dict[int, int]) -> None:
    from flowtex.io.sinks.palette import name_of

    (unit, size), whole, rows = frame.classes.area_unit(), sum(frame.mapped.values()), []
    for label, area in frame.mapped.items():
        name, avoided = name_of(label, frame.classes.legend), 1 - frame.areas[label] / area
        rows.append([label, name, f"{area / size:,.1f}", f"{area / whole:.2%}", counts[label]])
        if avoided > _MUCH_AVOIDED:
            logging.getLogger("flowtex").warning(
                f"{avoided:.0%} of the class '{name}' is avoided, so its points may be untypical."
            )
    print(table([">id", "class", f">mapped ({unit})", ">share", ">points"], rows))
