"""What `flowtex train` prints of a training."""

from typing import TYPE_CHECKING

from flowtex.cli.tables import print_table

if TYPE_CHECKING:
    from flowtex.io.image import Legend
    from flowtex.learn.training import Training


def summarise(training: "Training", legend: "Legend") -> None:
    scores = training.held_out
    recall = scores.recall if scores else {}
    rows = [
        (n, each.name, f"{training.pixels.get(n, 0):,}", f"{recall[n]:.1%}" if n in recall else "")
        for n, each in legend.items()
    ]
    print_table((">id", "class", ">labelled pixels", ">held-out recall"), rows)
    if scores:
        print(f"\nheld-out accuracy: {scores.accuracy:.1%} on {scores.total:,} pixels")
    for number, cause in training.too_few.items():
        print(f"too few labels for class {number} ({legend[number].name}): {cause}")
