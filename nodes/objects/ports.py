"""The ports of nodes that take a picture as it is, and follow objects through a volume's depth."""

from typing import Annotated

import xarray as xr

from flowtex import Context, Dims

NO_IMAGE = Context()
"""The context of a node that is called with no image, as in planning."""

Labels3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True)]
Objects3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True)]
Classified3D = Annotated[
    xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True, classified=True)
]
Zones3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True, overlaps=True)]
