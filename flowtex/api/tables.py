"""An output that is a table: its zones by name, and the outlines of its rows."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo, Legend, Stack
from flowtex.io.labels.zones import Zone
from flowtex.io.result import Reader, coordinate_of
from flowtex.plan.steps import Step
from flowtex.run.job import Job

IDS_OF = "ids_of"
"""A column that holds the ids of some port's labels names that port in this attribute."""


def table_of(job: Job, name: str, table: xr.Dataset) -> tuple[xr.Dataset, Legend]:
    """Return an output's table with its zones by name, and the names for its `class` column."""
    ref = job.plan.outputs[name]
    for column in list(table.data_vars):
        source = _read_at(job, ref, table[column].attrs.get(IDS_OF, ""))
        if source and (legend := job.legend_of(source)):
            table = table.assign(_named(table, str(column), legend))
    return table, job.legend_of(ref)


def steps_behind(job: Job, table: Ref) -> Iterator[Step]:
    """Yield the step that makes a table, then the one whose table that step reads, and so on."""
    yield (step := job.plan.steps[table.name])
    if earlier := step.values.get("table"):
        yield from steps_behind(job, earlier)


def _read_at(job: Job, table: Ref, port: str) -> Ref | None:
    return next((s.inputs[port] for s in steps_behind(job, table) if port in s.inputs), None)


def times_at(place: dict[str, int], axes: Stack) -> dict[str, object]:
    """Return the time of the frame at a place in a stack, and its unit, if the file tells them."""
    for axis in axes:
        if axis.role == "t" and (axis.listed or axis.step):
            times, attrs = coordinate_of(axis)
            time, name = times[place[axis.name]], "time_value" if "time" in place else "time"
            shown = float(f"{time:.12g}") if times.dtype.kind == "f" else time
            return {name: shown} | ({"time_unit": attrs["units"]} if "units" in attrs else {})
    return {}


def _named(table: xr.Dataset, column: str, legend: Legend) -> dict[str, xr.Variable]:
    """Replace a column's ids by their names. If they are shapes, add a column for each field."""
    ids = np.unique(table[column].data)
    found = [legend.get(label) for label in ids.tolist()]
    cells = {
        column: [each.name if each else str(n or "") for n, each in zip(ids, found, strict=True)]
    }
    zones = [each.fields if isinstance(each, Zone) else {} for each in found]
    for field in dict.fromkeys(field for fields in zones for field in fields):
        cells[f"{column}_{field}"] = [fields.get(field, "") for fields in zones]
    dims, rows = table[column].dims, ids.searchsorted(table[column].data)
    return {name: xr.Variable(dims, np.array(each, object)[rows]) for name, each in cells.items()}


def objects_of(job: Job, name: str) -> Ref | None:
    """Return the raster of the objects that a table has a row for, if it has one for each.

    It is what the port `objects` reads, at the table's own node or at that of a table which it only
    extends. A node that reads both rasters and a table, as `count_objects` does, makes other rows.
    """
    ref = job.plan.outputs[name]
    step = job.plan.steps[ref.name]
    return None if step.inputs and "table" in step.values else _read_at(job, ref, "objects")


def objects_behind(job: Job, name: str) -> tuple[Ref, Ref] | None:
    """Return the table and the numbers of the objects that an output lists or counts."""
    steps = list(steps_behind(job, job.plan.outputs[name]))
    if not (steps[-1].node and steps[-1].node.name == "measure_objects"):
        return None
    rows = next(step for step in steps if not step.inputs or step is steps[-1])
    return Ref(rows.name), steps[-1].inputs["objects"]


def parcels_of(job: Job, name: str, path: str) -> ImageInfo | None:
    """Return the file of zones that a table of areas is written back with, to a GeoPackage."""
    step = job.plan.steps[job.plan.outputs[name].name]
    wanted = step.node and step.node.name == "zone_areas" and path.lower().endswith(".gpkg")
    zones = job.inputs.get(step.inputs["zones"].name) if wanted else None
    numbered = zones and any(isinstance(each, Zone) for each in zones.legend.values())
    return zones.info if zones and numbered else None


def reader_of(job: Job, objects: Ref) -> Reader:
    """Return a function that reads windows of the objects, once the table's passes have run."""
    program, stride = job.plan.program_for([objects]), job.specs[objects].stride

    def read(box: Box) -> np.ndarray:
        return job.compute(program, box.refined(stride) & job.main.info.box)[objects].data

    return read
