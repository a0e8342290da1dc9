"""Opening images as a model's training images were opened, and refusing those that differ."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from dask import is_dask_collection
from psutil import virtual_memory

from flowtex.api import bands, values
from flowtex.api.fills import with_fill_check
from flowtex.api.opening import OpenedInputs, open_images
from flowtex.api.options import Options
from flowtex.api.planes import each_plane
from flowtex.api.values import ValueSample
from flowtex.errors import FlowtexError
from flowtex.graph.expects import Expects
from flowtex.graph.graph import Graph
from flowtex.graph.migrations import open_as_trained
from flowtex.graph.model import Model
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.sources import open_image
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.raster import GREY, RGB
from flowtex.io.sources.resampled import magnified
from flowtex.io.units import Length

SCALE_RATIO = 1.5
"""Pixel sizes that differ by more than this factor make the same texture look different."""
METRES_A_DEGREE = 111_000

log = logging.getLogger(__name__)


def opened_for_training(
    graph: Graph, images: Sequence[tuple[Any, Options]], options: Options
) -> list[list[OpenedInputs]]:
    """Open the planes of each training image with its options, and read them all like the first."""
    if options.roi:
        raise FlowtexError("training takes no roi. To train on a part of an image, give a mask.")
    (image, own), *others = images
    opened = [each_plane(partial(open_images, graph, image), own)]
    first = opened[0][0]
    _check_scale_for_assets(graph, first.info, options)
    _magnification(graph, most=0)
    like = _expected_headers(first, options)
    other_has = f"{first.info.name} has"
    for image, own in others:
        opened += [each_plane(partial(_opened_like, graph, like, image, other_has=other_has), own)]
    for each in chain(*opened):
        if not _same_type(each.info, first.info.dtype.name):
            raise FlowtexError(
                f"{each.info.name} is {each.info.dtype.name}, but {first.info.name} is "
                f"{first.info.dtype.name}. A model's images must have the same channels and type."
            )
        if options.level is None:
            _check_scale(each.info, _pixel(first.info), other_has)
    opened = [[_with_fill_checks(each, options, {}) for each in planes] for planes in opened]
    for each in chain(*opened):
        _check_values(each, options, {}, graph.name)
    return opened


def expects_of(images: Sequence[OpenedInputs], options: Options) -> dict[str, Expects]:
    """Return what a model that is trained on these images will expect of each input.

    Unless the options state a range, it is that of the bit depth that holds the brightest value,
    and at least 8 bits. Floats that stay under 2 are taken to run from 0 to 1.
    """
    found = _expected_headers(images[0], options)
    for name, expects in found.items():
        spreads, brightest = [], 0.0
        for each in images:
            sample = ValueSample.of(each.sources[name], thorough=True)
            spreads.append(sample.spread)
            brightest = max(brightest, sample.brightest)
        bits = max(8, math.ceil(math.log2(brightest + 1)))
        high = 1 if np.dtype(expects.dtype).kind == "f" and brightest < 2 else 2**bits - 1
        stated = options.range if name == next(iter(found)) else None
        found[name] = replace(
            expects, range=stated or (0, high), spreads=values.representative(spreads)
        )
    return found


def opened_for(model: Model, image: Any, options: Options) -> OpenedInputs:
    """Open an image, and scale and check it as the graph or model needs."""
    graph = model.graph
    if not model.expects:
        images = open_images(graph, image, options)
        _check_scale_for_assets(graph, images.info, options)
        images = _scaled(_with_value_checks(images, image, options, model), options.range, (0, 1))
        return _magnified(images, _magnification(graph, most=1))
    _magnification(graph, most=0)
    main, other_has = model.expects[graph.inputs[0]], f"{graph.name} was trained on"
    images = _opened_like(graph, model.expects, image, options, other_has)
    if not _scale_is_stated(options):
        if _scale_is_stated(main):
            scale = _scale_like(main, images.info)
            scaled = options.model_copy(update=scale)
            images = _opened_like(graph, model.expects, image, scaled, other_has)
        _check_scale(images.info, main.pixel, other_has)
    for name, expects in model.expects.items():
        if name in images.legends or name not in images.sources:
            continue
        source = images.sources[name]
        if not _same_type(source.info, expects.dtype) and not (options.range and expects is main):
            low, high = expects.range
            example = values.matching_range(source.info, ValueSample.of(source), expects)
            raise FlowtexError(
                f"{source.info.name} is {source.info.dtype.name}, but {other_has} {expects.dtype} "
                f"images with values from {low:g} to {high:g}. Say which of this image's values "
                f"match those two, such as --range {example}."
            )
    return _scaled(_with_value_checks(images, image, options, model), options.range, main.range)


def _expected_headers(images: OpenedInputs, options: Options) -> dict[str, Expects]:
    """Return what a model expects of each input, apart from the range and spread of its values."""
    infos = {name: source.info for name, source in images.sources.items()}
    found = {
        name: Expects(info.channels, info.dtype.name, (0, 1), _pixel(info))
        for name, info in infos.items()
    }
    main = next(iter(found))
    read = options.model_dump(include={"bands", "level", "axes", "nodata", "orientation"})
    size = options.pixel_size and options.pixel_size.to(images.info.placement.unit)
    found[main] = replace(found[main], pixel_size=size, **read)
    for name in found:
        own = options.of_input(name)
        found[name] = replace(found[name], **{key: own[key] for key in own.keys() & read.keys()})
    return found


def _opened_like(
    graph: Graph, like: Mapping[str, Expects], image: Any, options: Options, other_has: str
) -> OpenedInputs:
    """Open an image with the reading options and the order of bands that `like` records."""
    main = like[graph.inputs[0]]

    def opener(name: str, image: Any, reading: ReadOptions) -> Source:
        if (expects := like.get(name)) is None:  # An input of a graph that no model in it reads.
            return open_image(image, reading)
        nodata = expects.nodata if reading.nodata is None else reading.nodata
        reading = replace(reading, usual_axes=expects.axes, nodata=nodata)
        source = open_as_trained(expects, image, reading)
        if not reading.bands and (source.info.channels, expects.channels) == (GREY, RGB):
            with suppress(FlowtexError):  # A map with a palette gives its colours on request.
                source = open_as_trained(expects, image, replace(reading, bands=RGB))
        if not reading.bands:
            found = source.info.channels
            chosen = bands.named_like(expects.channels, found) or expects.bands
            if chosen and chosen != found:
                source = open_as_trained(expects, image, replace(reading, bands=chosen))
            if not expects.bands and len(source.info.channels) < len(found):
                spare = ", ".join(band for band in found if band not in chosen)
                log.warning(f"{source.info.name}: {spare} is left out, as {other_has} no such band")
        bands.check_count(source.info, expects.channels, other_has)
        if not reading.bands:
            by_number = any(band.isdigit() for band in expects.bands)
            bands.check_names(source.info, expects.channels, other_has, by_number)
        return source

    remembered = {
        "nodata": main.nodata if options.nodata is None else options.nodata,
        "orientation": options.orientation or main.orientation,
    }
    return open_images(graph, image, options.model_copy(update=remembered), opener)


def _with_value_checks(
    images: OpenedInputs, image: Any, options: Options, model: Model
) -> OpenedInputs:
    """Check the images' values. For a Dask array, the check is put off until it is computed."""
    images = _with_fill_checks(images, options, model.expects)
    portable = Options(nodata=options.nodata, range=options.range, memory=options.memory)
    check = partial(_check_values, images, portable, model.expects, model.graph.name)
    if any(map(is_dask_collection, (image, options.mask, *options.inputs.values()))):
        return replace(images, check=check)
    check()
    return images


