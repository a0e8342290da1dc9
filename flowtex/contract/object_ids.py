"""The id of an object can hold its class. Readers import this, so it must not import xarray."""

CLASS_BASE = 1000
"""A pixel of an image of classified objects has the id `CLASS_BASE * object + class`."""
