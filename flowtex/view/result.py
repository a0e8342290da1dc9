"""Lay a run's result over its image, and choose the window in which the report shows the stages."""

import math
from dataclasses import dataclass

import numpy as np

from flowtex.api.writing import result_of
from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.io.sinks.format import output_band_names
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.view import pictures

OVERVIEW = 1600
"""The page holds the image and the result with no side longer than this."""
_OVERVIEW_BYTES = 120
"""A pixel of the overview takes this much memory while it is sampled and encoded."""
DETAIL = 512
"""The nodes' results are shown on a window of this side, unless the image is hardly larger."""
_MOST_CLASSES = 60
_SHOWN = 860, 640
"""The result takes at most this width and height on the page."""


@dataclass(frozen=True)
class Overlay:
    name: str
    image: str
    overlay: str
    width: int
    shares: dict[int, float]
    detail: str
    """This CSS places the frame around the nodes' window, unless that is the whole image."""
    notes: list[str]


def middle_plane(job: Job) -> int:
    """Return the plane of a volume that the page shows. A picture has only plane 0."""
    return job.region.planes[len(job.region.planes) // 2]


def overlay_of(session: Session, job: Job, name: str) -> tuple[Overlay, Box, Legend]:
    """Return the output `name` over the image, the window for the stages, and the classes."""
    z = middle_plane(job)
    info, read = result_of(job, name, z // job.specs[job.plan.outputs[name]].cell.depth)
    region, main = job.region.plane, job.main.planes[z]
    room = session.budget.memory - session.budget.base
    side = min(OVERVIEW, max(math.isqrt(room // _OVERVIEW_BYTES), DETAIL))
    session.make_room(side**2 * _OVERVIEW_BYTES)

    def pixels(box: Box) -> np.ndarray:
        channels, valid = main.read(box)
        return np.where(True if valid is None else valid, channels[:3], np.float32(np.nan))

    image = pictures.overview(region, pixels, side, len(main.info.channels)).astype(np.float32)
    first, planes = (0,) * (len(info.shape) - 2), math.prod(info.shape[:-2])
    plane = pictures.overview(Box.of(info.shape), lambda box: read(box)[first], side, planes)
    notes = [f"Of its planes, this is {output_band_names(info)[0]}."] if first else []
    if image.shape[1:] != region.shape:
        notes.append(f"Shown and counted on 1 pixel in {region.area / image[0].size:.0f}.")
    shares: dict[int, float] = {}
    if info.labels:
        plane = info.class_ids(plane)
        overlay = pictures.embedded(pictures.coloured(plane, info.legend), exact=True)
        ids, counts = np.unique(plane[plane != 0], return_counts=True)
        for index in np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES]):
            shares[int(ids[index])] = counts[index] / counts.sum()
        if len(ids) > _MOST_CLASSES:
            notes.append(f"These are the largest {_MOST_CLASSES} of {len(ids):,}.")
    else:
        limits = pictures.value_range(plane)
        overlay = pictures.embedded(pictures.shaded(plane, limits))
        notes.append("The colours run from {:.3g} to {:.3g}.".format(*limits))

    window, (height, width) = _window(region, plane), region.shape
    frame = {
        "top": (window.top - region.top) / height,
        "left": (window.left - region.left) / width,
        "height": window.shape[0] / height,
        "width": window.shape[1] / width,
    }
    detail = "" if window == region else "; ".join(f"{k}: {v:.3%}" for k, v in frame.items())
    across = max(min(_SHOWN[0], _SHOWN[1] * width // height), 32)
    photograph = pictures.embedded(pictures.photograph(image))
    return Overlay(name, photograph, overlay, across, shares, detail, notes), window, info.legend


def _window(region: Box, plane: np.ndarray) -> Box:
    """Choose a window in which the result has data and changes most."""
    from scipy import ndimage

    if region.area <= 1.5 * DETAIL**2:
        return region
    scale = max(region.shape) / max(plane.shape)
    valid = np.isfinite(plane) if plane.dtype.kind == "f" else plane != 0
    changes = valid.astype(np.float32)
    changes[1:, 1:] *= 1 + (plane[1:, 1:] != plane[:-1, :-1])
    interest = ndimage.uniform_filter(changes, max(1, round(DETAIL / scale)), mode="constant")
    row, column = (int(n * scale) for n in np.unravel_index(interest.argmax(), plane.shape))
    return around(region.top + row, region.left + column, DETAIL, region)


def around(row: int, column: int, side: int, whole: Box) -> Box:
    """Return the square about a pixel, moved as far as it must be to lie in `whole`."""
    top = max(min(row - side // 2, whole.bottom - side), whole.top)
    left = max(min(column - side // 2, whole.right - side), whole.left)
    return Box(top, left, top + side, left + side) & whole