def _with_fill_checks(
    images: OpenedInputs, options: Options, like: Mapping[str, Expects]
) -> OpenedInputs:
    """Make each image refuse an undeclared fill value, unless `--nodata none` was given."""
    if (options.nodata or next((each.nodata for each in like.values()), None)) == "none":
        return images
    pictures = {
        name: with_fill_check(source)
        for name, source in images.sources.items()
        if name not in images.legends and options.of_input(name).get("nodata") != "none"
    }
    return replace(images, sources={**images.sources, **pictures})


def _check_values(
    images: OpenedInputs, options: Options, like: Mapping[str, Expects], model: str
) -> None:
    if isinstance(options.nodata, float) and next(iter(images.sources)) not in images.legends:
        values.check_can_hold(images.info, options.nodata)
    for number, (name, source) in enumerate(images.sources.items()):
        info, expects = source.info, like.get(name)
        if name in images.legends:
            continue
        # An image that is too large to decode is refused later, with advice.
        if not info.windowed and info.chunk_bytes > (options.memory or virtual_memory().available):
            continue
        if info.dtype.kind in "if":  # Most fills lie along an edge, and so are refused at once.
            ValueSample.of(source, edges=True)
        if expects and not options.range and values.may_lie_outside(info, expects):
            values.check_range(source, expects, model, main=number == 0)


