"""Each graph against scikit-image and a random forest, and then all else that users call."""

import json
import sys
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import metered
import numpy as np
import peer
import tifffile
from large import FLOWTEX, TILE, Cost, large_image, measured, model
from PIL import Image
from suites import command_line, pairs, print_table

import flowtex

EVERY_VIEW = "classify, every view"
GRAPHS = ("classify", EVERY_VIEW, "segment", "som", "chromartex")
TRAINED = ("classify", "chromartex")
FORMATS = (".tif", ".ome.tif", ".png", ".zarr", ".ome.zarr", ".geojson", ".csv")
BATCH = 300
ENTRIES = 20_000
_LAZY = """
import sys, flowtex
flowtex.load(sys.argv[1]).run(sys.argv[2], workers=2, cache=False).labels.values
"""


@dataclass(frozen=True)
class Bench:
    suites: Path
    folder: Path
    scratch: Path

    def graph(self, name: str) -> str | Path:
        if name != EVERY_VIEW:
            return model(self.suites, self.folder, name) if name in TRAINED else name
        pipeline, path = flowtex.load(self.graph("classify")), self.scratch / "every-view.ftx"
        vote = pipeline.model.learned["vote", None]
        vote["weight"] = vote["weight"].clip(0.1)
        pipeline.save(path)
        return path

    def run(self, name: str, *arguments: object, out: str = "out.tif") -> Cost:
        cache = () if "--cache" in arguments else ("--no-cache",)
        options = "--workers", 2, *cache, "-o", self.scratch / out
        return measured(*FLOWTEX, "run", self.graph(name), *arguments, *options)

    def tissue(self, side: int) -> np.ndarray:
        """Crops of the `glas` slides side by side. No graph's speed was tuned on them."""
        slides = (image for image, _ in pairs(self.suites / "glas"))
        crops = [each[:TILE, :TILE] for each in slides if min(each.shape[:2]) >= TILE]
        picks = np.random.default_rng(0).integers(0, len(crops), (side // TILE,) * 2)
        return np.vstack([np.hstack([crops[pick] for pick in row]) for row in picks])

    def saved(self, name: str, pixels: np.ndarray) -> Path:
        tile = (min(TILE, len(pixels) + -len(pixels) % 16), TILE)
        kind = "rgb" if pixels.shape[-1] == 3 else "minisblack"
        path = self.scratch / name
        tifffile.imwrite(path, pixels, tile=tile, photometric=kind, planarconfig="contig")
        return path


def against_the_peer(bench: Bench, side: int) -> None:
    image, small = (large_image(bench.suites, bench.folder, each) for each in (side, TILE))
    megapixels, note = side**2 / 1e6, bench.scratch / "seconds.json"
    peer.train(list(pairs(bench.suites / "vistex-10", "train")), forest := bench.scratch / "forest")
    theirs = measured(sys.executable, peer.__file__, forest, image, bench.scratch / "peer.tif")
    costs, shares = {"peer": theirs}, []
    for name in GRAPHS:
        bench.run(name, small)  # Kernels are compiled once for each installation.
        options = "--workers", 2, "--no-cache", "-o", bench.scratch / "out.tif"
        command = sys.executable, metered.__file__, note, "run", bench.graph(name), image
        costs[name] = measured(*command, *options)
        whole, nodes, files = map(json.loads(note.read_text()).get, ("all", "nodes", "files"))
        parts = nodes, files, whole - nodes - files
        shares.append((name, *(f"{part / megapixels:.3f}" for part in parts)))
    print_table(
        f"{side} x {side} RGB, file to file",
        ("", "seconds", "CPU s a megapixel", "peak GB", "times the peer's speed", "in CPU time"),
        (
            (
                name,
                cost.wall,
                f"{cost.cpu / megapixels:.2f}",
                f"{cost.peak / 1e9:.2f}",
                theirs.wall / cost.wall,
                theirs.cpu / cost.cpu,
            )
            for name, cost in costs.items()
        ),
    )
    header = "", "nodes", "decoding and encoding files", "the engine"
    print_table("CPU seconds a megapixel, start-up apart", header, shares)


def calls(bench: Bench, side: int) -> Iterator[tuple[str, Cost]]:
    pixels, scratch = bench.tissue(side), bench.scratch
    image, cache = bench.saved("tissue.tif", pixels), ("--cache", scratch / "cache")
    yield "`run`, a `classify` model", bench.run("classify", image, *cache)
    for suffix in FORMATS:
        yield (
            f"The same from the cache, to `{suffix}`",
            bench.run("classify", image, *cache, out=f"again{suffix}"),
        )
    report = "--report", scratch / "report.html"
    yield "The same from the cache, with `--report`", bench.run("classify", image, *cache, *report)
    yield "`evaluate`", measured(*FLOWTEX, "evaluate", scratch / "out.tif", scratch / "again.png")
    yield "The lazy API", measured(sys.executable, "-c", _LAZY, bench.graph("classify"), image)
    strip = np.hstack(np.split(pixels[: side // 50 * 50], side // 50))
    yield "A strip 50 px high", bench.run("classify", bench.saved("strip.tif", strip))
    yield "`run segment`", bench.run("segment", image)
    bands = np.dstack([np.roll(pixels[..., band % 3], band, 1) for band in range(13)])
    yield "`run segment`, 13 bands", bench.run("segment", bench.saved("bands.tif", bands))
    strokes = np.zeros((side, side), np.uint8)
    for place in range(8):  # Short strokes down the diagonal, on dark and on bright tissue.
        stroke = np.s_[place * side // 8 + 20 :, place * side // 8 :]
        strokes[stroke][:4, :60] = 1 + (pixels[stroke][:4, :60, 1] > np.median(pixels[::8, ::8, 1]))
    Image.fromarray(strokes).save(scratch / "strokes.png")
    labelled = "--image", image, "--labels", scratch / "strokes.png", "--unlabelled", 0
    options = "--workers", 2, "--no-cache", "-o", scratch / "strokes.ftx"
    yield (
        "`train classify`, eight strokes",
        measured(*FLOWTEX, "train", "classify", *labelled, *options),
    )


def batches(bench: Bench) -> Iterator[tuple[str, str]]:
    pixels, images = bench.tissue(5 * TILE), []
    for number in range(BATCH):
        images.append(bench.scratch / f"small-{number}.png")
        Image.fromarray(pixels[number // 20 * 128 :, number % 20 * 128 :][:128, :128]).save(
            images[-1]
        )
    for entries in (0, ENTRIES):
        cache = bench.scratch / f"cache-{entries}"
        for _ in range(entries):
            (entry := cache / "entries" / uuid.uuid4().hex).mkdir(parents=True)
            (entry / "c.0.0").write_bytes(b"0")
        bench.run("classify", bench.saved("first.tif", pixels[:9, :9]), "--cache", cache)
        cost = bench.run("classify", *images, "--cache", cache, out=f"{entries}/{{stem}}.png")
        yield f"{entries:,}", f"{cost.cpu / BATCH:.3f}"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--side", type=int, default=8192, help="a multiple of 2048")
    parser.add_argument("--keep", type=Path, help="a folder that keeps images and models")
    parser.add_argument("--only", choices=("peer", "calls", "batches"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.suites, given.keep or Path(scratch), Path(scratch))
        if given.only in (None, "peer"):
            against_the_peer(bench, given.side)
        if given.only in (None, "calls"):
            sides = TILE, given.side // 2
            columns = [f"{side} px, {what}" for side in sides for what in ("seconds", "CPU s")]
            rows = zip(*(list(calls(bench, side)) for side in sides), strict=True)
            print_table(
                "Whole commands on tissue, with two threads",
                ("", *columns, f"{sides[1]} px, peak GB"),
                (
                    (name, small.wall, small.cpu, large.wall, large.cpu, f"{large.peak / 1e9:.2f}")
                    for (name, small), (_, large) in rows
                ),
            )
            print(f"\n`flowtex --help` takes {measured(*FLOWTEX, '--help').wall:.2f} s.")
        if given.only in (None, "batches"):
            title = f"{BATCH} images of 128 px in one command, with a `classify` model"
            print_table(title, ("Entries in the cache", "CPU s an image"), batches(bench))


if __name__ == "__main__":
    main()
