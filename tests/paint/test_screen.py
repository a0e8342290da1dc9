import importlib.util
import subprocess
import sys

import pytest


def installed(monkeypatch, *names):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name in names)


@pytest.mark.parametrize(("present", "lacking"), [((), "napari"), (("napari",), "Qt 6")])
def test_it_says_what_to_install(present, lacking, cli, monkeypatch):
    installed(monkeypatch, *present)
    code, said = cli("paint", "a.png")
    assert code == 2 and f"needs {lacking}" in said and "flowtex[napari]" in said


@pytest.mark.skipif(sys.platform != "linux", reason="others always have a display")
def test_it_says_what_to_do_without_a_display(cli, monkeypatch):
    installed(monkeypatch, "napari", "PySide6")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    code, said = cli("paint", "a.png")
    assert code == 2 and "no display" in said and "ssh -X" in said


def test_only_the_window_imports_napari():
    modules = "flowtex.cli, flowtex.paint.opening, flowtex.paint.preview, flowtex.paint.batch"
    check = f"import sys, {modules}; assert not {{'napari', 'qtpy'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
