"""Pick a plane and apply the voxel size, alike for all the formats of n-dimensional arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from flowtex.io.image import Axis, Placement, ReadOptions
from flowtex.io.sources.axes import Axes, find_axes, image_options, shared_by
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster, band_names
from flowtex.io.units import Length

T = TypeVar("T")
Spacings = Mapping[str, Length]
"""The distance between samples along each of x, y, z and t for which a file states it."""


@dataclass(frozen=True)
class Header:
    """A header describes an array of any number of axes, and says how to read its planes."""

    shape: Sequence[int]
    dims: Sequence[str] | None
    samples: Callable[[Axes], Raster]
    """This function returns the stored numbers of one plane."""
    steps: Spacings = field(default_factory=dict)
    channels: Sequence[object] = ()
    with_coordinate: Callable[[Axis], Axis] = lambda axis: axis

    def raster(self, name: str, options: ReadOptions) -> Raster:
        """Return the plane that `options` pick, with its band names and pixel size."""
        axes = find_axes(
            name,
            self.shape,
            self.dims,
            options,
            lambda axis: with_spacing(self.steps, self.with_coordinate(axis)),
        )
        raster = self.samples(axes)
        return replace(
            raster,
            bands=band_names(axes.count, self.channels) if self.channels else raster.bands,
            placement=placement_of(self.steps) if "x" in self.steps else raster.placement,
            hyperstack=axes.hyperstack,
        )


def with_spacing(steps: Spacings, axis: Axis) -> Axis:
    step = steps.get(axis.role or axis.name)
    return replace(axis, step=step.value, unit=step.unit) if step and step.value > 0 else axis


def placement_of(steps: Spacings) -> Placement:
    """Return the placement for a file's pixel size. Pixels are square unless it gives a height."""
    wide = steps.get("x", Length(0))
    return Placement.of_pixels(wide, steps.get("y", wide))


def without_series(options: ReadOptions) -> ReadOptions:
    """Drop `series` from the options' plane, since it picks an image and is no axis of it."""
    return replace(options, plane={dim: n for dim, n in options.plane.items() if dim != "series"})


def parsed_once(location: Location, options: ReadOptions, parse: partial[T]) -> T:
    """Call `parse` once for all the planes of a stack, and again if the file is replaced."""
    if not (shared := shared_by(options)):
        return parse()
    version = None if location.is_folder() else tuple(location.version())
    return shared.get((parse.func, parse.args, version), parse)


def is_first_plane(options: ReadOptions) -> bool:
    """Tell whether this is a single image or a stack's first plane.

    Only that plane lists the files of all the others, which keeps a stack's cost linear.
    """
    image = image_options(options)
    return not any(image.plane[axis.name] for axis in image.stack)