def _scaled(
    images: OpenedInputs, stated: tuple[float, float] | None, onto: tuple[float, float]
) -> OpenedInputs:
    if not stated:
        return images
    gain = (onto[1] - onto[0]) / (stated[1] - stated[0])
    return replace(images, scaling=(gain, onto[0] - gain * stated[0]))


def _magnification(graph: Graph, most: int) -> int:
    """Return how many times finer the image must be read. Refuse over `most` nodes that ask it."""
    uses = graph.uses.values()
    found = [(use, each) for use in uses for each in use.assets if each.magnification() > 1]
    # The nodes of one network read the same sources.
    if len({(each, *use.inputs.values()) for use, each in found}) > most:
        raise found[-1][0].mistake(
            "its result is finer than its image, so it cannot share a graph with a learner, a "
            "model or another such network. Run it first, and give them its result."
        )
    return found[0][1].magnification() if found else 1


def _magnified(images: OpenedInputs, times: int) -> OpenedInputs:
    if times == 1:
        return images
    sources = {name: magnified(source, times) for name, source in images.sources.items()}
    return replace(images, sources=sources, region=images.region.refined(times))


def _check_scale_for_assets(graph: Graph, info: ImageInfo, options: Options) -> None:
    """Refuse pixels of another size than a network is described for, unless the user chose them."""
    for use in () if _scale_is_stated(options) else graph.uses.values():
        for asset in (asset for asset in use.assets if asset.pixel_size()):
            other_has = f"{asset.path.name} is described for"
            _check_scale(info, asset.pixel_size(), other_has, can_train=False)


def _same_type(info: ImageInfo, dtype: str) -> bool:
    return info.dtype.name == dtype or info.dtype.kind == np.dtype(dtype).kind == "f"


def _scale_is_stated(reading: Options | Expects) -> bool:
    return reading.level is not None or reading.pixel_size is not None


def _scale_like(expects: Expects, info: ImageInfo) -> dict[str, Any]:
    """Return the options that give an image the pixel size that the model was trained on."""
    unit = info.placement.unit
    if expects.pixel and unit and (expects.pixel_size or Length(*expects.pixel).to(unit)):
        return {"pixel_size": Length(*expects.pixel)}
    size = Length(expects.pixel_size) if expects.pixel_size else None
    return {"level": expects.level, "pixel_size": size}


def _pixel(info: ImageInfo) -> tuple[float, str] | None:
    unit = info.placement.unit
    return (min(info.placement.pixel_size), unit) if unit else None


def _check_scale(
    info: ImageInfo, expected: tuple[float, str] | None, other_has: str, *, can_train: bool = True
) -> None:
    if not (own := _pixel(info)) or not expected:
        return
    metres = [
        size * METRES_A_DEGREE if unit == "degree" else Length(size, unit).to("meter") or size
        for size, unit in (own, expected)
    ]
    if max(metres) > SCALE_RATIO * min(metres):
        ours, theirs = (Length(float(f"{size:.3g}"), unit) for size, unit in (own, expected))
        coarsest = ours if metres[0] > metres[1] else theirs
        same_kind = Length(*own).to(expected[1]) is not None
        way_out = f"Train and run with --pixel-size {coarsest}" if same_kind else "Warp it"
        if not can_train:
            way_out = f"Give --pixel-size {theirs}" if coarsest is theirs else "Use a finer image"
        if metres[0] > metres[1] and len(files_in(info.name)) > 1:
            way_out = "Band files come onto the grid of the first, so name a finer one first"
        raise FlowtexError(
            f"{info.name} has pixels of {ours}, but {other_has} pixels of {theirs}, so textures "
            f"will not match. {way_out}, or take the image as it is with --level 0."
        )
