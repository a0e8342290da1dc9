"""Make the measurements that need all of an object at once, such as a median or a convex hull.

A block measures the objects that lie wholly within it. For the others it returns records, such as
their pixel values or their runs, which are held until all of the object's blocks have been read.
"""

from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

from flowtex_nodes.objects.runs import Columns, Runs, as_table, concatenate_rows, split_keys

KEEPS = 5
"""`combine_records` takes this many times the memory of the partial results that it holds."""
_FEWEST_RECORDS = 2**18
"""The records are searched for finished objects only once there are this many."""


def rows_of(table: xr.Dataset, ids: np.ndarray) -> np.ndarray:
    """Return the rows of a table of objects that have these ids."""
    return table["id"].data.searchsorted(ids).clip(max=table.sizes["row"] - 1)


def pixels_elsewhere(runs: Runs, table: xr.Dataset) -> np.ndarray:
    """Count the pixels that each of a block's objects has in other blocks."""
    rows = rows_of(table, split_keys(runs.keys)[0])
    return table["pixels"].data[rows] - runs.total(runs.lengths).astype(np.int64)


def as_partial(
    runs: Runs, elsewhere: np.ndarray, described: Columns, records: Columns
) -> xr.Dataset:
    """Return a block's partial result: rows for its whole objects, and records for the others."""
    ids, pixels = split_keys(runs.keys)[0], runs.total(runs.lengths).astype(np.int64)
    parts = np.stack([ids, pixels, pixels + elsewhere])[:, elsewhere > 0]
    held = {f"record {name}": ("record", column) for name, column in records.items()}
    return as_table(described).assign(held | {"parts": (("fact", "part"), parts)})


def combine_records(
    partials: Iterator[xr.Dataset], describe: Callable[[Columns], Columns]
) -> xr.Dataset:
    """Return a row for each object. `describe` makes rows of all the records of some objects."""
    rows: list[Columns] = []
    waiting: list[Columns] = []
    missing: dict[int, int] = {}
    count, limit = 0, _FEWEST_RECORDS

    def describe_finished() -> int:
        """Describe the objects that lack no pixel, and return the bytes that this frees."""
        records = concatenate_rows(waiting)
        unfinished = np.isin(records["id"], list(missing))
        waiting[:] = [{name: column[unfinished] for name, column in records.items()}]
        finished = {name: records.pop(name)[~unfinished] for name in list(records)}
        rows.append(describe(finished))
        return sum(column.nbytes for column in finished.values())

    for partial in partials:
        own = {str(name): each for name, each in partial.variables.items()}
        rows.append({name: each.data for name, each in own.items() if each.dims == ("row",)})
        records = (name for name, each in own.items() if each.dims == ("record",))
        waiting.append({name.removeprefix("record "): own[name].data for name in records})
        for number, pixels, total in own["parts"].data.T.tolist():
            if left := missing.pop(number, total) - pixels:
                missing[number] = left
        if (count := count + partial.sizes["record"]) > limit:
            partial.attrs["keeps"] = -KEEPS * describe_finished()
            count = len(waiting[0]["id"])
            limit = max(2 * count, _FEWEST_RECORDS)
    describe_finished()
    table = concatenate_rows(rows)
    order = np.argsort(table["id"])
    return as_table({name: table.pop(name)[order] for name in list(table)})
