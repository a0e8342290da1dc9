"""This times a stroke, from lifting the brush to new labels, in the real window under Xvfb.

python benchmarks/window.py SUITES FOLDER [--side 32768] [--graph classify]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DRIVER = Path(__file__).parents[1] / "tests/paint/driver.py"
VIEW, STROKES = 512, 10


def scenario(user):
    from qtpy.QtCore import QTimer

    layers, ticks, shown = user.layers, [], []
    corner = layers.display.section.box.right // 2 // VIEW * VIEW
    user.look_at(corner + VIEW / 2, corner + VIEW / 2, VIEW)
    canvas = user.viewer.canvas.size
    user.viewer.scene.camera.zoom *= max(canvas) / min(canvas)
    layers.brush.layer.brush_size = 7
    user.wait()
    (timer := QTimer(interval=5)).timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    delays = []
    for n in range(2 + STROKES):
        user.choose(n % 2)
        x, y = corner + 80 + 300 * (n % 2) + 4 * n, corner + 40 + 30 * n
        user.drag((x, y), (x + 25, y + 10), (x + 40, y + 40))
        lifted, before = np.array([time.perf_counter(), time.process_time()]), len(shown)
        if n >= 2:
            user.until(lambda before=before: len(shown) > before)
            delays.append(shown[before] - lifted)
        user.wait()
        if n == 1:
            layers.results["prediction"].layer.events.set_data.connect(
                lambda _: shown.append(np.array([time.perf_counter(), time.process_time()]))
            )
    (wall, cpu), (longest, most) = np.median(delays, 0), np.max(delays, 0)
    print(f"stroke to labels: median {wall:.2f} s ({cpu:.2f} CPU s), longest {longest:.2f} s")
    print(f"most CPU time for a stroke: {most:.2f} s")
    print(f"longest pause of the window: {np.diff(ticks).max():.2f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def main():
    from large import large_image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", type=Path)
    parser.add_argument("folder", type=Path, help="where the image is made, and kept")
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--graph", default="classify")
    given = parser.parse_args()
    image = large_image(given.suites, given.folder, given.side)
    with tempfile.TemporaryDirectory() as scratch:
        driver = [sys.executable, DRIVER, f"{__file__}:scenario", "paint", image]
        options = ["--graph", given.graph, "--labels", f"{scratch}/a.strokes.zarr"]
        screen = ["xvfb-run", "-a", "-s", "-screen 0 1440x900x24 -noreset"]
        subprocess.run([*screen, *driver, *options, "--cache", scratch], check=True)


if __name__ == "__main__":
    main()
