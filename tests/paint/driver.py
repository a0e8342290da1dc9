"""This drives the real window with Qt's mouse and key events, in a process of its own.

`python driver.py SCRIPT.py:FUNCTION ARGUMENT...` runs `flowtex ARGUMENT...`, or napari if there are
none, and gives the function a `Driver` once the window is up. A failure leaves `failure.png`.
"""

import os
import runpy
import sys
import time
import traceback
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEvent, QEventLoop, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from qtpy.QtGui import QDropEvent, QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog

from flowtex.paint.window.panel import Panel

PATIENCE = 300
LEFT = Qt.MouseButton.LeftButton


class Driver:
    def __init__(self):
        self.viewer = napari.current_viewer()
        self.window = self.viewer.window._qt_window
        self.canvas = self.viewer.window._qt_viewer.canvas.native
        self.faults = []
        napari.utils.notifications.notification_manager.notification_ready.connect(
            self.faults.append
        )

    @property
    def panel(self):
        return self.window.findChild(Panel)

    @property
    def layers(self):
        return self.panel.canvas.layers

    @property
    def message(self):
        return self.panel.status.message.text()

    def pause(self, seconds=0.2):
        QTimer.singleShot(round(seconds * 1000), (loop := QEventLoop()).quit)
        loop.exec()

    def until(self, condition, every=0.05):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"waited in vain: {self.message}"
            assert not self.faults, self.faults
            self.pause(every)

    def wait(self):
        self.pause()
        self.until(lambda: self.panel.idle)
        assert not self.faults, self.faults

    def world(self, x, y):
        image = self.layers.display.layers[0]
        return np.multiply([y, x], image.scale[-2:])

    def look_at(self, x, y, side):
        """Zoom so that `side` pixels fill the shorter side of the canvas."""
        camera = self.viewer.scene.camera
        camera.center = tuple(self.world(x, y))
        camera.zoom = min(self.viewer.canvas.size) / self.world(side, side)[0]
        self.pause()

    def drag(self, *points):
        """Drag through the image's pixels, as x and y."""
        kinds = QEvent.Type
        self._mouse(kinds.MouseButtonPress, points[0], LEFT, LEFT)
        for point in points[1:]:
            self.pause(0.03)  # napari passes over moves that come faster.
            self._mouse(kinds.MouseMove, point, Qt.MouseButton.NoButton, LEFT)
        self.pause(0.03)
        self._mouse(kinds.MouseButtonRelease, points[-1], LEFT, Qt.MouseButton.NoButton)

    def draw_polygon(self, *corners):
        for corner in corners:
            self.drag(corner)
        self.double_click(*corners[-1])

    def double_click(self, x, y):
        self._mouse(QEvent.Type.MouseButtonDblClick, (x, y), LEFT, LEFT)
        self._mouse(QEvent.Type.MouseButtonRelease, (x, y), LEFT, Qt.MouseButton.NoButton)
        self.pause()

    def _mouse(self, kind, point, button, held):
        camera, middle = self.viewer.scene.camera, np.divide(self.viewer.canvas.size, 2)
        place = (self.world(*point) - camera.center[-2:]) * camera.zoom + middle
        at, keys = QPointF(*place[::-1]), Qt.KeyboardModifier.NoModifier
        event = QMouseEvent(kind, at, self.canvas.mapToGlobal(at), button, held, keys)
        QApplication.sendEvent(self.canvas, event)

    def drop(self, file):
        content, keys = QMimeData(), Qt.KeyboardModifier.NoModifier
        content.setUrls([QUrl.fromLocalFile(str(Path(file).resolve()))])
        event = QDropEvent(QPointF(), Qt.DropAction.CopyAction, content, LEFT, keys)
        self.viewer.window._qt_viewer.dropEvent(event)

    def click(self, button):
        assert button.isEnabled() and button.isVisible()
        QTest.mouseClick(button, LEFT, pos=QPoint(8, button.height() // 2))

    def open_tab(self, tab):
        bar = self.panel.tabs.tabBar()
        QTest.mouseClick(bar, LEFT, pos=bar.tabRect(self.panel.tabs.indexOf(tab)).center())
        self.pause()
        return tab

    def click_row(self, view, row):
        assert view.isVisible()
        view.scrollTo(index := view.model().index(row, 0))
        QTest.mouseClick(view.viewport(), LEFT, pos=view.visualRect(index).center())

    def choose(self, row, classes=None):
        self.click_row((classes or self.panel.painting.classes).table, row)

    def name_classes(self, *names, classes=None):
        classes = classes or self.panel.painting.classes
        for row, name in enumerate(names):
            is_new = row >= classes.table.rowCount()
            if not is_new:
                self.choose(row, classes)
            self.click(classes.buttons["Add" if is_new else "Rename"])
            self.type_into(classes.table.viewport().focusWidget(), name)

    def type_into(self, editor, text):
        editor.selectAll()
        QTest.keyClicks(editor, text)
        QTest.keyClick(editor, Qt.Key.Key_Return)
        self.pause()

    def pick(self, box, text):
        """Choose an item of a drop-down list."""
        assert box.isVisible() and box.findText(text) >= 0
        box.setCurrentIndex(box.findText(text))
        box.activated.emit(box.currentIndex())

    def press(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.window.activateWindow()
        self.canvas.setFocus()
        self.pause()
        QTest.keyClick(self.canvas, key, modifier)

    def undo(self):
        self.press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)

    def answer_dialogs(self, *names):
        waiting = list(names)
        QFileDialog.getSaveFileName = lambda *_: (waiting.pop(0), "")
        QFileDialog.getOpenFileName = QFileDialog.getSaveFileName
        QFileDialog.getOpenFileNames = QFileDialog.getSaveFileName
        QFileDialog.getExistingDirectory = lambda *_: waiting.pop(0)

    def answer_question(self, button, answer):
        """Click a button, and answer the question that it raises. Return the question."""
        asked = []

        def reply():
            box = QApplication.activeModalWidget()
            asked.append(box.text())
            self.click(next(each for each in box.buttons() if each.text() == answer))

        QTimer.singleShot(200, reply)
        self.click(button)
        return asked[0]

    def value(self, role, x, y):
        """Return what a layer shows at a pixel of the image."""
        brushes = {"strokes": self.layers.brush, "clicks": self.layers.clicks}
        layer = (brushes | self.layers.results)[role].layer
        return layer.get_value(self.world(x, y), world=True)

    def screenshot(self, path):
        self.pause()
        self.viewer.screenshot(str(path), canvas_only=False, flash=False)


def main(script, *arguments):
    file, _, name = script.rpartition(":")
    run = napari.run

    def play():
        try:
            runpy.run_path(file)[name](user := Driver())
            assert not user.faults, user.faults
        except BaseException:
            traceback.print_exc()
            napari.current_viewer().screenshot("failure.png", canvas_only=False, flash=False)
            os._exit(1)
        print("played", flush=True)
        QApplication.quit()

    def run_and_play():
        QTimer.singleShot(0, play)
        run()

    if arguments:
        from flowtex.cli import main as flowtex

        napari.run, sys.argv = run_and_play, ["flowtex", *arguments]
        flowtex()
    else:
        napari.Viewer()
        run_and_play()


if __name__ == "__main__":
    main(*sys.argv[1:])
