"""The ports of nodes that take a picture as it is, and follow objects through a volume's depth."""

from typing import Annotated

import xarray as xr

from flowtex import Dims

Labels3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True)]
Objects3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True)]
Zones3D = Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True, objects=True, overlaps=True)]
