"""What `flowtex train` prints of a training."""

from typing import TYPE_CHECKING

from flowtex.cli.tables import print_table

if TYPE_CHECKING:
    from flowtex.io.image import Legend
    from flowtex.learn.findings import Training


def summarise(training: "Training", legend: "Legend") -> None:
    from flowtex.io.legend import file_id
    from flowtex.learn.outlines.fitting import OutlineTraining

    if isinstance(training, OutlineTraining):
        print(*training.summary(), *training.advice(legend), sep="\n")
        return
    scores = training.held_out
    recall = {n: f"{each:.1%}" for n, each in scores.recall.items()} if scores else {}
    rows = [
        (file_id(n, legend), each.name, f"{training.pixels.get(n, 0):,}", recall.get(n, ""))
        for n, each in legend.items()
    ]
    print_table((">id", "class", f">labelled {training.unit}", ">held-out recall"), rows)
    if scores:
        print(f"\nheld-out mean recall: {scores.mean_recall:.1%}, holding out {training.held_as}")
        print(f"held-out accuracy: {scores.accuracy:.1%} on {scores.total:,} {training.unit}")
    if training.calibration_error is not None:
        print(f"calibration error of `confidence`: {100 * training.calibration_error:.1f} points")
    for line in training.advice(legend):
        print(line)
