"""Each function is what someone does at the window. `driver.py` plays it in its test's folder."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
from qtpy.QtCore import Qt

from flowtex.contract.window import Box
from flowtex.io.labels.stroke_files import read_strokes
from flowtex.paint.window.start import Start

PATCH = 140, 125
"""The middle of the third texture."""


def on_disk(name="photo.png"):
    return read_strokes(f"{name}.strokes.zarr")


def paint_two_classes(user, x=0, y=0):
    for row, across in enumerate((25, 150)):
        user.choose(row)
        user.drag((x + across, y + 10), (x + across, y + 40), (x + across - 15, y + 80))
    user.wait()


def until_killed(user):
    panel, brush = user.panel, user.layers.brush.layer
    assert "paint a stroke" in panel.painting.advice.text()
    assert not panel.running.save_button.isEnabled()
    user.name_classes("brick", "<b>grass")
    brush.brush_size = 6
    paint_two_classes(user)
    assert [user.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    assert "Held-out score" in panel.painting.advice.text() and panel.score

    other = 3 - user.value("prediction", *PATCH)
    user.choose(other - 1)
    user.drag((120, 118), (160, 118), (160, 135), (120, 135))
    user.wait()
    assert user.value("prediction", *PATCH) == other
    Path("patch.txt").write_text(str(other))

    for role in ("probability", "doubt"):
        user.layers.results[role].layer.visible = True
    user.choose(0)
    user.wait()
    assert user.value("probability", 25, 30) > 0.9 > 0.1 > user.value("probability", 150, 30)
    assert user.value("doubt", 25, 30) < 0.1

    before = np.mean(user.layers.results["prediction"].layer.data == 1)
    panel.painting.share.setValue(panel.painting.share.maximum())
    user.wait()
    assert np.mean(user.layers.results["prediction"].layer.data == 1) > before
    assert panel.project.content().settings["favour"] == {"1": 256}
    panel.painting.share.setValue(0)

    panel.project.strokes.recolour(2, (255, 255, 0))
    panel.painting.classes.edited.emit("")
    user.wait()
    assert user.layers.results["prediction"].layer.colormap.color_dict[2].tolist() == [1, 1, 0, 1]

    user.press(Qt.Key.Key_2)
    assert brush.selected_label == 2 and brush.mode == "paint"
    user.press(Qt.Key.Key_1)
    for visible in (False, True):
        user.press(Qt.Key.Key_T)
        assert user.layers.results["prediction"].layer.visible == visible

    # A ring is filled, rubbed out and brought back. The disk follows each step.
    before = on_disk().pixels
    user.drag((20, 100), (50, 100), (50, 130), (20, 130), (20, 100))
    for mode, label in ("fill", 1), ("erase", 0):
        brush.mode = mode
        user.drag((35, 115))
        assert on_disk().read((), Box(115, 35, 116, 36)) == label
    for label in (1, 0, 0):
        user.undo()
        assert user.value("strokes", 35, 115) == label
    assert on_disk().pixels == before

    user.choose(0)
    user.drag((60, 100), (60, 140))
    os.kill(os.getpid(), signal.SIGKILL)


def after_the_kill(user):
    panel = user.panel
    assert [each.name for each in panel.project.strokes.classes.values()] == ["brick", "<b>grass"]
    assert user.value("strokes", 60, 139) == 1
    user.wait()
    assert user.value("prediction", *PATCH) == int(Path("patch.txt").read_text())
    np.save("preview.npy", user.layers.results["prediction"].layer.data)
    run = user.open_tab(panel.running)
    place = run.run_button.mapTo(panel, run.run_button.pos())
    user.click(run.run_button)
    user.wait()
    assert user.message.startswith("Wrote the results") and "up to date" in run.model_state.text()
    Path("commands.txt").write_text(run.commands.toPlainText())
    user.drag((60, 10), (60, 40))
    assert "older than the strokes" in run.model_state.text()
    user.undo()
    assert "up to date" in run.model_state.text()
    panel.status.warn("A long message. " * 40)
    user.pause()
    assert run.run_button.mapTo(panel, run.run_button.pos()) == place


def on_a_slide(user):
    panel, (x, y) = user.panel, (30_208, 20_480)
    image = user.layers.display.layers[0]
    assert tuple(image.scale) == (0.5, 0.5) and str(image.units[0]) == "micrometer"
    user.look_at(x + 86, y + 75, 200)
    user.wait()
    paint_two_classes(user, x, y)
    assert image.get_value(user.world(x + 5, y + 5), world=True)[1].any()
    assert [user.value("prediction", x + across, y + 50) for across in (50, 120)] == [1, 2]
    assert len(on_disk("slide.zarr").planes[()]) == 1

    brush = user.layers.brush.layer
    brush.mode, before = "fill", panel.project.strokes.pixels
    user.drag((x + 90, y + 120))
    assert "runs out of view" in user.message and panel.project.strokes.pixels == before

    # A polygon keeps its corners while the view moves on.
    brush.mode = "polygon"
    for corner in (x, y + 120), (x + 40, y + 120), (x + 40, y + 1500):
        user.look_at(*corner, 200)
        user.drag(corner)
    user.double_click(*corner)
    ids = on_disk("slide.zarr").read((), Box(y + 120, x - 50, y + 1600, x + 90))
    assert abs((ids == 2).sum() / (40 * 1380 / 2) - 1) < 0.1
    user.undo()

    user.look_at(20_000, 15_000, 40_000)
    user.wait()
    assert "only the middle" in panel.status.state.text()
    assert set(np.unique(brush.data)) == {0, 1, 2}
    assert max(layer.data.size for layer in user.viewer.layers if not layer.multiscale) < 3000**2
    user.undo()
    assert panel.project.strokes.pixels.keys() == {1} == set(np.unique(brush.data)) - {0}
    brush.redo()

    user.answer_dialogs("slide")
    user.click(user.open_tab(panel.running).run_button)
    user.until(lambda: "Running" in panel.status.state.text())
    assert not user.viewer.window._task_status_manager.get_status()  # Or closing would ask twice.
    user.click(panel.running.cancel_button)
    user.until(lambda: "Cancelled" in user.message)
    assert Path("slide.ftx").exists() and not Path("slide-results/slide.tif").exists()
    assert not psutil.Process().children()
    assert psutil.Process().memory_info().rss < 2e9


def on_two_stacks(user):
    panel, dims = user.panel, user.viewer.dims
    assert dims.axis_labels[0] == "z" and user.layers.display.layers[0].scale[0] == 3
    user.drag((25, 10), (25, 80))
    dims.set_current_step(0, 0)
    user.pause()
    assert user.value("strokes", 25, 40) == 0
    user.click_row(panel.images.list, 1)
    dims.set_current_step(0, 2)
    user.choose(1)
    user.pause()
    user.drag((150, 10), (150, 80))
    user.wait()
    assert [list(on_disk(name).planes) for name in ("a.tif", "b.tif")] == [[(1,)], [(2,)]]
    assert [user.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    dims.set_current_step(0, 0)  # This plane is mirrored.
    user.wait()
    assert [user.value("prediction", x, 50) for x in (50, 120)] == [2, 1]
    assert np.flatnonzero(panel.images.planes.values).tolist() == [2]
    user.click(panel.images.planes)
    user.wait()
    assert panel.canvas.view.plane == (2,)

    user.click(panel.images.views["xz"])
    user.wait()
    assert dims.axis_labels == ("y", "z", "x")
    assert [user.value("prediction", 50, z) for z in range(3)] == [2, 1, 1]
    assert [user.value("strokes", 150, z) for z in range(3)] == [0, 0, 2]
    user.layers.brush.layer.brush_size = 1
    user.drag((20, 0), (40, 0))
    assert on_disk("b.tif").read((0,), Box(74, 30, 77, 31)).ravel().tolist() == [0, 2, 0]
    dims.roll()
    user.wait()
    assert panel.canvas.view_name == "yz" and dims.axis_labels == ("x", "z", "y")
    dims.ndisplay = 3
    user.wait()
    assert dims.ndisplay == 3 and panel.canvas.layers_3d.result.data[:, 50, 50].tolist() == [
        2,
        0,
        0,
    ]
    user.click(panel.images.views["xy"])
    user.wait()
    assert dims.ndisplay == 2 and user.viewer.layers.selection.active is user.layers.brush.layer


def writing_a_graph(user):
    panel, nodes = user.panel, user.panel.nodes

    def shown():
        user.pause(0.6)  # For the files to be looked at.
        user.wait()
        return user.value("node", 100, 100)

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
    assert "--set gain=2.0" in panel.running.commands.toPlainText()
    edit("mine.py", "* gain", "* gain * 3")
    assert np.isclose(shown(), 6 * moved)
    edit("mine.yaml", "magnitude", "magnitood")
    assert shown() is None and "mine.yaml:7" in user.message
    edit("mine.yaml", "magnitood", "magnitude")
    assert np.isclose(shown(), 6 * moved) and not user.message
    user.click(nodes.reset_button)
    assert np.isclose(shown(), 3 * moved) and nodes.controls["gain"].value() == 1

    nodes.node.setCurrentText("bank")
    user.type_into(nodes.controls["bank.wavelengths"], "[4, 8, 16]")
    shown()
    assert nodes.sliders["scale"].maximum() == 2


def from_the_menu(user):
    viewer = user.viewer
    (layer,) = viewer.open("photo.png")
    dock, start = viewer.window.add_plugin_dock_widget("flowtex")
    user.pause()
    start.graph.setCurrentText("absent.yaml")
    user.click(start.layers_button)
    user.until(start.layers_button.isEnabled)
    start.graph.setCurrentText("quick.yaml")
    user.click(start.layers_button)
    user.until(lambda: start.panel)
    user.wait()
    paint_two_classes(user)
    assert [user.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    dock.destroyOnClose()
    assert list(viewer.layers) == [layer] and on_disk().pixels.keys() == {1, 2}


def with_a_trained_model(user):
    panel, save = user.panel, user.panel.running.save_button
    before = Path("kept.ftx").read_bytes()
    assert [each.name for each in panel.project.strokes.classes.values()] == ["brick", "grass"]
    user.wait()
    assert [user.value("prediction", x, 50) for x in (50, 120)] == [1, 2]
    assert "New ones do not add" in panel.painting.advice.text()
    paint_two_classes(user)
    assert "wall.ftx is unchanged" in panel.painting.advice.text()

    user.open_tab(panel.running)
    user.answer_dialogs("")
    assert "kept.ftx exists" in user.answer_question(panel.running.run_button, "Keep it")
    user.wait()
    assert Path("kept.ftx").read_bytes() == before
    user.answer_question(save, "Replace it")
    user.wait()
    assert user.message == "Wrote kept.ftx" and not panel.project.model_needs_confirmation
    assert Path("kept.ftx").read_bytes() != before


def opening_more_images(user):
    panel, viewer = user.panel, user.viewer

    def images_on_show():
        user.wait()
        return [each.name for each in viewer.layers if each.visible and each.multiscale]

    paint_two_classes(user)
    first = on_disk().planes
    user.drop("dark.png")
    assert images_on_show() == ["dark.png"] and set(viewer.layers) <= set(panel.canvas.own_layers)
    user.drag((150, 10), (150, 80))
    user.wait()
    assert on_disk().planes == first and on_disk("dark.png").pixels.keys() == {2}
    assert panel.score and panel.images.list.item(1).text() == "dark.png  (painted)"

    viewer.open("photo.png")
    assert images_on_show() == ["photo.png"] and panel.images.list.count() == 2
    viewer.open("five.tif")
    assert images_on_show() == ["photo.png"] and panel.images.list.count() == 2
    assert "five.tif" in user.message and not Path("five.tif.strokes.zarr").exists()

    unsaved = viewer.add_image(np.zeros((150, 173), "u1"), name="unsaved")
    user.wait()
    assert not unsaved.visible and "'unsaved' is hidden" in user.message

    # The menu's form hands its images to the panel that is open.
    dock, start = viewer.window.add_plugin_dock_widget("flowtex")
    user.pause()
    viewer.layers.selection.active = user.layers.display.layers[0]
    user.click(start.layers_button)
    assert not dock.isVisible()
    dock.show()
    user.pause()
    user.answer_dialogs(["third.png"])
    user.click(start.files_button)
    assert images_on_show() == ["third.png"] and panel.images.list.count() == 3
    assert user.window.findChildren(type(panel)) == [panel] and panel.isVisible()
    user.click(panel.images.remove_button)
    assert images_on_show() == ["dark.png"] and not Path("third.png.strokes.zarr").exists()


def counting_objects(user):
    """This goes from an empty window to the counts of two kinds of disc."""
    start = user.window.findChild(Start)
    start.graph.setCurrentText("quick.yaml")
    user.answer_dialogs(["discs.png", "fewer.png"], "folder", "study")
    user.click(start.files_button)
    user.until(lambda: start.panel)
    user.type_into((panel := start.panel).images.size, "2um")
    user.name_classes("ground", "disc")
    user.layers.brush.layer.brush_size = 3
    for row, x in enumerate((3, 20)):
        user.choose(row)
        user.drag((x, 8), (x, 22))

    objects = user.open_tab(panel.objects)
    user.pick(objects.of_class, "disc")
    user.wait()
    assert objects.summary.text().startswith("25 objects in this image")
    assert objects.histogram.values.sum() == objects.rows.rowCount() == 25
    user.click(objects.sorting)
    user.name_classes("small", "large", classes=objects.kinds)
    for row, places in enumerate(
        [[(53, 15), (86, 15), (152, 15)], [(20, 15), (119, 15), (53, 45)]]
    ):
        user.choose(row, objects.kinds)
        for place in places:
            user.drag(place)
    user.wait()
    assert [objects.kinds.table.item(row, 1).text() for row in (0, 1)] == ["16", "9"]
    user.click_row(objects.table, 24)
    user.wait()
    y, x = (round(each / 2) for each in user.viewer.scene.camera.center[-2:])
    assert objects.found.numbers[0, y, x] == 25 and "marker" in user.layers.results

    user.pick(user.open_tab(panel.running).scope, "A folder of images...")
    user.click(panel.running.run_button)
    user.wait()
    assert "counts.csv" in user.message and panel.running.report_button.isEnabled()


def saving_and_running(user):
    paint_two_classes(user)
    user.answer_dialogs("lab/study")
    user.click(user.panel.images.save_button)
    user.wait()
    assert user.message.startswith("Saved the project as lab/study.flowtex")
    run = user.open_tab(user.panel.running)
    user.type_into(run.folder, "lab/maps")
    assert not run.report_button.isEnabled()
    user.click(run.run_button)
    user.wait()
    assert run.report_button.isEnabled() and run.report == Path("lab/maps/a.html")


def reopening(user):
    run = user.open_tab(user.panel.running)
    user.click_row(user.panel.images.list, 1)
    user.wait()
    assert run.report_button.isEnabled() and run.report == Path("maps/b.html")


def outlining_objects(user):
    panel, tab = user.panel, user.panel.painting
    for x, y, r in (20, 15, 11), (53, 15, 6), (86, 15, 6), (20, 45, 6), (53, 45, 11), (86, 45, 6):
        user.draw_polygon((x - r, y), (x, y - r), (x + r, y), (x, y + r))
    assert "6 of about" in tab.advice.text() and not tab.train_button.isEnabled()
    user.click(tab.area_button)
    user.draw_polygon((1, 1), (100, 1), (100, 60), (1, 60))
    assert [user.value("strokes", x, 15) for x in (20, 40, 53, 110)] == [2, 1, 3, 0]
    user.click(tab.train_button)
    user.wait()
    assert user.message.startswith("Wrote discs.ftx") and panel.project.model_is_current
    assert len(panel.objects.found.table) == 25 and user.layers.results["objects"].layer.data.any()
