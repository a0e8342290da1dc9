"""Large images: memory and time by size, workers and schedulers, kills, and cached reruns."""

import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from large import FLOWTEX, Cost, large_image, measured, model
from suites import command_line, print_table

import flowtex
from flowtex.run.native import ALLOCATOR

SIDES = {16: 4096, 160: 12_650, 1000: 31_623}
KILLS = 20
ROUNDS = 2


@dataclass(frozen=True)
class Bench:
    suites: Path
    folder: Path
    scratch: Path

    def graph(self, name: str) -> str | Path:
        return name if name == "som" else model(self.suites, self.folder, name)

    def command(self, name: str, side: int, out: str, *options: object) -> list[str]:
        image, cache = large_image(self.suites, self.folder, side), self.scratch / "cache"
        options += () if "--no-cache" in options else ("--cache", cache)
        arguments = ("run", self.graph(name), image, "-o", self.scratch / out)
        return list(map(str, (*FLOWTEX, *arguments, *options)))

    def cold(self, *arguments: object) -> Cost:
        shutil.rmtree(self.scratch / "cache", ignore_errors=True)
        return measured(*self.command(*arguments))

    def same(self, first: str, second: str) -> bool:
        return filecmp.cmp(self.scratch / first, self.scratch / second, shallow=False)


def sizes(bench: Bench, jobs: list[tuple[str, int]]) -> Iterator[tuple]:
    for name, size in jobs:
        job = (name, SIDES[size], "out.tif", "--memory", "2GB")
        image = large_image(bench.suites, bench.folder, SIDES[size])
        planned = flowtex.load(bench.graph(name)).plan(image, memory="2GB", cache=False).memory
        first, again = bench.cold(*job), measured(*bench.command(*job))
        each = (f"{seconds * 1e6 / SIDES[size] ** 2:.2f}" for seconds in (first.wall, first.cpu))
        memory = (f"{count / 1e9:.2f}" for count in (first.peak, planned))
        yield (
            name,
            size,
            first.wall,
            *each,
            *memory,
            f"{again.wall:.1f} s, {again.wall / first.wall:.1%}",
        )


def print_sizes(bench: Bench, jobs: list[tuple[str, int]]) -> None:
    header = (
        "graph|megapixels|seconds|s a megapixel|CPU s a megapixel|peak GB|planned GB|cached rerun"
    )
    print_table("Under --memory 2GB", header.split("|"), sizes(bench, jobs))


def memory(bench: Bench) -> None:
    print_sizes(bench, [(name, size) for name in ("som", "chromartex") for size in (16, 160)])


def gigapixel(bench: Bench) -> None:
    print_sizes(bench, [("som", 1000)])


def workers(bench: Bench) -> None:
    """The ways take turns, and each counts at its best, since a shared machine's speed drifts."""

    def timed(out: str, *options: object) -> float:
        return measured(*bench.command("chromartex", 8192, out, "--no-cache", *options)).wall

    def apart(out: str) -> float:
        """What the machine itself gains from its second core, when nothing at all is shared."""
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(lambda name: timed(name, "--workers", 1), [out, "other.tif"])) / 2

    with cluster(bench.scratch) as address:
        ways = {
            "one thread": lambda out: timed(out, "--workers", 1),
            "two threads": lambda out: timed(out, "--workers", 2),
            "two processes": lambda out: timed(out, "--workers", 2, "--scheduler", "processes"),
            "two workers of a cluster": lambda out: timed(out, "--scheduler", address),
            "two separate one-thread runs at once, each": apart,
        }
        rounds = [[way(f"{n}.tif") for n, way in enumerate(ways.values())] for _ in range(ROUNDS)]
    best = np.min(rounds, axis=0)
    rows = (
        (title, best[n], f"{best[0] / best[n]:.2f}", bench.same("0.tif", f"{n}.tif"))
        for n, title in enumerate(ways)
    )
    header = ("", "seconds", "speed-up", "same bytes")
    print_table(f"A chromartex model on 8192 x 8192, best of {ROUNDS}", header, rows)


@contextmanager
def cluster(folder: Path) -> Iterator[str]:
    from distributed import Client

    # docs/how-to/large-images.md advises these variables.
    os.environ.update({name: str(value) for name, (_, value) in ALLOCATOR.items()})
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1"]
    with ExitStack() as stack:
        for role in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *role, *common, "--scheduler-file", file]
            stack.callback(
                stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate
            )
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(2)
            address = client.scheduler.address
        yield address


def kills(bench: Bench) -> None:
    """A tile is redone if its chunk's file is written a second time."""
    side, out = SIDES[160], bench.scratch / "killed.tif"
    clean = bench.cold("som", side, "clean.tif")
    start_up = measured(*bench.command("som", 512, "small.tif")).wall
    shutil.rmtree(bench.scratch / "cache")
    random, written = np.random.default_rng(0), {}
    killed = partial = redone = 0

    def take_stock() -> None:
        nonlocal partial, redone
        partial += out.exists() and not bench.same("clean.tif", out.name)
        for chunk in (bench.scratch / "cache").glob("entries/*/c.*[0-9]"):
            redone += written.get(chunk, chunk.stat().st_mtime_ns) != chunk.stat().st_mtime_ns
            written[chunk] = chunk.stat().st_mtime_ns

    command = bench.command("som", side, out.name)
    while killed < KILLS:
        # The pass that samples is kept only when whole, so the first lives must be able to span it.
        longest = start_up + clean.wall * (1 / 12 if written else 1 / 3)
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            time.sleep(random.uniform(0.2, 1) * longest)
            killed += process.poll() is None
            process.kill()
        take_stock()
    before = len(written)
    measured(*command)
    take_stock()
    header = "kills|tiles done before the last run|of|tiles redone|partial outputs|same bytes"
    row = (killed, before, len(written), redone, partial, bench.same("clean.tif", out.name))
    print_table(f"som on {side} x {side}, killed at random moments", header.split("|"), [row])


def planning(bench: Bench) -> None:
    huge = bench.scratch / "huge.zarr"
    layout = {"chunks": (3, 1024, 1024), "dimension_names": ("channel", "y", "x")}
    zarr.create_array(huge, shape=(3, 100_000, 100_000), dtype="u1", overwrite=True, **layout)
    crop = ("--roi", "50000,50000,512,512", "--no-cache", "-o", bench.scratch / "crop.png")
    commands = {
        "`plan som`": ("plan", "som", huge),
        "`plan` of a chromartex model": ("plan", bench.graph("chromartex"), huge),
        "`run` of that model with a 512 px `--roi`": (
            "run",
            bench.graph("chromartex"),
            huge,
            *crop,
        ),
    }
    rows = ((title, measured(*FLOWTEX, *command).wall) for title, command in commands.items())
    print_table("100,000 x 100,000", ("", "seconds"), rows)


def main() -> None:
    sections = {each.__name__: each for each in (memory, workers, kills, planning, gigapixel)}
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--keep", type=Path, help="a folder that keeps images and models")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.suites, given.keep or Path(scratch), Path(scratch))
        for name in ("som", "chromartex"):  # Kernels are compiled once for each installation.
            bench.cold(name, 512, "out.tif")
        for name in given.only:
            sections[name](bench)


if __name__ == "__main__":
    main()
