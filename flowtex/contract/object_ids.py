"""The id of an object can hold its class. Readers import this, so it must not import xarray."""

CLASS_BASE = 1000
"""In an image of classified objects, a pixel's id is `CLASS_BASE * object + class`."""
