"""From lifting the brush to new labels on screen, through the real window under Xvfb.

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

HAND = Path(__file__).parents[1] / "tests/paint/hand.py"
VIEW, STROKES = 512, 10


def sitting(hand):
    from qtpy.QtCore import QTimer

    stage, ticks, shown = hand.panel.stage, [], []
    corner = stage.picture.info.width // 2 // VIEW * VIEW
    hand.look_at(corner + VIEW / 2, corner + VIEW / 2, VIEW)
    canvas = hand.viewer.canvas.size
    hand.viewer.scene.camera.zoom *= max(canvas) / min(canvas)
    stage.brush.layer.brush_size = 7
    hand.wait()
    (timer := QTimer(interval=5)).timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    delays = []
    for n in range(2 + STROKES):
        hand.choose(n % 2)
        x, y = corner + 80 + 300 * (n % 2) + 4 * n, corner + 40 + 30 * n
        hand.drag((x, y), (x + 25, y + 10), (x + 40, y + 40))
        lifted, before = np.array([time.perf_counter(), time.process_time()]), len(shown)
        if n >= 2:
            hand.until(lambda before=before: len(shown) > before)
            delays.append(shown[before] - lifted)
        hand.wait()
        if n == 1:
            stage.results["prediction"].layer.events.set_data.connect(
                lambda _: shown.append(np.array([time.perf_counter(), time.process_time()]))
            )
    (wall, cpu), (longest, _) = np.median(delays, 0), np.max(delays, 0)
    print(f"stroke to labels: median {wall:.2f} s ({cpu:.2f} CPU s), longest {longest:.2f} s")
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
        hand = [sys.executable, HAND, f"{__file__}:sitting", "paint", image]
        options = ["--graph", given.graph, "--labels", f"{scratch}/a.strokes.zarr"]
        screen = ["xvfb-run", "-a", "-s", "-screen 0 1440x900x24 -noreset"]
        subprocess.run([*screen, *hand, *options, "--cache", scratch], check=True)


if __name__ == "__main__":
    main()
