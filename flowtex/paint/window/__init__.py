"""This package is the napari plugin. It has the layers and controls around `flowtex.paint`."""
