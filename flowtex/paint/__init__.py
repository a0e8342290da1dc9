"""This package is `flowtex paint`. Only `window` imports napari and Qt."""
