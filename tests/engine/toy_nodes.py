"""Small nodes, one of each kind, that test the engine apart from the real node set."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from flowtex import (
    Channels,
    Context,
    Example,
    Labels,
    LabelSamples,
    Pixels,
    Plane,
    Planes,
    Samples,
    Scaled,
    Table,
    Value,
    Volume,
    Window,
    augment,
    learner,
    node,
    reduce,
)


@node(halo=lambda radius: radius)
def toy_max(image: Planes, *, radius: int = 2) -> Planes:
    """The brightest value within `radius` pixels."""
    return image.copy(data=ndimage.maximum_filter(image.data, 2 * radius + 1, axes=(-2, -1)))


@node(blockwise=True)
def toy_block_maximum(image: Plane) -> Plane:
    return image.copy(data=np.full_like(image.data, image.data.max()))


@node(halo=lambda by: by)
def toy_shift(image: Planes, *, by: Pixels = 1) -> Planes:
    """Lopsided, so that it tells a mirror of its input from a mirror of the image."""
    return image.copy(data=np.roll(image.data, int(by), axis=-1))


@node(coarsen=lambda factor: factor)
def toy_shrink(image: Planes, *, factor: int = 2) -> Planes:
    return image.coarsen(y=factor, x=factor).max()


@node
def toy_grey(image: Channels) -> Planes:
    return image.mean("channel")


@node
def toy_across_scales(image: Scaled) -> Scaled:
    return image - image.mean("scale")


@node
def toy_column(image: Planes, *, window: Window) -> Planes:
    """Each cell's distance from the image's left edge, in pixels."""
    centres = (np.arange(window.box.left, window.box.right) + 0.5) * window.step
    return image.copy(data=np.broadcast_to(centres, image.shape))


@node(unused=lambda without: [without] * bool(without))
def toy_sum(*, without: str = "", **parts: Planes) -> Planes:
    return sum(parts.values())


@node
def toy_logged(image: Planes, *, log: str, pause: float = 0, window: Window) -> Planes:
    """Writes a line for each real tile that it is run on."""
    if window.whole.bottom > 100:
        with Path(log).open("a") as file:
            print(window.box, os.getpid(), sep=";", file=file)
        time.sleep(pause)
    return image


@node
def toy_failing(image: Planes, *, window: Window) -> Planes:
    if window.box.left >= 128:
        raise ZeroDivisionError("as was bound to happen")
    return image


@reduce
def toy_total(image: Samples) -> Value:
    return xr.Dataset({"total": image.astype(float).sum(), "count": image.sizes["sample"]})


@node(fit=toy_total)
def toy_centre(image: Planes, sums: Value) -> Planes:
    return image - np.float32(sums["total"] / sums["count"])


@learner(samples=500)
def toy_sample(image: Samples) -> Value:
    return xr.Dataset({"seen": image})


@node(fit=toy_sample)
def toy_less_sample(image: Planes, sample: Value) -> Planes:
    return image - sample["seen"].mean("sample")


def _class_means(image: Samples, labels: LabelSamples) -> Value:
    ids, counts = np.unique(labels, return_counts=True)
    means = [image.data[..., labels.data == each].mean() for each in ids]
    return xr.Dataset({"mean": ("class", means), "count": ("class", counts)}, {"class": ids})


class Decision(NamedTuple):
    labels: Labels
    distance: Plane


@node(fit=_class_means)
def toy_nearest(image: Plane, means: Value, *, margin: float = 0) -> Decision:
    distances = np.abs(image.data - means["mean"].data[:, None, None])
    labels = means["class"].data[distances.argmin(0)]
    return Decision(image.copy(data=labels), image.copy(data=distances.min(0) + margin))


def _joined_blocks(partials) -> Value:
    return xr.concat(list(partials), "block")


@reduce(combine=_joined_blocks, near_labels=500_000)
def _look_near_labels(image: Plane, labels: Labels) -> Value:
    counts = np.bincount(labels.data.ravel(), minlength=256)[1:]
    seen = np.ones(256, np.uint16)
    np.maximum.at(seen, image.data.astype(np.uint8), labels.data)
    return xr.Dataset({"pixels": image.size, "counts": ("id", counts), "seen": ("grey", seen)})


@node(fit=_look_near_labels)
def toy_near_labels(image: Plane, blocks: Value) -> Labels:
    """It has learned each grey level's class by heart."""
    return image.copy(data=blocks["seen"].max("block").data[image.data.astype(np.uint8)])


@learner(samples=50, unlabelled=30)
def _with_unlabelled(image: Samples, labels: LabelSamples) -> Value:
    return xr.Dataset({"seen": image, "labels": labels})


@node(fit=_with_unlabelled)
def toy_remember(image: Plane, samples: Value) -> Plane:
    return image


def _closest_view(labels: LabelSamples, **views: Samples) -> Value:
    errors = {name: np.abs(view.data - labels.data).mean() for name, view in views.items()}
    return xr.Dataset(attrs={"best": min(errors, key=errors.get), "views": list(views)})


@node(fit=_closest_view, unused=lambda choice: set(choice.views) - {choice.best})
def toy_choose(choice: Value, **views: Plane) -> Plane:
    assert "labels" not in views
    return views[choice.best]


def _doubt(image: Samples) -> Value:
    return xr.Dataset(attrs={"notice": "it looks like noise"})


@node(fit=_doubt)
def toy_doubtful(image: Planes, doubt: Value) -> Planes:
    return image


@augment
def toy_relabel(examples: list[Example], *, label: int = 9):
    for example in examples:
        yield Example(example.image + 500, np.where(example.labels, label, 0))


@node(halo=lambda sigma: int(4 * sigma + 0.5))
def toy_blur_3d(image: Volume, *, sigma: Pixels = 1) -> Volume:
    return image.copy(data=ndimage.gaussian_filter(image.data, sigma, axes=(-3, -2, -1)))


@node(grid=4)
def toy_on_grid_3d(image: Volume) -> Volume:
    return image


@reduce(combine=lambda partials: xr.concat(list(partials), "row"))
def toy_cubes(image: Volume, *, window: Window, context: Context = Context()) -> Table:  # noqa: B008
    box, spacing = window.box, context.ruler.spacing or 0
    facts = {"front": box.front, "top": box.top, "left": box.left, "spacing": spacing}
    return xr.Dataset({n: ("row", [v]) for n, v in (facts | {"total": image.data.sum()}).items()})
