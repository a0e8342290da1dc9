"""Keep the labels of some classes or of a region, and make the others 0."""

import numpy as np

from flowtex import Context, DroppedClasses, KeptClasses, Labels, Objects, node
from flowtex_nodes.objects.ports import NO_IMAGE


@node(grid=1)
def select_classes(
    labels: Labels,
    *,
    keep: KeptClasses = (),
    leave_out: DroppedClasses = (),
    context: Context = NO_IMAGE,
) -> Labels:
    """Keep the labels of some classes, and make the others 0. Classes go by name or by id.

    keep
        Only these. If there are none, all but those in `leave_out`.
    leave_out
        `*` stands for the classes whose names end in a star, such as QuPath's `Ignore*`.
    """
    if not keep and not any(leave_out):
        return labels
    listed = np.isin(
        context.class_ids(labels.data), keep or leave_out, invert=not keep, kind="sort"
    )
    return labels.copy(data=labels.data * listed)


@node(grid=1)
def inside(labels: Labels, region: Objects) -> Labels:
    """Keep the labels where `region` is not 0. The region may be any labels, or shapes."""
    return labels.copy(data=labels.data * (region.data > 0))
