"""Choosing the windows that a network runs on.

A plain convolutional network sees only so far. With that much halo its windows give what the whole
image would, and need no overlap. Any other network gets windows that overlap and are blended.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowtex import FlowtexError
from flowtex_nodes.networks.description import Sizes
from flowtex_nodes.networks.network import Network, Output, Shape

PICTURE_WINDOWS = [(1, side, side) for side in (1152, 1024, 896, 768, 640, 512, 384, 256)]
VOLUME_WINDOWS = [(side // 2, side, side) for side in (256, 192, 128, 96, 64)]
WINDOW_BYTES = 720e6
"""The first window in which the network takes no more memory than this is chosen."""
BLENDED_SIDE = 512
"""A network that sees all of its input gets no larger window, as few were trained on one."""
SizeOption = int | Sequence[int] | None


class WindowOptions(NamedTuple):
    """These are the options of `@node` for one network. Lengths are along z, y and x."""

    window: Shape
    least_window: Shape
    halo: Shape
    overlap: Shape
    align: Shape
    coarsen: Shape
    crops: bool
    scratch: float


def tiling(
    network: Network,
    outputs: Sequence[Output],
    window: SizeOption,
    halo: SizeOption,
    overlap: SizeOption,
) -> WindowOptions:
    """Choose whichever of the window, the halo and the overlap are not given."""
    factor, crop, trial = outputs[0].factor, outputs[0].crop, _NoiseRun(network, outputs)
    reach, pixel_bytes = trial.reach(), network.pixel_bytes()
    is_local = None not in reach
    given_sides, given_halos = _by_axis(network, "window", window), _by_axis(network, "halo", halo)
    if 0 in given_sides[not network.is_3d :]:
        raise FlowtexError("`window` cannot be 0. Leave it out to have it chosen.")
    usual = _usual_window(network, pixel_bytes, is_local)
    rows, pixel = [], (1, network.magnification, network.magnification)
    for axis, (letter, sizes, far) in enumerate(zip("zyx", network.sizes, reach, strict=True)):
        stated = max(network.described_outputs[each.name].halo.get(letter, 0) for each in outputs)
        margin = given_halos[axis] if given_halos else stated * factor[axis] or far
        least = (4 if network.is_3d else 6) * ((margin or 0) + crop[axis])
        side = sizes.round_up(given_sides[axis] if given_sides else max(usual[axis], least))
        if given_sides and not sizes.step and given_sides[axis] not in (0, side):
            shape = " x ".join(str(each.least) for each in network.sizes[not network.is_3d :])
            raise FlowtexError(f"the network takes only windows of {shape}")
        room = side - 2 * crop[axis]
        margin = given_halos[axis] if given_halos else _practical_halo(margin, far, room)
        unit = math.lcm(factor[axis], pixel[axis])
        margin = math.ceil(margin / unit) * unit if room > factor[axis] else 0
        # Windows that start on multiples of a network's strides pool the same pixels together.
        strides = sizes.step if sizes.step > 1 else min(32, _power_of_two(room / 6))
        rows.append((side, room, margin, math.lcm(1 if far is None else strides, unit)))
    windows, rooms, margins, aligns = zip(*rows, strict=True)

    is_exact, overlaps = is_local and trial.follows_a_shift(aligns, reach), []
    for room, margin, far, unit in zip(rooms, margins, reach, factor, strict=True):
        share = 1 / 8 if far is None else 0 if is_exact and margin >= far else 1 / 32
        overlaps.append(int(room * share) // unit * unit)
    made = sum(len(each.channels) for each in outputs) / math.prod(factor)
    return WindowOptions(
        window=windows,
        # A network that sees all of its window would answer differently in a narrow one.
        least_window=tuple(sizes.least for sizes in network.sizes) if is_local else windows,
        halo=tuple(margin + cropped for margin, cropped in zip(margins, crop, strict=True)),
        overlap=tuple(_by_axis(network, "overlap", overlap) or overlaps),
        align=aligns,
        coarsen=factor,
        crops=any(crop),
        scratch=pixel_bytes / (4 * max(sum(network.bands), made)) + 2,
    )


def _practical_halo(halo: int | None, reach: int | None, side: int) -> int:
    """Return a halo like the described or measured one that leaves enough of the window."""
    if halo is None:
        return side // 16
    if halo > side * 3 // 8:
        return side // 4
    # A little more halo costs less than the overlap that it saves.
    return reach if reach and halo < reach <= halo + side // 64 else halo


def _by_axis(network: Network, name: str, given: SizeOption) -> list:
    if given is None:
        return []
    count = 2 + network.is_3d
    lengths = [given] * count if isinstance(given, int) else list(given)
    if len(lengths) != count:
        raise FlowtexError(
            f"`{name}` is one number, or one for each of {', '.join('zyx'[-count:])}"
        )
    return [0] * (3 - count) + lengths


def _power_of_two(most: float) -> int:
    return 2 ** max(int(most).bit_length() - 1, 0)


def _usual_window(network: Network, pixel_bytes: float, is_local: bool) -> Shape:
    """Return a window that suits the network's memory, and that holds its test tensor whole."""
    windows = VOLUME_WINDOWS if network.is_3d else PICTURE_WINDOWS
    windows = [each for each in windows if is_local or each[1] <= BLENDED_SIDE]
    window = next((w for w in windows if math.prod(w) * pixel_bytes <= WINDOW_BYTES), windows[-1])
    depth, *sides = map(max, window, network.test_shape() or window)
    return depth, max(sides), max(sides)


