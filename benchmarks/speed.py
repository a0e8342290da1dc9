"""Each graph against scikit-image and a random forest: file to file, two threads, in turn."""

import functools
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import peer
from large import FLOWTEX, large_image, measured, model
from suites import command_line, pairs, print_table

import flowtex
from flowtex.compute import evaluate as execute
from flowtex.io import sinks
from flowtex.store.inputs import Input

TARGETS = {"classify": 10, "segment": 5, "som": 4, "chromartex": 2}
TRAINED = ("classify", "chromartex")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--side", type=int, default=8192, help="a multiple of 1024")
    parser.add_argument("--keep", type=Path, help="a folder that keeps images and models")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        graphs = {n: model(given.suites, folder, n) if n in TRAINED else n for n in TARGETS}
        image, small = (large_image(given.suites, folder, side) for side in (given.side, 512))
        out = Path(scratch, "out.tif")

        def run(name: str, image: Path) -> object:
            return measured(
                *FLOWTEX, "run", graphs[name], image, "--workers", 2, "--no-cache", "-o", out
            )

        for name in graphs:  # Kernels are compiled once for each installation.
            run(name, small)
        peer.train(
            list(pairs(given.suites / "vistex-10", "train")), forest := Path(scratch, "forest")
        )
        theirs = measured(sys.executable, peer.__file__, forest, image, Path(scratch, "peer.tif"))
        megapixels = given.side**2 / 1e6

        def row(name: str, cost: object) -> tuple:
            figures = (f"{cost.cpu / megapixels:.2f}", f"{cost.peak / 1e9:.2f}")
            return name, cost.wall, *figures, theirs.wall / cost.wall, TARGETS.get(name)

        print_table(
            f"{given.side} x {given.side} RGB, file to file",
            ("", "seconds", "CPU s a megapixel", "peak GB", "times the peer's speed", "target"),
            (
                row(name, theirs if name == "peer" else run(name, image))
                for name in ("peer", *graphs)
            ),
        )
        print_table(
            "Shares of a run's CPU time, start-up apart, %",
            (
                "",
                "nodes",
                "decoding and encoding files",
                "the engine",
                "of which resampling and padding",
            ),
            ((name, *shares(graph, image, out)) for name, graph in graphs.items()),
        )
        starts = [
            ("`flowtex --help`", min(measured(*FLOWTEX, "--help").wall for _ in range(3)), 0.5),
            (
                "`classify` model, 512 px, no cache",
                min(run("classify", small).wall for _ in range(3)),
                3,
            ),
        ]
        print_table(
            "Start-up, best of three",
            ("", "seconds", "target"),
            [(n, f"{s:.2f}", t) for n, s, t in starts],
        )


def shares(graph: str | Path, image: Path, out: Path) -> tuple[float, ...]:
    """The engine's share is all that is neither a node's function nor a file format's code."""
    seconds: Counter[str] = Counter()

    def timed(kind: str, function: Callable, clock: Callable = time.thread_time) -> Callable:
        @functools.wraps(function)
        def wrapper(*arguments: object, **keywords: object) -> object:
            began = clock()
            try:
                return function(*arguments, **keywords)
            finally:
                seconds[kind] += clock() - began

        return wrapper

    pipeline = flowtex.load(graph)
    pipeline.write(image, out, roi=(0, 0, 1, 1), cache=False)  # Loads the kernels.
    with ExitStack() as patches:
        for node in pipeline.check().nodes:
            patches.enter_context(patch.object(node, "function", timed("nodes", node.function)))
        patches.enter_context(patch.object(Input, "read", timed("files", Input.read)))
        patches.enter_context(
            patch.object(sinks, "write", timed("files", sinks.write, time.process_time))
        )
        for name in ("mirrored", "rearranged"):
            patches.enter_context(
                patch.object(execute, name, timed("arrays", getattr(execute, name)))
            )
        began = time.process_time()
        pipeline.write(image, out, workers=2, cache=False)
        total = time.process_time() - began
    nodes, files, arrays = (100 * seconds[kind] / total for kind in ("nodes", "files", "arrays"))
    return nodes, files, 100 - nodes - files, arrays


if __name__ == "__main__":
    main()
