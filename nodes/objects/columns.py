"""Finish the table of objects, with the columns that were asked for and a rule's classes."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, WithJsonSchema

from flowtex import WITH_UNIT, Context, FlowtexError, Ruler, Table, Value, node
from flowtex_nodes.label_maps.regions import refuse_a_map
from flowtex_nodes.objects import rules
from flowtex_nodes.objects.intensities import STATISTICS
from flowtex_nodes.objects.ports import NO_IMAGE
from flowtex_nodes.objects.rules import Rule
from flowtex_nodes.objects.runs import Columns, as_table, columns_of
from flowtex_nodes.objects.shapes import length_matrices

_GROUPS = {
    "shape": ("solidity", "feret_", "orientation"),
    "neighbours": ("nearest_",),
    "intensity": tuple(f"{statistic}_" for statistic in STATISTICS),
}
"""The names of each group's columns begin with these."""
_CANDIDATES = 4
"""This many extra neighbours are looked up, because on a map the nearest in pixels may not be
the nearest on the ground.
"""


def _group_names(groups: Any) -> Any:
    names = groups.split(",") if isinstance(groups, str) else groups or ()
    if not isinstance(names, list | tuple):
        return names
    return [str(name).strip().lower().replace("neighbor", "neighbour") for name in names]


ColumnGroups = Annotated[
    tuple[Literal["intensity", "shape", "neighbours", "all"], ...],
    BeforeValidator(_group_names),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array"}]}),
]


def _wanted_groups(columns: tuple[str, ...], rule: dict[str, str]) -> set[str]:
    """Return the groups that are asked for, and those whose columns the rule uses."""
    words = {w.removeprefix("cell_").removeprefix("ring_") for w in rules.words_in(rule.values())}
    used = {group for group in _GROUPS if any(w.startswith(_GROUPS[group]) for w in words)}
    return used.union(_GROUPS if "all" in columns else columns)


def _unused_ports(columns: tuple[str, ...], rule: dict[str, str], grow: float | str) -> list[str]:
    wanted = _wanted_groups(columns, rule)
    ports = [] if "shape" in wanted else ["hulls"]
    ports += [] if "intensity" in wanted else ["bands", "cell_bands", "ring_bands"]
    return ports + ([] if grow else ["cells", "rings", "cell_bands", "ring_bands"])


@node(unused=_unused_ports)
def object_table(
    table: Value,
    hulls: Value | None = None,
    bands: Value | None = None,
    cells: Value | None = None,
    cell_bands: Value | None = None,
    rings: Value | None = None,
    ring_bands: Value | None = None,
    numbering: Value | None = None,
    *,
    classes: Any = None,
    columns: ColumnGroups = (),
    grow: Annotated[float, WITH_UNIT] = 0,
    rule: Rule = {},  # noqa: B006
    needs_image: Any = None,
    context: Context = NO_IMAGE,
) -> Table:
    """Add groups of columns to the table from `measure_objects`, and classify its rows by a rule.

    `hulls` comes from `object_hulls`, `cells` and `rings` from `object_means`, and the ports named
    `bands` from `object_intensities`. Those that no group needs are never computed.
    `numbering` is the value of `connected_regions`, which tells numbered objects from a map.

    classes
        Unless it is set, a rule refuses a map of several classes, as some may be background.
    columns
        Any of the groups `intensity`, `shape` and `neighbours`, or `all`.
    grow
        If it is not 0, the columns of `cells` and `rings` are added.
    rule
        A condition on the columns, such as `mean_dab > 0.2`, which makes an object `positive` or
        `negative`. Or a mapping from classes to conditions, of which the first that is met counts.
        A size may have a unit, as in `area > 50um2`.
    needs_image
        If it is set, a table that was made with no image is refused.
    """
    own, wanted = columns_of(table), _wanted_groups(columns, rule)
    if (needs_image or "intensity" in columns) and not any(n.startswith("mean_") for n in own):
        raise FlowtexError("there is no image to measure. Give it with --input image=FILE.")
    last = {name: own.pop(name) for name in ("unit", "zone") if name in own}
    parts = {"cell_": (cells, cell_bands), "ring_": (rings, ring_bands)}
    for prefix, others in {"": (bands, hulls), **parts}.items():
        for other in (each for each in others if each is not None):
            own |= aligned_columns(columns_of(other), own, prefix)
    if "shape" in wanted and "_orientation" in own:
        own["orientation"] = own["_orientation"]
    if "neighbours" in wanted:
        distances, rows = nearest_neighbours(own, context.ruler, 1)
        own["nearest_distance"] = distances[:, 0]
        own["nearest_id"] = own["id"][rows[:, 0]] * ~np.isnan(distances[:, 0])
    attrs = {}
    if rule:
        if numbering is not None and not (classes or numbering.attrs["numbered"]):
            refuse_a_map(len(np.unique(own["class"])), len(own["id"]))
        by_rule = rules.classes_by(rule, own, context.ruler)
        own = {"id": own["id"], "class": by_rule, "label": own.pop("class")} | own
        if lacking := np.count_nonzero(own["class"] == 0):
            attrs["notice"] = f"{lacking:,} objects have no value for the rule, and so no class."
    found = as_table(own | last).assign_attrs(attrs)
    for name in found.keys() & {"label", "zone"}:
        found[name].attrs = {"ids_of": "labels"} if name == "label" else table[name].attrs
    return found


def aligned_columns(other: Columns, own: Columns, prefix: str) -> Columns:
    """Return another table's columns with a row for each object of `own`, and with a prefix.

    Both tables are sorted by `id`. An object that the other lacks gets size 0 and no values.
    """
    rows, count = own["id"].searchsorted(other.pop("id")), len(own["id"])
    for name, values in other.items() if len(rows) < count else ():
        other[name] = np.full(count, 0 if name in ("pixels", "size") else np.nan, values.dtype)
        other[name][rows] = values
    size = "volume" if "z" in own else "area"
    return {prefix + (size if name == "size" else name): each for name, each in other.items()}


def nearest_neighbours(table: Columns, ruler: Ruler, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances from each centroid to the `count` nearest others, and their rows.

    Where there are too few objects, the distance is NaN and the row is the object's own.
    """
    from scipy.spatial import KDTree

    places = np.column_stack([table[axis] for axis in ("_z", "_y", "_x") if axis in table])
    own = np.arange(len(places))[:, None]
    distances, rows = np.full((len(own), count), np.nan), own.repeat(count, 1)
    if len(own) < 2:
        return distances, rows
    axes, middle = places.shape[1], np.median(places, axis=0, keepdims=True)
    tree = KDTree(places @ length_matrices(ruler, middle[:, -2], middle[:, -1], axes)[0].T)
    sought = min(count + _CANDIDATES, len(own))
    for some in np.array_split(own[:, 0], len(own) // 2**13 + 1):
        others = tree.query(tree.data[some], sought)[1]
        halfway = ((places[others] + places[some, None]) / 2).reshape(-1, axes)
        steps = (places[others] - places[some, None]).reshape(-1, axes, 1)
        lengths = length_matrices(ruler, halfway[:, -2], halfway[:, -1], axes) @ steps
        apart = np.linalg.norm(lengths, axis=(1, 2))
        apart = np.where(others == own[some], np.inf, apart.reshape(others.shape))
        order = np.argsort(apart, kind="stable")[:, : min(count, sought - 1)]
        distances[some, : order.shape[1]] = np.take_along_axis(apart, order, 1)
        rows[some, : order.shape[1]] = np.take_along_axis(others, order, 1)
    return distances, rows
