"""Define the port types of nodes that take either a 2-D image or a whole volume."""

from typing import Annotated

import xarray as xr

from flowtex import Context, Dims

NO_IMAGE = Context()
"""A node gets this context when it is called with no image, as in planning."""

Labels3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True)]
Objects3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True)]
Classified3D = Annotated[
    xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True, classified=True)
]
Zones3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True, overlaps=True)]
