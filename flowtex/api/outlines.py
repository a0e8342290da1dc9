"""Opening and checking the labels of a graph that learns from outlined objects."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from flowtex.api.opening import OpenedInputs
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, class_list
from flowtex.io.image import Source
from flowtex.io.labels import check_by_plane
from flowtex.io.labels.objects import check_shows_depth, open_objects
from flowtex.io.labels.unlabelled import parse_unlabelled
from flowtex.io.volume import planes_by_frame
from flowtex.learn.labelled import LABELS
from flowtex.learn.outlines.blocks import OutlinedBlock, objects_for_nodes, outlined_blocks
from flowtex.learn.outlines.completeness import check_complete
from flowtex.run.job import Job
from flowtex.run.session import Session

log = logging.getLogger(__name__)


def says_complete(names: Classes, class_field: str | None, unlabelled: Any) -> bool:
    """Tell whether the options say that every object is outlined. Refuse those for classes."""
    if (listed := class_list(names)).classes:
        log.warning(f"{listed.where} is passed over, because this graph learns no classes.")
    if class_field:
        raise FlowtexError(
            "--class-field: this graph takes each shape as one object, whatever its class. Sort "
            "the objects that it finds with classify-objects."
        )
    if unlabelled is not None and parse_unlabelled(unlabelled):
        raise FlowtexError(
            "--unlabelled: among outlined objects 0 is the background, and no value is unlabelled. "
            "Give --mask with the parts in which every object is outlined."
        )
    return unlabelled is not None


def outlined_frames(
    stacks: Sequence[Sequence[OpenedInputs]],
    labels: Mapping[int, Any],
    in_volume: bool,
    options: Sequence[Options],
) -> dict[tuple[int, int], list[Source]]:
    """Return the numbered objects of each plane, by the numbers of its image and its frame."""
    frames = {}
    for n, given in labels.items():
        info, reading, masked = stacks[n][0].info, options[n].reading, options[n].mask is not None
        if in_volume:
            check_shows_depth(given)
        if info.stack:
            check_by_plane(given, info, reading)
        planes = [
            objects_for_nodes(open_objects(given, e.info, reading, masked=masked))
            for e in stacks[n]
        ]
        for frame, own in enumerate(planes_by_frame(info, in_volume)):
            frames[n, frame] = [planes[plane] for plane in own]
    return frames


def complete_blocks(
    session: Session, jobs: Sequence[Job], complete: Sequence[bool]
) -> tuple[list[OutlinedBlock], float]:
    """Return the blocks in which every object is outlined, and a typical object's diameter.

    `complete` says for each job whether the user has vouched for that. The others are checked.
    """
    blocks, diameter = outlined_blocks(session, jobs)
    left_out = set()
    for image in (n for n, vouched in enumerate(complete) if not vouched):
        own = [block for block in blocks if block.image == image]
        if any(block.pixels for block in own):
            check_complete(session, jobs, own, diameter)
        else:
            left_out.add(image)
    for name in sorted(
        {jobs[n].inputs[LABELS].info.name for n in left_out if not jobs[n].main.info.stack}
    ):
        log.warning(
            f"{name} outlines nothing, so it is left out. If its image has no objects, give "
            "--unlabelled none to learn that."
        )
    return [block for block in blocks if block.image not in left_out], diameter
