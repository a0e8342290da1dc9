"""This package is `flowtex paint`. Only `window` imports napari and Qt.

- The state: a `Project` has the images, the options and a `StrokeSet`. `project_file` and
  `stroke_store` keep them on the disk.
- The prediction: the window describes what it wants to show as a `Request`. A `Previewer` answers
  it on a `Worker` thread, with a `Predictor`.
- The display: a `Pyramid` holds the image at every zoom, and a `StrokeBuffer` the strokes in view.
- The results: `batch` plans the commands that write them, and `commands` runs those.
"""
