"""Learn the class of every object from a few objects that were clicked or painted."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import CrossValidation, FlowtexError, Groups, Seed, Table, Valid, Value, node, reduce
from flowtex_nodes.objects import trees as forests
from flowtex_nodes.objects.pieces import pieces_of
from flowtex_nodes.objects.ports import Labels3D, Objects3D
from flowtex_nodes.objects.runs import Columns, Runs, columns_of, concatenate_rows, split_keys
from flowtex_nodes.objects.trees import Trees
from flowtex_nodes.objects.whole import rows_of

_SPILL_SHARE = 1 / 3
"""A stroke does not label an object that it merely spills onto. That is the case if it covers less
than this share of the object, and less than this share of what it covers of its main object."""
_MOST_EXAMPLES = 2000
"""The trees are grown on at most this many objects of each class."""
_FOLDS = 10
"""The held-out score has this many folds, so that each trains on most of the few labels."""


def _examples(clicks: Columns) -> tuple[Columns, int]:
    """Give each object the class with most pixels on it, and count those with several classes."""
    # An object may lie in several blocks. Its id and its features tell it from other images' too.
    known = np.column_stack([clicks["id"], clicks["features"]])
    objects = np.unique(known, axis=0, return_inverse=True)[1].astype(np.uint64)
    keys, first, group = np.unique(objects << 32 | clicks["class"], True, True)
    order = np.lexsort((-np.bincount(group, clicks["pixels"]), keys >> 32))
    _, best, classes = np.unique(keys[order] >> 32, return_index=True, return_counts=True)
    return {name: each[first[order[best]]] for name, each in clicks.items()}, (classes > 1).sum()


def _train_forest(partials: Iterator[xr.Dataset], trees: int, seed: int) -> xr.Dataset:
    clicks = concatenate_rows(map(columns_of, partials))
    strays = clicks.pop("strays").sum()
    examples, ambiguous = _examples(clicks)
    ids, classes, counts = np.unique(examples["class"], return_inverse=True, return_counts=True)
    if len(ids) < 2:
        raise FlowtexError(
            f"{'only one' if len(ids) else 'no'} class has labels that lie on an object, and "
            "training needs two or more. "
            "Click inside the objects, and check that --input objects= is of the same image."
        )
    order = np.random.default_rng(seed).permutation(len(classes))
    kept = np.concat([order[classes[order] == n][:_MOST_EXAMPLES] for n in range(len(ids))])
    features, classes = examples["features"][kept], classes[kept]
    folds = np.unique(examples["place"][kept], return_inverse=True)[1] % _FOLDS

    held_out = np.zeros((len(ids), len(ids)), np.int64)
    for fold in np.unique(folds):
        # A class cannot be judged by trees that have seen none of it.
        judged = (folds == fold) & np.isin(classes, seen := classes[folds != fold])
        if len(set(seen.tolist())) > 1:
            trial = forests.grow_forest(features[folds != fold], seen, trees, seed)
            answers = forests.votes(trial, features[judged], len(ids)).argmax(1)
            np.add.at(held_out, (classes[judged], answers), 1)

    root, *nodes = forests.grow_forest(features, classes, trees, seed)
    value = xr.Dataset(
        {n: ("node", each) for n, each in zip(Trees._fields[1:], nodes, strict=True)}
    )
    value = value.assign(
        root=("tree", root),
        classes=("class", ids),
        objects=("class", counts),
        held_out=(("class", "predicted"), held_out),
    )
    remarks = {
        "clicks or dabs that lie on no object, and are not used": strays,
        "objects with labels of several classes, which take the one with most pixels": ambiguous,
    }
    notices = [f"{what}: {count:,}" for what, count in remarks.items() if count]
    return value.assign_attrs({"notice": "; ".join(notices)} if notices else {})


@reduce(combine=_train_forest, grid=1, keeps=8, trial={"trees": 1})
def learn_object_classes(
    objects: Objects3D,
    labels: Labels3D,
    features: Value,
    valid: Valid,
    groups: Groups,
    *,
    trees: Annotated[int, Field(ge=1, le=2000)] = 200,
    seed: Seed = 0,
) -> Value:
    """Learn the classes of objects from `labels` that lie on some of them.

    One pixel is enough to label an object. It takes the class that covers most of it, and the edge
    of a dab that spills over from a neighbour is not counted. `features` comes from
    `object_features`. The learner is a forest of extremely randomised trees. It also scores itself
    on objects that it has not seen, holding out whole images or whole strokes.

    trees
        More give a steadier answer, and take longer.
    """
    marked = labels.data * valid.data
    strokes = pieces_of(marked, marked > 0, corners=True)
    runs = Runs(strokes.numbers.view(np.uint32), np.where(marked > 0, objects.data, 0))
    (stroke, ids), pixels = split_keys(runs.keys), runs.total(runs.lengths)
    most = np.zeros(len(strokes.cells))
    np.maximum.at(most, stroke, pixels * (ids > 0))
    kept = np.flatnonzero(ids)
    rows = rows_of(features, ids[kept])
    is_intended = pixels[kept] >= _SPILL_SHARE * np.minimum(
        most[stroke[kept]], features["pixels"].data[rows]
    )
    kept, rows = kept[is_intended], rows[is_intended]
    columns = {
        "id": ids,
        "class": strokes.labels[stroke],
        "pixels": pixels,
        "place": CrossValidation(runs.sample(groups.data)).places(),
    }
    return xr.Dataset({name: ("row", each[kept]) for name, each in columns.items()}).assign(
        features=(("row", "feature"), features["features"].data[rows]),
        strays=("block", [np.count_nonzero(most[1:] == 0)]),
    )


@node
def classify_objects(learned: Value, features: Value, table: Value) -> Table:
    """Give each row of a table of objects the class that `learn_object_classes` finds likeliest.

    The column `confidence` is the share of the trees that vote for that class.
    """
    trees, ids = Trees(*(learned[name].data for name in Trees._fields)), learned["classes"].data
    votes = forests.votes(trees, features["features"].data, len(ids))
    found = {"class": ("row", ids[votes.argmax(1)]), "confidence": ("row", votes.max(1))}
    columns = dict.fromkeys(["id", *found, *table])
    return table.assign(found)[list(columns)].drop_attrs(deep=False)
