"""What someone does at the window. `hand.py` plays each, in the folder that its test has made."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog

from flowtex.contract.window import Box
from flowtex.io.labels.stroke_files import read_strokes

PATCH = 140, 125
"""The middle of the third texture."""


def on_disk(name="photo.png"):
    return read_strokes(f"{name}.strokes.zarr")


def paint_two_classes(hand, x=0, y=0):
    for row, across in enumerate((25, 150)):
        hand.choose(row)
        hand.drag((x + across, y + 10), (x + across, y + 40), (x + across - 15, y + 80))
    hand.wait()


def first_sitting(hand):
    panel, brush = hand.panel, hand.panel.stage.brush.layer
    assert "paint a stroke" in panel.advice.text()
    assert not panel.exports.save_button.isEnabled()
    for row, name in enumerate(["brick", "<b>grass"]):
        hand.choose(row)
        hand.click(panel.classes.buttons["Rename"])
        hand.type_name(name)
    brush.brush_size = 6
    paint_two_classes(hand)
    assert [hand.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    assert "Held-out score" in panel.advice.text() and panel.score

    other = 3 - hand.value("prediction", *PATCH)
    hand.choose(other - 1)
    hand.drag((120, 118), (160, 118), (160, 135), (120, 135))
    hand.wait()
    assert hand.value("prediction", *PATCH) == other
    Path("patch.txt").write_text(str(other))

    for role in ("probability", "doubt"):
        panel.stage.results[role].layer.visible = True
    hand.choose(0)
    hand.wait()
    assert hand.value("probability", 25, 30) > 0.9 > 0.1 > hand.value("probability", 150, 30)
    assert hand.value("doubt", 25, 30) < 0.1

    # A ring is filled, rubbed out and brought back. The disk follows each step.
    before = on_disk().pixels
    hand.drag((20, 100), (50, 100), (50, 130), (20, 130), (20, 100))
    for mode, label in ("fill", 1), ("erase", 0):
        brush.mode = mode
        hand.drag((35, 115))
        assert on_disk().read((), Box(115, 35, 116, 36)) == label
    for label in (1, 0, 0):
        hand.undo()
        assert hand.value("strokes", 35, 115) == label
    assert on_disk().pixels == before

    hand.choose(0)
    hand.drag((60, 100), (60, 140))
    os.kill(os.getpid(), signal.SIGKILL)


def second_sitting(hand):
    panel = hand.panel
    assert [each.name for each in panel.project.classes.values()] == ["brick", "<b>grass"]
    assert hand.value("strokes", 60, 139) == 1
    hand.wait()
    assert hand.value("prediction", *PATCH) == int(Path("patch.txt").read_text())
    np.save("preview.npy", panel.stage.results["prediction"].layer.data)
    hand.click(panel.exports.save_button)
    hand.until(lambda: hand.message == "Wrote model.ftx")
    hand.wait()
    hand.answer_dialogs("window.tif")
    hand.click(panel.exports.run_button)
    hand.until(lambda: "window.tif" in hand.message)
    Path("commands.txt").write_text(panel.exports.command.toPlainText())


def on_a_slide(hand):
    panel, (x, y) = hand.panel, (30_208, 20_480)
    image = panel.stage.picture.layers[0]
    assert tuple(image.scale) == (0.5, 0.5) and str(image.units[0]) == "micrometer"
    hand.look_at(x + 86, y + 75, 200)
    hand.wait()
    paint_two_classes(hand, x, y)
    assert image.get_value(hand.world(x + 5, y + 5), world=True)[1].any()
    assert [hand.value("prediction", x + across, y + 50) for across in (50, 120)] == [1, 2]
    assert len(on_disk("slide.zarr").planes[()]) == 1

    brush = panel.stage.brush.layer
    brush.mode, before = "fill", panel.project.pixels
    hand.drag((x + 90, y + 120))
    assert "runs out of view" in hand.message and panel.project.pixels == before

    # A polygon keeps its corners while the view moves on.
    brush.mode = "polygon"
    for corner in (x, y + 120), (x + 40, y + 120), (x + 40, y + 1500):
        hand.look_at(*corner, 200)
        hand.drag(corner)
    hand.double_click(*corner)
    ids = on_disk("slide.zarr").read((), Box(y + 120, x - 50, y + 1600, x + 90))
    assert abs((ids == 2).sum() / (40 * 1380 / 2) - 1) < 0.1
    hand.undo()

    hand.look_at(20_000, 15_000, 40_000)
    hand.wait()
    assert "only the middle" in panel.status.state.text()
    assert set(np.unique(brush.data)) == {0, 1, 2}
    assert max(layer.data.size for layer in hand.viewer.layers if not layer.multiscale) < 3000**2
    hand.undo()
    assert panel.project.pixels.keys() == {1} == set(np.unique(brush.data)) - {0}
    brush.redo()

    hand.answer_dialogs("slide.ftx", "all.tif")
    hand.click(panel.exports.run_button)
    hand.until(lambda: "Running" in panel.status.state.text() and panel.status.bar.value() > 0)
    hand.click(panel.status.cancel)
    hand.until(lambda: "Cancelled" in hand.message)
    assert Path("slide.ftx").exists() and not Path("all.tif").exists()
    assert psutil.Process().memory_info().rss < 2e9


def on_two_stacks(hand):
    panel, dims = hand.panel, hand.viewer.dims
    assert dims.axis_labels[0] == "z" and panel.stage.picture.layers[0].scale[0] == 3
    hand.drag((25, 10), (25, 80))
    dims.set_current_step(0, 0)
    hand.pause()
    assert hand.value("strokes", 25, 40) == 0
    panel.images.setCurrentIndex(1)
    dims.set_current_step(0, 2)
    hand.choose(1)
    hand.pause()
    hand.drag((150, 10), (150, 80))
    hand.wait()
    assert [list(on_disk(name).planes) for name in ("a.tif", "b.tif")] == [[(1,)], [(2,)]]
    assert [hand.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    dims.set_current_step(0, 0)  # This plane is mirrored.
    hand.wait()
    assert [hand.value("prediction", x, 50) for x in (50, 120)] == [2, 1]
    dims.ndisplay = 3
    hand.wait()
    assert dims.ndisplay == 2
    command = panel.exports.command.toPlainText()
    assert "--image a.tif --labels a.tif.strokes.zarr --image b.tif" in command


def writing_a_graph(hand):
    panel, nodes = hand.panel, hand.panel.nodes

    def shown():
        hand.pause(0.6)  # For the files to be looked at.
        hand.wait()
        return hand.value("node", 100, 100)

    def edit(file, old, new):
        Path(file).write_text(Path(file).read_text().replace(old, new))

    first = shown()
    assert nodes.node.currentText() == "out" and list(nodes.sliders) == ["scale", "orientation"]
    nodes.sliders["scale"].setValue(1)
    nodes.sliders["orientation"].setValue(2)
    np.save("shown.npy", moved := shown())
    assert moved != first
    nodes.controls["gain"].setValue(2)
    assert np.isclose(shown(), 2 * moved)
    assert "--set gain=2.0" in panel.exports.command.toPlainText()
    edit("mine.py", "* gain", "* gain * 3")
    assert np.isclose(shown(), 6 * moved)
    edit("mine.yaml", "magnitude", "magnitood")
    assert shown() is None and "mine.yaml:7" in hand.message
    edit("mine.yaml", "magnitood", "magnitude")
    assert np.isclose(shown(), 6 * moved) and not hand.message
    hand.click(nodes.reset_button)
    assert np.isclose(shown(), 3 * moved) and nodes.controls["gain"].value() == 1

    nodes.node.setCurrentText("bank")
    box = nodes.controls["bank.wavelengths"]
    box.selectAll()
    QTest.keyClicks(box, "[4, 8, 16]")
    QTest.keyClick(box, Qt.Key.Key_Return)
    shown()
    assert nodes.sliders["scale"].maximum() == 2


def from_the_menu(hand):
    viewer = hand.viewer
    (layer,) = viewer.open("photo.png")
    dock, start = viewer.window.add_plugin_dock_widget("flowtex")
    hand.pause()
    start.graph.setCurrentText("absent.yaml")
    hand.click(start.layers_button)
    hand.until(start.layers_button.isEnabled)
    start.graph.setCurrentText("quick.yaml")
    hand.click(start.layers_button)
    hand.until(lambda: start.panel)
    hand.wait()
    paint_two_classes(hand)
    assert [hand.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    dock.destroyOnClose()
    assert list(viewer.layers) == [layer] and on_disk().pixels.keys() == {1, 2}


def with_a_trained_model(hand):
    panel, save = hand.panel, hand.panel.exports.save_button
    before = Path("kept.ftx").read_bytes()
    assert [each.name for each in panel.project.classes.values()] == ["brick", "grass"]
    hand.wait()
    assert [hand.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    assert "Strokes do not add to that model" in panel.advice.text()
    paint_two_classes(hand)
    assert "wall.ftx is unchanged" in panel.advice.text()

    hand.answer_dialogs("")
    assert "kept.ftx exists" in hand.answer_question(panel.exports.run_button, "Keep it")
    hand.wait()
    assert Path("kept.ftx").read_bytes() == before
    hand.answer_question(save, "Replace it")
    hand.until(lambda: hand.message == "Wrote kept.ftx")
    hand.wait()
    assert Path("kept.ftx").read_bytes() != before
    hand.click(save)  # The window's own model is replaced without a question.
    hand.until(lambda: hand.message == "Wrote kept.ftx")


def opening_more_images(hand):
    panel, viewer = hand.panel, hand.viewer

    def images_on_show():
        hand.wait()
        return [each.name for each in viewer.layers if each.visible and each.multiscale]

    paint_two_classes(hand)
    first = on_disk().planes
    hand.drop("dark.png")
    assert images_on_show() == ["dark.png"] and set(viewer.layers) == set(panel.stage.layers)
    hand.drag((150, 10), (150, 80))
    hand.wait()
    assert on_disk().planes == first and on_disk("dark.png").pixels.keys() == {2}
    assert panel.score and "dark.png.strokes.zarr" in panel.exports.command.toPlainText()

    viewer.open("photo.png")
    assert images_on_show() == ["photo.png"] and panel.images.count() == 2
    viewer.open("five.tif")
    assert images_on_show() == ["photo.png"] and panel.images.count() == 2
    assert "five.tif" in hand.message and not Path("five.tif.strokes.zarr").exists()

    unsaved = viewer.add_image(np.zeros((150, 173), "u1"), name="unsaved")
    hand.wait()
    assert not unsaved.visible and "'unsaved' is hidden" in hand.message

    # The menu's form hands its images to the panel that is open.
    dock, start = viewer.window.add_plugin_dock_widget("flowtex")
    hand.pause()
    viewer.layers.selection.active = panel.stage.picture.layers[0]
    hand.click(start.layers_button)
    assert not dock.isVisible()
    dock.show()
    hand.pause()
    QFileDialog.getOpenFileNames = lambda *_: (["third.png"], "")
    hand.click(start.files_button)
    assert images_on_show() == ["third.png"] and panel.images.count() == 3
    assert hand.window.findChildren(type(panel)) == [panel] and panel.isVisible()
