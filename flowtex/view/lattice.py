"""Draw learned values whose units lie on a hexagonal lattice, as a self-organising map's do.

A value is drawn if it has the variable `position`, whose dims are `(unit, axis)` and which holds
the centres of hexagons that are 1 apart. Each other variable along `unit` gives one picture. Floats
are shaded by size, and ids get their colours. A variable that also has a `class` dim shows each
unit's likeliest class.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from flowtex.io.image import Legend
from flowtex.io.sinks.palette import hex_colour, name_of
from flowtex.view.pictures import shaded

MOST_UNITS = 5000
_COUNTS = ("hits",)
"""These integer variables hold amounts, and not ids."""
_ANGLES = np.radians(np.arange(30, 390, 60))
_CORNERS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / np.sqrt(3)


@dataclass(frozen=True)
class Hexagon:
    points: str
    colour: str
    text: str
    """The text that is shown under the pointer."""
    opacity: float = 1.0


@dataclass(frozen=True)
class HexagonMap:
    title: str
    view_box: str
    hexagons: list[Hexagon]
    key: dict[str, str]
    """The picture's key, which maps each caption to its colour."""


def lattices(value: xr.Dataset, legend: Legend) -> list[HexagonMap]:
    if "position" not in value or value["position"].dims != ("unit", "axis"):
        return []
    centres = value["position"].values
    if centres.shape[1] != 2 or not 0 < len(centres) <= MOST_UNITS:
        return []
    outlines = [" ".join(f"{x:.3f},{y:.3f}" for x, y in centre + _CORNERS) for centre in centres]
    view_box = " ".join(f"{n:.2f}" for n in (*centres.min(0) - 0.6, *np.ptp(centres, axis=0) + 1.2))

    def of_ids(title: str, ids: np.ndarray, shares: np.ndarray, known: Legend) -> HexagonMap:
        name = {n: name_of(n, known) for n in np.unique(ids).tolist()}
        hexagons = [
            Hexagon(points, hex_colour(n, known), f"{name[n]} ({share:.0%})", round(share, 2))
            for points, n, share in zip(outlines, ids.tolist(), shares.tolist(), strict=True)
        ]
        return HexagonMap(title, view_box, hexagons, {name[n]: hex_colour(n, known) for n in name})

    def of_sizes(title: str, sizes: np.ndarray) -> HexagonMap:
        low, high = float(np.nanmin(sizes)), float(np.nanmax(sizes))
        *colours, dark, bright = (
            "#" + bytes(colour).hex()
            for colour in shaded(np.append(sizes, [low, high]), (low, high))
        )
        hexagons = list(map(Hexagon, outlines, colours, (f"{size:.4g}" for size in sizes)))
        return HexagonMap(title, view_box, hexagons, {f"{low:.3g}": dark, f"{high:.3g}": bright})

    found = []
    for name, variable in value.items():
        title = "U-matrix" if name == "u_matrix" else str(name)
        if set(variable.dims) == {"class", "unit"}:
            ids = variable["class"].values[variable.fillna(0).argmax("class").values]
            shares = (variable.max("class") / variable.sum("class")).fillna(0).values
            found.append(of_ids("likeliest class, paler if mixed", ids, shares, legend))
        elif variable.dims != ("unit",):
            continue
        elif variable.dtype.kind in "iu" and name not in _COUNTS:
            found.append(of_ids(title, variable.values, np.ones(len(centres)), {}))
        elif variable.dtype.kind in "iufb":
            found.append(of_sizes(title, variable.values.astype(float)))
    return found
