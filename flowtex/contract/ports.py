"""Define the types in which a node declares its ports and parameters."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from types import EllipsisType
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator


class Dims:
    """This declares the dims that a port takes, in the order in which the node gets them.

    A node that does not name `scale` or `z` is called once for each scale or plane. If any of its
    ports names `z`, all its images have that dim just ahead of `y`, and a 2-D image arrives as one
    plane. With `z?`, a 2-D image arrives without it.

    Parameters
    ----------
    *dims
        The names. A leading `...` admits any other dims ahead of them, and a name that ends in `?`
        is optional.
    labels
        Whether it holds integer ids, which are never interpolated and in which 0 means none. None
        admits both kinds, and then an integer result counts as labels.
    objects
        Whether the ids number objects, so that no class's name is put on them.
    classified
        Whether each object's id also holds its class, as `CLASS_BASE * object + class`.
    overlaps
        Whether a place where shapes overlap has an id of its own, which `Context.overlaps`
        explains.
    pairs
        Whether the result's classes are pairs of the classes of the node's two inputs, as in
        `Context.pairs`.
    """

    def __init__(
        self,
        *dims: str | EllipsisType,
        labels: bool | None = False,
        objects: bool = False,
        classified: bool = False,
        overlaps: bool = False,
        pairs: bool = False,
    ) -> None:
        written = [dim for dim in dims if isinstance(dim, str)]
        self.names = tuple(dim.removesuffix("?") for dim in written)
        self.required = tuple(dim for dim in written if not dim.endswith("?"))
        self.open = ... in dims
        self.labels, self.objects, self.overlaps, self.pairs = labels, objects, overlaps, pairs
        self.classified = classified
        self._text = ", ".join(["..."] * self.open + written)

    def admit(self, dims: Iterable[Hashable]) -> bool:
        dims = set(dims) - {"z"} | {"z"}.intersection(self.required)
        return dims >= set(self.required) and (self.open or dims <= set(self.names))

    def __repr__(self) -> str:
        return f"{'labels ' if self.labels else ''}({self._text})"


@dataclass(frozen=True)
class Mark:
    """A mark is a tag in an `Annotated` type that tells the engine how to treat an argument."""

    meaning: str


class RequiredToRun(Mark):
    """This marks a parameter that may be null while a graph is checked or drawn, but not in a run.

    Its argument is the message that asks the user for a value.
    """


LENGTH = Mark("a length in image pixels")
SCALES = Mark("the list of scales")
DIM = Mark("the name of a dim")
DEVICE = Mark("the processor that a node runs on")
VALIDITY = Mark("the image's validity mask")
GROUPING = Mark("the groups that labels are held out by")
INTENSITIES = Mark("an input in its file's own values")
TABLE = Mark("a value that can be an output")
FOLDS = 6
MADE_UP = 30_000
"""The first group id of the images that an `@augment` node made."""

Planes = Annotated[xr.DataArray, Dims(..., "y", "x")]
Plane = Annotated[xr.DataArray, Dims("y", "x")]
Volume = Annotated[xr.DataArray, Dims(..., "z", "y", "x")]
"""A volume has a z axis. A 2-D image arrives at such a port as a volume of one plane."""
Channels = Annotated[xr.DataArray, Dims(..., "channel", "y", "x")]
Intensities = Annotated[xr.DataArray, Dims(..., "channel", "y", "x"), INTENSITIES]
"""These channels are measured, so an input arrives in its file's values, with NaN at no data."""
Oriented = Annotated[xr.DataArray, Dims(..., "orientation", "y", "x")]
Scaled = Annotated[xr.DataArray, Dims(..., "scale", "y", "x")]
Features = Annotated[xr.DataArray, Dims("feature", "y", "x")]
Scores = Annotated[xr.DataArray, Dims("class", "y", "x")]
"""Scores have one plane for each class, and the `class` coordinate holds the ids."""
Labels = Annotated[xr.DataArray, Dims("y", "x", labels=True)]
Objects = Annotated[xr.DataArray, Dims("y", "x", labels=True, objects=True)]
"""Each id of these labels stands for one object, and not for a class."""

Valid = Annotated[xr.DataArray, Dims("y", "x", labels=True), VALIDITY]
"""This mask is true where the image has data. The engine wires the port, and a graph does not."""

Samples = Annotated[xr.DataArray, Dims(..., "sample")]
"""A learner or a reduce gets valid pixels in this form, with one dim `sample` for y and x."""
FeatureSamples = Annotated[xr.DataArray, Dims("feature", "sample")]
LabelSamples = Annotated[xr.DataArray, Dims("sample", labels=True)]

Groups = Annotated[xr.DataArray, Dims("y", "x", labels=True), GROUPING]
"""The cross-validation group of each pixel: a whole image, or a stroke and its surroundings.

The engine wires this port, and a trained model leaves an optional one out. `CrossValidation` says
what its ids mean.
"""
GroupSamples = Annotated[xr.DataArray, Dims("sample", labels=True), GROUPING]

Value = xr.Dataset
"""A value is a small result that holds for the whole image, such as a histogram."""
Table = Annotated[xr.Dataset, TABLE]
"""A table is a value whose variables are columns. Unlike other values, it can be an output."""

Pixels = Annotated[float, LENGTH, Field(ge=0)]
"""A graph gives this length in image pixels, and the node gets it in cells of its grid.

A node that names `z` gets `Lengths`, since a cell may be deeper than it is wide.
"""
Scales = Annotated[tuple[Annotated[float, LENGTH, Field(gt=0)], ...], SCALES, Field(min_length=1)]
"""These lengths become the `scale` dim. The engine passes them to the node one at a time."""
Dim = Annotated[str, DIM]
"""This parameter names a dim of the node's first input, which then arrives with all of that dim."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Device = Annotated[Literal["cpu", "cuda"], DEVICE]
"""This picks the processor. Unlike other parameters, it may be changed in any trained model."""


class CrossValidation:
    """This decodes the ids at a `Groups` port into the folds of the cross-validation."""

    count = FOLDS
    """The number of folds. Some may be empty."""

    def __init__(self, groups: xr.DataArray | np.ndarray) -> None:
        self._ids = np.asarray(groups)

    def folds(self) -> np.ndarray:
        """Return the fold that each pixel is held out with, or `count` where there is none."""
        return np.where(self._ids > 0, self._ids % FOLDS, FOLDS)

    def places(self) -> np.ndarray:
        """Return a number for each pixel's stroke or image. A short stroke's parts share it."""
        return self._ids // FOLDS

    def made_up(self) -> np.ndarray:
        """Tell which pixels lie in images that an `@augment` node made."""
        return self._ids >= MADE_UP


class Lengths(NamedTuple):
    """This gives one length in cells along each axis of a volume. For a 2-D image, `z` is 0."""

    z: float
    y: float
    x: float


class Example(NamedTuple):
    """An example is a small training image, as `(channel, y, x)` float32, with `(y, x)` labels."""

    image: np.ndarray
    labels: np.ndarray


class LengthWithUnit(str):
    """This holds a length such as `5um` until an image's pixel size is known to convert it."""

    __slots__ = ()


def _number_or_text(value: Any, as_number: ValidatorFunctionWrapHandler) -> Any:
    has_unit = isinstance(value, str) and value.strip()[-1:].isalpha()
    return LengthWithUnit(value) if has_unit else as_number(value)


WITH_UNIT = WrapValidator(_number_or_text, json_schema_input_type=float | str)
"""Put this last among a `Pixels` parameter's annotations to let graphs give a length like `5um`."""
