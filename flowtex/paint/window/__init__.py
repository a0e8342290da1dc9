"""The napari plugin: layers, controls and workers around the rest of `flowtex.paint`."""
