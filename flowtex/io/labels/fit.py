"""Align labels with the pixel grid of their image, and check that both lie the same way up."""

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.sources.aligned import align_to


def on_grid(labels: Source, image: ImageInfo | None, reading: ReadOptions) -> Source:
    """Return the labels on the image's grid. Without an image, they keep their own."""
    if image is None:
        return labels
    check_turn(labels.info, image, reading)
    return align_to(labels, image, ids=True)


def check_turn(labels: ImageInfo, image: ImageInfo, reading: ReadOptions) -> None:
    """Ask for `--orientation`, unless the labels' own tag or size shows which way they lie."""
    stored = labels.box.shape[::-1] if image.orientation > 4 else labels.box.shape
    if labels.orientation == 1 and stored in (image.finest, image.box.shape):
        check_orientation(labels.name, image, reading)


def check_orientation(name: str, image: ImageInfo, reading: ReadOptions) -> None:
    """Require `--orientation` if the image has an orientation tag.

    Some programs apply that tag and others do not, so the labels could fit either way.
    """
    if image.orientation != 1 and reading.orientation is None:
        raise FlowtexError(
            f"{image.name} is tagged to be shown turned (Exif orientation {image.orientation}), "
            f"and {name} is not. Say which pixels it was drawn on: --orientation stored (as Fiji "
            "and QuPath show them) or --orientation upright (as photo viewers and GIMP do)."
        )
