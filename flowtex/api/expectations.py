"""A model treats every image as it treated its training images, or says why it cannot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.api.opening import Images, open_images
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph.expects import Expects
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io.image import ImageInfo

SCALE_RATIO = 1.5
"""Pixels that differ in size by more than this show other textures."""


def expectations(images: Images, brightest: float, options: Options) -> dict[str, Expects]:
    """Unless it is stated, their range is the bit depth that holds the `brightest` value."""
    found = {}
    for name, source in images.sources.items():
        info = source.info
        bits = max(8, int(np.ceil(np.log2(max(brightest, 0) + 1))))
        high = 1 if info.dtype.kind in "fb" and brightest < 2 else 2**bits - 1
        found[name] = Expects(info.channels, info.dtype.name, (0, high), _pixel(info))
    main = next(iter(found))
    read = options.model_dump(include={"bands", "level", "pixel_size", "range"}, exclude_none=True)
    return found | {main: replace(found[main], **read)}


def expects_of(images: Sequence[Images], options: Options) -> dict[str, Expects]:
    """What a model will remember of its training images."""
    main = [next(iter(each.sources.values())) for each in images]
    brightest = max(np.nanmax(p.pixels) for source in main for _, p in source.pieces(512))
    return expectations(images[0], float(brightest), options)


def opened_for_training(graph: Graph, images: Sequence[Any], options: Options) -> list[Images]:
    """The training images, all read as the first is."""
    opened = [open_images(graph, image, options) for image in images]
    check_alike(opened, options)
    return opened


def check_alike(images: Sequence[Images], options: Options) -> None:
    first = images[0].info
    for info in (each.info for each in images):
        if _kind(info) != _kind(first):
            raise FlowtexError(
                f"{info.name} is {_kind(info)}, but {first.name} is {_kind(first)}. "
                "Training images must all have the same channels and type."
            )
        if not _scale_is_stated(options):
            _check_scale(info, _pixel(first), f"{first.name} has")


def opened_for(model: Model, image: Any, options: Options) -> Images:
    """An image read, scaled and checked as the graph or model needs."""
    graph = model.graph
    if not model.expects:
        return _scaled(open_images(graph, image, options), options.range, (0, 1))
    main = model.expects[graph.inputs[0]]
    options = options.model_copy(update={"bands": options.bands or main.bands})
    images = open_images(graph, image, options)
    if not _scale_is_stated(options):
        if _scale_is_stated(main):
            measured = main.pixel and main.pixel[1] == images.info.placement.unit
            scale = (
                {"pixel_size": main.pixel[0]}
                if main.pixel and measured
                else {"level": main.level, "pixel_size": main.pixel_size}
            )
            images = open_images(graph, image, options.model_copy(update=scale))
        _check_scale(images.info, main.pixel, f"{graph.name} was trained on")
    for name, expects in model.expects.items():
        info = images.sources[name].info
        if len(info.channels) != len(expects.channels):
            raise FlowtexError(
                f"{info.name} has {_counted(info.channels)}, but {graph.name} was trained on "
                f"{_counted(expects.channels)}. Pick matching bands with --bands, or train on "
                "images like this one."
            )
        if info.dtype.name != expects.dtype and not (options.range and expects is main):
            low, high = expects.range
            raise FlowtexError(
                f"{info.name} is {info.dtype.name}, but {graph.name} was trained on "
                f"{expects.dtype} images with values from {low:g} to {high:g}. Say which of this "
                "image's values match those two with --range LOW,HIGH, such as --range 0,4095."
            )
    return _scaled(images, options.range, main.range)


def _scaled(
    images: Images, stated: tuple[float, float] | None, onto: tuple[float, float]
) -> Images:
    if not stated:
        return images
    gain = (onto[1] - onto[0]) / (stated[1] - stated[0])
    return replace(images, scaling=(gain, onto[0] - gain * stated[0]))


def _scale_is_stated(reading: Options | Expects) -> bool:
    return reading.level is not None or reading.pixel_size is not None


def _pixel(info: ImageInfo) -> tuple[float, str] | None:
    unit = info.placement.unit
    return (min(info.placement.pixel_size), unit) if unit else None


def _check_scale(info: ImageInfo, expected: tuple[float, str] | None, other_has: str) -> None:
    own = _pixel(info)
    if own and expected and own[1] == expected[1]:
        coarsest, finest = max(own[0], expected[0]), min(own[0], expected[0])
        if coarsest > SCALE_RATIO * finest:
            raise FlowtexError(
                f"{info.name} has pixels of {own[0]:.3g} {own[1]}, but {other_has} pixels of "
                f"{expected[0]:.3g}, so textures will not match. Train and run with --pixel-size "
                f"{coarsest:.3g}, or take the image as it is with --level 0."
            )


def _kind(info: ImageInfo) -> str:
    return f"{len(info.channels)}-channel {info.dtype.name}"


def _counted(channels: tuple[str, ...]) -> str:
    return f"{len(channels)} channel{'s' * (len(channels) > 1)} ({', '.join(channels)})"