class _NoiseRun:
    """This compares a network's result on noise with its results on variations of that noise."""

    def __init__(self, network: Network, outputs: Sequence[Output]) -> None:
        self.network, self.names = network, [each.name for each in outputs]
        _, _, self.factor, self.crop, self.holds_labels = outputs[0]
        wanted = np.add((64, 128, 128) if network.is_3d else (1, 384, 384), 2 * np.array(self.crop))
        self.shape = tuple(map(Sizes.round_up, network.sizes, wanted.tolist()))
        self.result = self._run(network.noise(self.shape))

    def reach(self) -> list[int | None]:
        """Measure how far, along each axis, a change in the input spreads beyond what is cropped.

        None stands for further than can be measured, as with instance normalisation or attention.
        It also stands for the reach of labels, since most changes do not show in them.
        """
        network, patch = self.network, []
        for length in self.shape:
            width = min(_power_of_two(length / 8), 32)
            start = (length - width) // 2 // width * width
            patch.append(slice(start, start + width))
        images = network.noise(self.shape)
        for number, other in enumerate(network.noise(self.shape, seed=1)):
            images[number][:, *patch] = other[:, *patch] * (
                1 if network.takes_integers(number) else 50
            )
        change = (self._run(images) != self.result).any(axis=0)
        reach: list[int | None] = []
        for axis, (length, span, crop) in enumerate(
            zip(change.shape, patch, self.crop, strict=True)
        ):
            changed = np.flatnonzero(change.any(axis=tuple({0, 1, 2} - {axis})))
            if length == 1:
                reach.append(0)
            elif (
                self.holds_labels
                or not len(changed)
                or changed[0] == 0
                or changed[-1] == length - 1
            ):
                reach.append(None)
            else:
                first, last = np.array([changed[0], changed[-1] + 1]) * self.factor[axis] + crop
                far = max(span.start - first, last - span.stop, crop) - crop
                unit = 2 if network.is_3d else 4
                reach.append(math.ceil(far / unit) * unit)
        return reach

    def follows_a_shift(self, shift: Shape, reach: Sequence[Any]) -> bool:
        """Tell whether the result merely moves with the input. Some upsampling breaks that."""
        images = [np.roll(each, shift, (1, 2, 3)) for each in self.network.noise(self.shape)]
        back = np.roll(self._run(images), -np.floor_divide(shift, self.factor), (1, 2, 3))
        inside = [
            slice(-(-far // unit), length - (far + moved) // unit - 1)
            if length > 1
            else slice(None)
            for far, moved, unit, length in zip(
                reach, shift, self.factor, back.shape[1:], strict=True
            )
        ]
        apart = abs(back - self.result)[:, *inside]
        return bool(apart.size and apart.max() <= 1e-4 * np.ptp(self.result))

    def _run(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return np.nan_to_num(np.concat(self.network.run(images, self.names), dtype=np.float32))
