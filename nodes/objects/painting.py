"""Give each object's pixels the class that a table has for it."""

from typing import NamedTuple

import numpy as np

from flowtex import CLASS_BASE, Context, FlowtexError, Value, node, rewrap
from flowtex_nodes.objects.ports import NO_IMAGE, Classified3D, Labels3D, Objects3D

MOST_OBJECTS = 2**32 // CLASS_BASE - 1


class Painted(NamedTuple):
    classified: Classified3D
    labels: Labels3D


@node(grid=1, cost=4)
def paint_classes(objects: Objects3D, table: Value, *, context: Context = NO_IMAGE) -> Painted:
    """Give every pixel of an object the `class` of its row in `table`.

    `labels` is a plain map of classes, in which touching objects of one class run together. In
    `classified` they stay apart, for a pixel's id is 1000 times its object's number plus its class.
    If the classes are not known by name, `classified` has just the numbers and `labels` is 1.
    """
    ids, numbers = table["id"].data, objects.data.astype(np.uint32, copy=False)
    if not context.classes:
        return Painted(rewrap(objects, numbers), rewrap(objects, (numbers > 0).astype(np.uint16)))
    if max(context.classes) >= CLASS_BASE or ids.max(initial=0) > MOST_OBJECTS:
        raise FlowtexError(
            f"an image of classified objects holds class ids under {CLASS_BASE:,}, and up to "
            f"{MOST_OBJECTS:,} objects. Write the table instead, with --output objects."
        )
    lookup = np.zeros(ids.max(initial=0) + 2, np.uint16)
    lookup[ids] = table["class"].data
    labels = lookup.take(numbers, mode="clip")
    return Painted(rewrap(objects, numbers * CLASS_BASE + labels), rewrap(objects, labels))
