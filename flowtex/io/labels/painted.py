"""Refuse training masks that an image editor has anti-aliased or given another palette."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import Colour
from flowtex.io.labels.rasters import HOW_TO_SAVE, LabelImage
from flowtex.io.runs import totals

FEWEST_BLENDS = 4


def check_sharp(mask: LabelImage, named: int) -> None:
    """Refuse a mask in which most values occur only along edges, as anti-aliasing leaves them.

    Maps and results are exempt, since they are speckled by nature. So is a mask with no more values
    than the `named` classes.
    """
    info, areas = mask.values.info, mask.areas
    is_picture = mask.coloured or not (info.in_memory or info.placement.on_a_map or mask.is_result)
    if not is_picture or len(areas.keys() - {0}) <= max(named, FEWEST_BLENDS):
        return
    background, fringe = areas.most_common(1)[0][0], Counter[int]()
    for (values,), valid in mask.patches():
        drawn = values != background if valid is None else (values != background) & valid
        beside = np.zeros(values.shape, bool)
        for first, second in (np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]):
            differ = (values[first] != values[second]) & drawn[first] & drawn[second]
            beside[first] |= differ
            beside[second] |= differ
        fringe.update(totals(values[beside]))
    blends = [value for value in areas if fringe[value] > 0.8 * areas[value]]
    if len(blends) >= FEWEST_BLENDS and 2 * len(blends) > len(areas.keys() - {0}):
        raise FlowtexError(
            f"{mask.name}: {len(blends)} of its {len(areas)} values lie only along edges, so it is "
            f"a photograph, or a mask that was anti-aliased or saved with loss. {HOW_TO_SAVE} If "
            "they are all classes, name them with --classes."
        )


def check_palettes(masks: Sequence[LabelImage]) -> None:
    """Refuse indexed masks that give one colour different ids, as a PNG optimiser leaves them."""
    first: dict[Colour, tuple[set[int], str]] = {}
    for mask in (mask for mask in masks if not mask.is_result):
        shown: dict[Colour, set[int]] = {}
        for label, each in mask.legend(mask.areas).items():
            if each.colour:
                shown.setdefault(each.colour, set()).add(label)
        for colour, labels in shown.items():
            earlier, file = first.setdefault(colour, (labels, mask.name))
            if not earlier & labels:
                raise FlowtexError(
                    f"{mask.name}: the colour #{bytes(colour).hex()} is id {min(labels)} here but "
                    f"id {min(earlier)} in {file}. Save the masks with one palette, or as RGB, "
                    "which is read by colour."
                )
