"""`flowtex run` on CZI, ND2 and LIF files, against the same pixels in a tiled TIFF.

python benchmarks/instruments.py [--only WORD]

The graph is a threshold on a coarse blur, which costs less than reading. The ND2 and LIF files are
written by the functions of the tests, since no library writes those formats.
"""

import argparse
import runpy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from large import FLOWTEX, measured
from pylibCZIrw.czi import create_czi
from skimage import data
from suites import print_table

WRITERS = runpy.run_path(
    str(Path(__file__).parents[1] / "tests/io/test_reading/test_instruments.py")
)
SHAPES = {"plane": (1, 8192, 8192), "volume": (64, 1024, 1024)}
BLUR = """flowtex: 1
nodes:
  blurred: {use: gaussian_3d, in: image, with: {sigma: 4, coarsen: true}}
  total: {use: band_index, in: blurred}
  bright: {use: threshold, in: total, with: {level: 4000}}
outputs: {bright: bright}
"""


def stains(depth: int, height: int, width: int) -> np.ndarray:
    """Return two noisy channels of 12 bits, as `(z, channel, y, x)`."""
    picture = 16 * data.immunohistochemistry()[..., :2].transpose(2, 0, 1).astype(np.uint16)
    noise = np.random.default_rng(0).integers(16, size=(depth, 2, height, width), dtype=np.uint16)
    return noise + np.tile(picture, (1, height // 512, width // 512))


def write_tiff(path: Path, pixels: np.ndarray, compression: str | None = None) -> None:
    sizes = {"PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65, "PhysicalSizeZ": 2}
    layout = {"tile": (512, 512), "compression": compression, "compressionargs": {"level": 1}}
    tifffile.imwrite(path, pixels, metadata={"axes": "ZCYX", **sizes}, **layout)


def write_czi(path: Path, pixels: np.ndarray, compression: str, side: int = 2048) -> None:
    """Write a mosaic of fields of this side, which overlap by a tenth."""
    corners = range(0, max(pixels.shape[-1] - side // 10, 1), side - side // 10)
    with create_czi(str(path), compression_options=f"{compression}:") as file:
        for (z, c), top, left in product(np.ndindex(pixels.shape[:2]), corners, corners):
            field = pixels[z, c, top : top + side, left : left + side, None]
            file.write(np.ascontiguousarray(field), (left, top), {"Z": z, "C": c})
        file.write_metadata(scale_x=0.65e-6, scale_y=0.65e-6, scale_z=2e-6)


FILES: dict[str, tuple[str, Callable[[Path, np.ndarray], None]]] = {
    "Tiled TIFF": ("ome.tif", write_tiff),
    "CZI mosaic": ("czi", partial(write_czi, compression="uncompressed")),
    "ND2": ("nd2", WRITERS["write_nd2"]),
    "LIF": ("lif", WRITERS["write_lif"]),
    "Tiled TIFF, zstd": ("ome.tif", partial(write_tiff, compression="zstd")),
    "CZI mosaic, zstd": ("czi", partial(write_czi, compression="zstd1")),
    "Tiled TIFF, deflate": ("ome.tif", partial(write_tiff, compression="zlib")),
    "ND2, deflate": ("nd2", partial(WRITERS["write_nd2"], compressed=True)),
}


def rows(folder: Path, only: str) -> Iterator[list[object]]:
    (graph := folder / "blur.yaml").write_text(BLUR)
    for name, (suffix, write) in ((name, each) for name, each in FILES.items() if only in name):
        row: list[object] = [name]
        for kind, shape in SHAPES.items():
            if not (path := folder / f"{name} {kind}.{suffix}").exists():
                write(path, stains(*shape))
            options = "--no-cache", "--workers", 2, "-o", folder / "out.zarr"
            cost = measured(*FLOWTEX, "run", graph, path, *options)
            row += [cost.cpu, cost.peak // 10**6]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a word in the names of the files to time")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the files")
    given = parser.parse_args()
    header = "File", "A plane, CPU s", "Peak MB", "A volume, CPU s", "Peak MB"
    with tempfile.TemporaryDirectory() as scratch:
        print_table("Whole commands", header, rows(given.keep or Path(scratch), given.only))


if __name__ == "__main__":
    main()
