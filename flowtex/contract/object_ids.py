"""Define how one id holds both an object's number and its class.

The image readers import this module, so it must not import xarray, which is slow to load.
"""

CLASS_BASE = 1000
"""A pixel of an image of classified objects has the id `CLASS_BASE * object + class`."""
