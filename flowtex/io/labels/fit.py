"""Whether labels belong to an image's pixels, and bringing them onto its grid."""

from dataclasses import replace
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.sources.aligned import Aligned, check_alignable
from flowtex.io.sources.resampled import Nearest


def check_fit(labels: ImageInfo, image: ImageInfo, reading: ReadOptions) -> None:
    stored_shape = labels.box.shape[::-1] if image.orientation > 4 else labels.box.shape
    if labels.orientation == 1 and _has_its_size(stored_shape, image):
        check_orientation(labels.name, image, reading)
    if not _lies_on(labels, image):
        check_alignable(labels, image)


def check_orientation(name: str, image: ImageInfo, reading: ReadOptions) -> None:
    """Some programs heed an image's tag to turn it and others do not, so labels may fit either."""
    if image.orientation != 1 and reading.orientation is None:
        raise FlowtexError(
            f"{image.name} is tagged to be shown turned (Exif orientation {image.orientation}), "
            f"and {name} is not. Say which pixels it was drawn on: --orientation stored (as Fiji "
            "and QuPath show them) or --orientation upright (as photo viewers and GIMP do)."
        )


def _lies_on(labels: ImageInfo, image: ImageInfo) -> bool:
    return _has_its_size(labels.box.shape, image) and not labels.lies_apart_from(image)


def _has_its_size(shape: tuple[int, ...], image: ImageInfo) -> bool:
    """Labels drawn at full resolution also fit any coarser level of the image."""
    across, _, left, _, down, top = image.placement.base
    full = abs(shape[1] - image.width * across) < across
    full = full and abs(shape[0] - image.height * down) < down and left == top == 0
    return full or shape == image.box.shape


def on_grid(fine: Any, image: ImageInfo) -> Source:
    """`fine` is a dataclass that is a `Source`, and has passed `check_fit`."""
    if not _lies_on(fine.info, image):
        return Aligned.onto(fine, image, ids=True)
    placement = image.placement
    coarse = replace(fine.info, height=image.height, width=image.width, placement=placement)
    coarse = replace(coarse, stack=image.stack, shared=image.shared)
    if coarse.box == fine.info.box:
        return replace(fine, info=coarse)
    return Nearest.of(fine, coarse, (placement.base[4], placement.base[0]))
