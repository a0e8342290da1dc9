"""Add up values over the objects and zones of a block, along runs of pixels for speed."""

from collections.abc import Iterable

import numba
import numpy as np
import xarray as xr

from flowtex import Context, Window
from flowtex_nodes.objects.pieces import as_volume

Columns = dict[str, np.ndarray]


class Runs:
    """This is a run-length encoding of two images of ids, wherever the first is not 0.

    `first` usually numbers objects, and `second` zones. A run is a stretch of a row on which both
    stay the same. Sums have an entry for each pair of ids that occurs.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray | None) -> None:
        begins = np.ones(first.shape, bool)
        np.not_equal(first[..., 1:], first[..., :-1], out=begins[..., 1:])
        if second is not None:
            begins[..., 1:] |= second[..., 1:] != second[..., :-1]
        starts = np.flatnonzero(begins)
        kept = first.ravel()[starts] > 0
        self._starts = starts[kept]
        self.places = np.unravel_index(self._starts, first.shape)
        """The first pixel of each run, as an array for each axis."""
        self.lengths = np.diff(starts, append=first.size)[kept]
        keys = first[self.places].astype(np.uint64) << 32
        if second is not None:
            keys |= second[self.places]
        self.keys, self._first_runs, self.group = np.unique(keys, True, True)
        """`keys` has the pairs, packed as `split_keys` expects, and `group` has each run's pair."""

    def total(self, of_runs: np.ndarray) -> np.ndarray:
        """Add up a number for each run into one for each pair of ids."""
        return np.bincount(self.group, of_runs, len(self.keys)).astype(float)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add up a number for each pixel into one for each pair of ids."""
        flat = as_volume(values, np.result_type(values, np.float32)).ravel()
        return self.total(_run_sums(flat, self._starts, self.lengths, np.zeros(len(self.lengths))))

    def sample(self, values: np.ndarray) -> np.ndarray:
        """Return the value at the first pixel of each pair of ids."""
        return values[tuple(axis[self._first_runs] for axis in self.places)]

    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat index of each pixel of the runs, and which pair of ids it has."""
        before = np.cumsum(self.lengths) - self.lengths
        offsets = (self._starts - before).repeat(self.lengths)
        return offsets + np.arange(len(offsets)), self.group.repeat(self.lengths)

    def amounts(self, image: xr.DataArray | None, window: Window, context: Context) -> Columns:
        """Return `pixels`, the `size` in the image's unit, and each band's `sum_` and `count_`."""
        box, pixels = window.box, self.total(self.lengths)
        sizes = context.ruler.areas(box.plane) * (context.ruler.spacing or 1)
        size = self.sum(np.broadcast_to(sizes, box.shape)) if np.ndim(sizes) else pixels * sizes
        found = {"pixels": pixels.astype(np.uint32), "size": size}
        for name, band in (
            () if image is None else zip(band_columns(image), image.data, strict=True)
        ):
            sums, counts = self.sum(band), pixels
            if np.isnan(sums).any():
                known = ~np.isnan(band)
                sums, counts = self.sum(np.where(known, band, 0)), self.sum(known)
            found |= {f"sum_{name}": sums, f"count_{name}": counts.astype(np.uint32)}
        return found


@numba.njit(nogil=True, cache=True)
def _run_sums(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    for run, start in enumerate(starts):
        for value in values[start : start + lengths[run]]:
            sums[run] += value
    return sums


def band_columns(image: xr.DataArray) -> list[str]:
    """Return what columns call each band: its name or, if another has that too, its number."""
    names = image["channel"].values.tolist()
    return [str(name if names.count(name) == 1 else n) for n, name in enumerate(names, 1)]


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second id of each of `Runs.keys`."""
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32)


def as_table(columns: Columns) -> xr.Dataset:
    """Make a table. An array with no axes, such as a unit, stands for the same cell in each row."""
    return xr.Dataset({name: (("row",)[: each.ndim], each) for name, each in columns.items()})


def columns_of(table: xr.Dataset) -> Columns:
    return {str(name): column.data for name, column in table.variables.items()}


def concatenate_rows(tables: Iterable[Columns]) -> Columns:
    """Put the rows of several tables end to end. Each column keeps the type of the first one's.

    The columns grow as the tables come. Joining them at the end would take twice the memory.
    """
    grown: dict[str, tuple[bytearray, np.dtype, tuple[int, ...]]] = {}
    for table in tables:
        for name, column in table.items():
            content, dtype, _ = grown.setdefault(
                name, (bytearray(), column.dtype, column.shape[1:])
            )
            content += column.astype(dtype, casting="safe", copy=False).tobytes()
    return {
        name: np.frombuffer(b, dtype).reshape(-1, *row) for name, (b, dtype, row) in grown.items()
    }


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, and give NaN where the divisor is 0."""
    return part / np.where(whole != 0, whole, np.nan)


def sums_by_group(rows: Columns, group: np.ndarray, count: int) -> Columns:
    """Add up each column in each of `count` groups. `rows` is emptied, to free its memory.

    A band's `sum_` and `count_` become its `mean_`, which is NaN where the group has no data.
    """
    sums = {}
    for name in list(rows):
        sums[name] = np.bincount(group, rows.pop(name), count).astype(float, copy=False)
        if name.startswith("count_"):
            band = name.removeprefix("count_")
            sums[f"mean_{band}"] = ratio(sums.pop(f"sum_{band}"), sums.pop(name))
    return sums | {"pixels": sums["pixels"].astype(np.int64)} if "pixels" in sums else sums
