"""Give the tables of counts from several frames or images the same classes.

Labels need not name their classes, so one frame cannot know those that only others have.
"""

from collections.abc import Container, Iterable
from typing import Any

import pandas as pd

ALL = "all"
"""Objects that have no classes are counted under this name."""
AMOUNTS = ["count", "share", "density"]


def is_counts(columns: Container[Any]) -> bool:
    return all(name in columns for name in ("class", *AMOUNTS))


def classes_of(tables: Iterable[pd.DataFrame]) -> list[Any]:
    """Return the classes that every table is to have.

    If one table counts numbered objects, the few ids of another are numbers too, and not classes.
    """
    found: dict[Any, None] = {}
    for table in tables:
        if set(table["class"]) != {ALL}:
            found |= dict.fromkeys(table["class"])
        elif table["count"].any():
            return [ALL]
    are_ids = all(str(each).isdecimal() for each in found)
    return (sorted(found, key=int) if are_ids else list(found)) or [ALL]


def completed(table: pd.DataFrame, classes: list[Any]) -> pd.DataFrame:
    """Return a table with a row for each of `classes` in each zone."""
    if table.empty or table["class"].unique().tolist() == classes:
        return table
    # Zones may be alike in every column, and are then told apart by the classes' repeating.
    alike = table.groupby(
        list(table.columns.difference(["class", *AMOUNTS])), dropna=False
    ).ngroup()
    zone = alike * len(table) + table.groupby([alike, "class"]).cumcount()
    named = table.assign(**{"class": ALL}) if classes == [ALL] else table
    rows = pd.MultiIndex.from_product([zone.unique(), classes])
    sums = named.groupby([zone, "class"])[AMOUNTS].sum(min_count=1).reindex(rows)
    full = table.loc[zone.drop_duplicates().index.repeat(len(classes))].set_axis(rows)
    # A share that is empty stays so, since NaN times 0 is NaN.
    sums = sums.fillna(0 * full[AMOUNTS]).astype({"count": int})
    return full.assign(**sums, **{"class": rows.get_level_values(1)}).reset_index(drop=True)


def completed_frames(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give a stack's DataFrames of counts the same classes. Other tables are returned unchanged."""
    classes = classes_of(frames) if is_counts(frames[0]) else []
    return [completed(frame, classes) for frame in frames] if classes else frames
