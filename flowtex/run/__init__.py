"""A `Session` runs the passes of a `Job`, which is a plan on one image."""
