"""A U-Net of half a million weights over a large image, file to file, in three programs.

python networks.py FOLDER [--side 8192] [--bioimageio PYTHON]

PYTHON is an interpreter that has bioimageio.core and onnxruntime. All three run the same ONNX file
with two threads, and write the same tiled, deflated TIFF.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

WORKERS = 2
WINDOW, HALO = 1024, 48
"""These are for the peers. flowtex chooses its own window, and measures the same halo."""
TIFF = {"tile": (512, 512), "compression": "deflate", "compressionargs": {"level": 1}}
inside: list[float] = []


def time_the_runtime() -> None:
    import onnxruntime

    run = onnxruntime.InferenceSession.run

    def timed(*arguments: object) -> object:
        began = time.thread_time()
        try:
            return run(*arguments)
        finally:
            inside.append(time.thread_time() - began)

    onnxruntime.InferenceSession.run = timed


def with_flowtex(folder: Path, image: Path, out: Path, *options: str) -> None:
    from flowtex import cli

    def run_command(_: list[str], run_command=cli.run_command, **keywords: object) -> None:
        time_the_runtime()  # Libraries must not load before `main` has set the process up.
        arguments = "run", folder / "model", image, "-o", out, "--workers", WORKERS, "--no-cache"
        try:
            run_command([*map(str, arguments), *options], **keywords)
        finally:
            report(out)

    cli.run_command = run_command
    cli.main()


def with_dask(folder: Path, image: Path, out: Path, threads: str) -> None:
    """Run it as a user of Dask would who knows the network's reach and strides."""
    import dask.array as da
    import numpy as np
    import onnxruntime
    import tifffile
    import zarr

    time_the_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(folder / "model" / "weights.onnx", options)
    chunk = WINDOW - 2 * HALO

    def predict(block: np.ndarray) -> np.ndarray:
        logits = session.run(None, {"input": block[None] / np.float32(255)})[0][0]
        return 1 / (1 + np.exp(-logits))

    pixels = zarr.open(tifffile.imread(image, aszarr=True), mode="r")
    bands = da.from_array(pixels, (chunk, chunk, 3)).transpose(2, 0, 1)
    made = bands.map_overlap(
        predict, (0, HALO, HALO), "none", meta=np.empty((0, 0, 0), "f4"), allow_rechunk=False
    )
    # A TIFF cannot be written from several tasks, so the result is held whole.
    result = made.compute(num_workers=WORKERS)
    tifffile.imwrite(out, result, maxworkers=WORKERS, **TIFF)
    report(out)


def with_bioimageio(folder: Path, image: Path, out: Path) -> None:
    import tifffile
    from bioimageio.core import Tensor, predict
    from bioimageio.spec import load_model_description

    model = load_model_description(folder / "model" / "rdf.yaml", perform_io_checks=False)
    pixels = Tensor(tifffile.imread(image).transpose(2, 0, 1)[None], ("batch", "channel", "y", "x"))
    made = predict(model=model, inputs={"input": pixels}, blocksize_parameter=(WINDOW - 128) // 8)
    tifffile.imwrite(out, made.members["output"].data.values[0], maxworkers=WORKERS, **TIFF)
    report(out)


def report(out: Path) -> None:
    out.with_suffix(".json").write_text(json.dumps(sum(inside)))


def prepare(folder: Path, side: int) -> Path:
    """Write the model and the image, and return the image's path."""
    import numpy as np
    import onnx
    import tifffile
    from onnx_unet import unet
    from skimage import data

    def tensor(name: str, channels: list[str], **space: object) -> dict:
        axes = [{"type": "batch"}, {"type": "channel", "channel_names": channels}]
        for axis in "yx":
            same = {"size": {"tensor_id": "input", "axis_id": axis}}
            axes.append({"type": "space", "id": axis, **same, **space})
        return {"id": name, "axes": axes}

    scaling = [{"id": "scale_linear", "kwargs": {"gain": 1 / 255}}]
    taken = tensor("input", ["red", "green", "blue"], size={"min": 128, "step": 8})
    description = {
        "format_version": "0.5.6",
        "type": "model",
        "name": "A U-Net with random weights",
        "inputs": [taken | {"preprocessing": scaling}],
        "outputs": [tensor("output", ["p"], halo=HALO) | {"postprocessing": [{"id": "sigmoid"}]}],
        "weights": {"onnx": {"source": "weights.onnx", "opset_version": 17}},
    }
    (folder / "model").mkdir(parents=True, exist_ok=True)
    (folder / "model" / "rdf.yaml").write_text(json.dumps(description))
    network = unet(["n", 3, "h", "w"], widths=(16, 32, 64, 128), classes=1)
    onnx.save(network, folder / "model" / "weights.onnx")
    if not (path := folder / f"tissue-{side}.tif").exists():
        pixels = np.tile(data.immunohistochemistry(), (side // 512, side // 512, 1))
        tifffile.imwrite(path, pixels, tile=(512, 512))
    return path


def main() -> None:
    import numpy as np
    import tifffile
    from large import measured

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--bioimageio")
    given = parser.parse_args()
    image, out = prepare(given.folder, given.side), given.folder / "out.tif"
    runs = {
        "flowtex": (sys.executable, "with_flowtex"),
        "flowtex --memory 1.5GB": (sys.executable, "with_flowtex", "--memory", "1.5GB"),
        "dask.array.map_overlap": (sys.executable, "with_dask", "1"),
        "the same, with ONNX Runtime's own threads": (sys.executable, "with_dask", "0"),
        "bioimageio.core": (given.bioimageio, "with_bioimageio"),
    }
    print("| Program | CPU s | Outside ONNX Runtime | Peak memory | Largest difference |")
    first = None
    for name, (python, function, *options) in runs.items():
        if not python:
            continue
        out.unlink(missing_ok=True)
        cost = measured(python, __file__, function, given.folder, image, out, *options)
        outside = 1 - json.loads(out.with_suffix(".json").read_text()) / cost.cpu
        # The programs treat the image's edge in different ways.
        result = tifffile.imread(out).squeeze()[64:-64, 64:-64]
        first = result if first is None else first
        # The time of ONNX Runtime's own threads cannot be told from the rest.
        share = f"{outside:.1%}" if function == "with_flowtex" or options == ["1"] else ""
        row = f"{cost.cpu:.1f} | {share} | {cost.peak / 1e9:.2f} GB"
        print(f"| {name} | {row} | {np.abs(result - first).max():.1g} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1].startswith("with_"):
        globals()[sys.argv[1]](*map(Path, sys.argv[2:5]), *sys.argv[5:])
    else:
        main()
