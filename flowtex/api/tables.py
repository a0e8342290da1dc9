"""An output that is a table: its zones by name, and the outlines of its rows."""

import numpy as np
import xarray as xr

from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.labels.zones import Zone
from flowtex.io.result import Reader
from flowtex.run.job import Job

IDS_OF = "ids_of"
"""The attribute by which a column says which port's ids it holds."""


def table_of(job: Job, name: str, table: xr.Dataset) -> tuple[xr.Dataset, Legend]:
    """Return an output's table with its zones by name, and the names for its `class` column."""
    ref = job.plan.outputs[name]
    inputs = job.plan.steps[ref.name].inputs
    for column in list(table.data_vars):
        port = table[column].attrs.get(IDS_OF, "")
        if port in inputs and (legend := job.legend_of(inputs[port])):
            table = table.assign(_named(table, str(column), legend))
    return table, job.legend_of(ref)


def _named(table: xr.Dataset, column: str, legend: Legend) -> dict[str, xr.Variable]:
    """The names of a column's ids and, if they are shapes, a column for each of their fields."""
    ids, rows = np.unique(table[column].data, return_inverse=True)
    found = [legend.get(label) for label in ids.tolist()]
    cells = {
        column: [each.name if each else str(n or "") for n, each in zip(ids, found, strict=True)]
    }
    zones = [each.fields if isinstance(each, Zone) else {} for each in found]
    for field in dict.fromkeys(field for fields in zones for field in fields):
        cells[f"{column}_{field}"] = [fields.get(field, "") for fields in zones]
    dims = table[column].dims
    return {name: xr.Variable(dims, np.array(each, object)[rows]) for name, each in cells.items()}


def objects_of(job: Job, name: str) -> Ref | None:
    """Return the raster whose numbers are a table's `id`: what its node's port `objects` reads."""
    ref = job.plan.outputs[name]
    return job.plan.steps[ref.name].inputs.get("objects")


def parcels_of(job: Job, name: str, path: str) -> ImageInfo | None:
    """Return the file of zones that a table of areas is written back with, to a GeoPackage."""
    step = job.plan.steps[job.plan.outputs[name].name]
    wanted = step.node and step.node.name == "zone_areas" and path.lower().endswith(".gpkg")
    zones = job.inputs.get(step.inputs["zones"].name) if wanted else None
    numbered = zones and any(isinstance(each, Zone) for each in zones.legend.values())
    return zones.info if zones and numbered else None


def reader_of(job: Job, objects: Ref) -> Reader:
    """Return the means to read the objects, once the table's passes have run."""
    program, stride = job.plan.program_for([objects]), job.specs[objects].stride

    def read(box: Box) -> np.ndarray:
        return job.compute(program, box.refined(stride) & job.main.info.box)[objects].data

    return read
