"""Paint, see, correct. Only `window` imports napari and Qt; the rest is what it shows and does."""
