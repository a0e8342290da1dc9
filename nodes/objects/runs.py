"""Sums over a block by two ids at once, taken along runs of pixels and not pixel by pixel."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from flowtex import Context, Window


class Runs:
    """The stretches of rows on which `first` and `second` stay the same, and `first` is not 0."""

    def __init__(self, first: np.ndarray, second: np.ndarray | None) -> None:
        begins = np.ones(first.shape, bool)
        np.not_equal(first[:, 1:], first[:, :-1], out=begins[:, 1:])
        if second is not None:
            begins[:, 1:] |= second[:, 1:] != second[:, :-1]
        self._starts = np.flatnonzero(begins)
        places = np.divmod(self._starts, first.shape[1])
        self._kept = first[places] > 0
        self.rows, self.columns = (each[self._kept] for each in places)
        self.lengths = np.diff(self._starts, append=first.size)[self._kept]
        keys = first[self.rows, self.columns].astype(np.uint64) << 32
        if second is not None:
            keys |= second[self.rows, self.columns]
        self.keys, self._first_runs, self.group = np.unique(keys, True, True)
        """Each pair of ids, as `split_keys` reads it, and which of them each run has."""

    def total(self, of_runs: np.ndarray) -> np.ndarray:
        """For each pair of ids."""
        return np.bincount(self.group, of_runs, len(self.keys)).astype(float)

    def sum(self, plane: np.ndarray) -> np.ndarray:
        return self.total(np.add.reduceat(plane.ravel(), self._starts, dtype=float)[self._kept])

    def sparse_sum(self, plane: np.ndarray) -> np.ndarray:
        """Quicker, for a plane that is mostly 0."""
        flat = plane.ravel()
        places = np.flatnonzero(flat != 0)
        runs = self._starts.searchsorted(places, side="right") - 1
        return self.total(np.bincount(runs, flat[places], len(self._starts))[self._kept])

    def sample(self, plane: np.ndarray) -> np.ndarray:
        """The value at the first pixel of each pair of ids."""
        return plane[self.rows[self._first_runs], self.columns[self._first_runs]]

    def amounts(
        self, image: xr.DataArray | None, window: Window, context: Context
    ) -> dict[str, np.ndarray]:
        """`pixels`, `area` and the `sum_` of each band."""
        pixels, areas = self.total(self.lengths), context.ruler.areas(window.box)
        area = self.sum(areas) if isinstance(areas, np.ndarray) else pixels * areas
        found = {"pixels": pixels, "area": area}
        if image is not None:
            names = image["channel"].values.tolist()
            for number, (name, band) in enumerate(zip(names, image.data, strict=True), 1):
                found[f"sum_{name if names.count(name) == 1 else number}"] = self.sum(band)
        return found


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32)


def as_partial(columns: dict[str, np.ndarray]) -> xr.Dataset:
    return xr.Dataset({name: ("row", values) for name, values in columns.items()})


def joined(partials: Iterable[xr.Dataset]) -> dict[str, np.ndarray]:
    """The blocks' rows, end to end."""
    parts: dict[str, list[np.ndarray]] = {}
    for partial in partials:
        for name, column in partial.variables.items():
            parts.setdefault(str(name), []).append(column.data)
    return {name: np.concat(parts.pop(name)) for name in list(parts)}


def band_means(
    rows: dict[str, np.ndarray], group: np.ndarray, pixels: np.ndarray
) -> dict[str, np.ndarray]:
    """NaN for a group of no pixels."""
    count = np.where(pixels > 0, pixels, np.nan)
    return {
        name.replace("sum_", "mean_", 1): np.bincount(group, sums, len(pixels)) / count
        for name, sums in rows.items()
        if name.startswith("sum_")
    }
