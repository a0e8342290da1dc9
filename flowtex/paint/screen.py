"""This module checks that a window can open. Otherwise Qt would abort with its own message."""

import importlib.util
import os
import subprocess
import sys

from flowtex.errors import FlowtexError

_TRIAL = """
from qtpy.QtGui import QGuiApplication, QOpenGLContext
application = QGuiApplication([])
raise SystemExit(0 if QOpenGLContext().create() else "OpenGL is not available")
"""
DEBIAN_PACKAGES = (
    "libdbus-1-3 libegl1 libfontconfig1 libgl1 libgl1-mesa-dri libglib2.0-0 libgssapi-krb5-2 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0"
)
_INSTALL = "Install it with: pip install 'flowtex[napari]', or in a checkout '.[napari]'."
_ELSEWHERE = (
    "Run it on a desktop, or through `ssh -X`. Without a window, `flowtex train` takes a mask or "
    "shapes from any paint program."
)


def check_screen() -> None:
    if not importlib.util.find_spec("napari"):
        raise FlowtexError(f"`paint` needs napari. {_INSTALL}")
    if not any(map(importlib.util.find_spec, ("PySide6", "PyQt6"))):
        raise FlowtexError(f"`paint` needs Qt 6 for napari. {_INSTALL}")
    if sys.platform != "linux":
        return
    if not (display := os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise FlowtexError(f"`paint` opens a window, and there is no display. {_ELSEWHERE}")
    trial = subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True, text=True)
    if not trial.returncode:
        return
    if "could not connect to display" in trial.stderr:
        raise FlowtexError(f"the display {display} does not answer. {_ELSEWHERE}")
    lines = trial.stderr.strip().splitlines() or ["it gave no reason"]
    cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    raise FlowtexError(
        f"Qt cannot open a window ({cause}). On Debian or Ubuntu, its libraries come with: "
        f"apt install {DEBIAN_PACKAGES}"
    )
