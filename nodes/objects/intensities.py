"""Compute the statistics of an image's bands within each object."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import xarray as xr

from flowtex import Context, Intensities, Table, Valid, Value, Window, reduce
from flowtex_nodes.objects import whole
from flowtex_nodes.objects.ports import NO_IMAGE, Objects3D
from flowtex_nodes.objects.runs import (
    Columns,
    Runs,
    as_table,
    band_columns,
    columns_of,
    concatenate_rows,
    split_keys,
    sums_by_group,
)

STATISTICS = "median", "std", "min", "max", "sum"
_SIGN = np.uint32(2**31)


def _sizes_and_means(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    rows = concatenate_rows(map(columns_of, partials))
    ids, group = np.unique(rows.pop("id"), return_inverse=True)
    return as_table({"id": ids} | sums_by_group(rows, group, len(ids)))


@reduce(combine=_sizes_and_means, grid=1, keeps=3)
def object_means(
    objects: Objects3D,
    valid: Valid,
    image: Intensities | None = None,
    *,
    window: Window,
    context: Context = NO_IMAGE,
) -> Table:
    """Make a row for each number in `objects`, with its size and each band's mean, but no shape."""
    runs = Runs(objects.data * valid.data, None)
    return as_table({"id": split_keys(runs.keys)[0], **runs.amounts(image, window, context)})


def _sort_keys(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Join ids and float32 values into integers that sort by id, and then by value."""
    bits = values.view(np.uint32)
    return ids.astype(np.uint64) << 32 | bits ^ (-(bits >> 31) | _SIGN)


def _values_of_keys(keys: np.ndarray) -> np.ndarray:
    bits = keys.astype(np.uint32)
    return (bits ^ (-(~bits >> 31) | _SIGN)).view(np.float32).astype(float)


def _statistics(ids: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `(statistic, id)` from sorted keys, each with its count. It is NaN with no data."""
    starts = keys.searchsorted(ids.astype(np.uint64) << 32)
    lengths = np.diff(starts, append=len(keys))
    found, has_data = np.full((len(STATISTICS), len(ids)), np.nan), lengths > 0
    starts, lengths = starts[has_data], lengths[has_data]
    values, running = _values_of_keys(keys), np.cumsum(counts, dtype=np.int64)
    before = running[starts] - counts[starts]
    pixels = running[starts + lengths - 1] - before
    lower, upper = (running.searchsorted(before + n // 2, "right") for n in (pixels - 1, pixels))
    total = np.add.reduceat(values * counts, starts)
    squares = np.add.reduceat((values - (total / pixels).repeat(lengths)) ** 2 * counts, starts)
    median, deviation = (values[lower] + values[upper]) / 2, np.sqrt(squares / pixels)
    found[:, has_data] = median, deviation, values[starts], values[starts + lengths - 1], total
    return found


def _statistic_columns(ids: np.ndarray, by_band: dict[str, np.ndarray]) -> Columns:
    columns = {"id": ids}
    for index, statistic in enumerate(STATISTICS):
        columns |= {f"{statistic}_{band}": found[index] for band, found in by_band.items()}
    return columns


def _intensity_table(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    bands = (first := next(partials)).attrs["bands"]

    def describe(records: Columns) -> Columns:
        ids, by_band = np.unique(records["id"]), {}
        for index, band in enumerate(bands):
            own = np.flatnonzero(records["band"] == index)
            keys = records["id"][own].astype(np.uint64) << 32 | records["bits"][own]
            order = np.argsort(keys)
            by_band[band] = _statistics(ids, keys[order], records["count"][own[order]])
        return _statistic_columns(ids, by_band)

    return whole.combine_records(chain([first], partials), describe)


@reduce(combine=_intensity_table, grid=1, keeps=whole.KEEPS)
def object_intensities(objects: Objects3D, image: Intensities, table: Value, valid: Valid) -> Table:
    """Make a row for each object, with each band's median, deviation, least, most and sum.

    They are exact, and are taken over the pixels that have data. `table` has the objects' `id` and
    `pixels`, as from `measure_objects`.
    """
    runs = Runs(objects.data * valid.data, None)
    ids, elsewhere = split_keys(runs.keys)[0], whole.pixels_elsewhere(runs, table)
    places, groups = runs.pixels()
    bands, by_band, records = band_columns(image), {}, []
    for index, band in enumerate(bands):
        values = image.data[index].ravel()[places]
        known = ~np.isnan(values)
        keys, counts = np.unique(_sort_keys(groups, values)[known], return_counts=True)
        found = _statistics(np.arange(len(ids)), keys, counts)
        by_band[band] = found[:, elsewhere <= 0]
        group, bits = split_keys(keys)
        held = elsewhere[group] > 0
        own = {"id": ids[group[held]], "bits": bits[held], "count": counts[held].astype(np.uint32)}
        records.append(own | {"band": np.full(len(own["id"]), index, np.uint16)})
    described = _statistic_columns(ids[elsewhere <= 0], by_band)
    return whole.as_partial(runs, elsewhere, described, concatenate_rows(records)).assign_attrs(
        bands=bands
    )
