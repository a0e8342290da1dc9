"""The steps that prepare a network's input and finish its output, as bioimage.io defines them."""

from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
import xarray as xr
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from flowtex import (
    BandsError,
    Dims,
    FlowtexError,
    NamedClasses,
    RequiredToRun,
    Value,
    Window,
    node,
    rewrap,
    suggest,
)

T = TypeVar("T")
Tensor = Annotated[xr.DataArray, Dims(..., "z?", "y", "x", labels=None)]
Numbers = Annotated[
    tuple[float, ...],
    BeforeValidator(lambda given: np.ravel(given).tolist()),
    Field(min_length=1),
]
"""There is one number for all channels, or one for each."""
Percentile = Annotated[float, Field(ge=0, le=100)]
BioimageioStep = Literal[
    "fixed_zero_mean_unit_variance",
    "zero_mean_unit_variance",
    "scale_mean_variance",
    "scale_range",
    "scale_linear",
    "clip",
    "binarize",
    "sigmoid",
    "softmax",
    "ensure_dtype",
]
BIOIMAGEIO_STEPS = get_args(BioimageioStep)
SHORTHANDS: dict[str, dict[str, Any]] = {
    "none": {"id": "none"},
    "standard": {"id": "zero_mean_unit_variance", "by": ["channel"]},
    "percentile": {
        "id": "scale_range",
        "by": ["channel"],
        "min_percentile": 1,
        "max_percentile": 99.8,
    },
    "imagenet": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
    "sigmoid": {"id": "sigmoid"},
    "softmax": {"id": "softmax"},
}
ASK_FOR_SCALING = (
    "an ONNX file does not say how its input was scaled in training. Set `scaling` to the number "
    "to divide by, as in --set scaling=255, to none, standard, percentile or imagenet, or to "
    "{mean: [...], std: [...]}."
)


class Operation(BaseModel):
    """One step, with the names that bioimage.io gives to it and to its arguments."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: Literal[BioimageioStep, "none", "argmax", "as_labels"] = "fixed_zero_mean_unit_variance"
    by: tuple[Literal["channel", "z"], ...] = ()
    """Each position along these axes has statistics of its own."""
    gain: Numbers = (1.0,)
    offset: Numbers = (0.0,)
    mean: Numbers = (0.0,)
    std: Numbers = (1.0,)
    threshold: Numbers = (0.0,)
    min: float | None = None
    max: float | None = None
    min_percentile: Percentile | None = None
    max_percentile: Percentile | None = None
    eps: float = 1e-6
    dtype: str = "float32"

    @property
    def takes_percentiles(self) -> bool:
        stated = (self.min_percentile, self.max_percentile) != (None, None)
        return self.id == "scale_range" or (self.id == "clip" and stated)

    @property
    def takes_statistics(self) -> bool:
        moments = self.id in ("zero_mean_unit_variance", "scale_mean_variance")
        return moments or self.takes_percentiles

    def measured(self, own: T, reference: T) -> list[T]:
        """Return those of its own tensor and its reference tensor whose statistics it takes."""
        if self.id == "scale_mean_variance":
            return [own, reference]
        return [reference] if self.takes_statistics else []


NO_STEP = Operation(id="none")


def _expand_shorthand(given: Any) -> Any:
    """Turn a number, a name or `{mean, std}` into the fields of an `Operation`."""
    if isinstance(given, int | float) and not isinstance(given, bool):
        if 0 < given < 1:  # Most likely it was meant as a factor, such as 1 / 255.
            raise ValueError(
                f"is what the values are divided by. To multiply by it, give {1 / given:g}. To "
                f"divide by a number below 1, give {{std: {given:g}}}."
            )
        given = {"std": given}
    elif isinstance(given, str) and given not in SHORTHANDS:
        raise ValueError(f"is neither a number nor a known name. {suggest(given, SHORTHANDS)}")
    elif isinstance(given, str):
        given = SHORTHANDS[given]
    if isinstance(given, dict) and "id" not in given:
        if not given or given.keys() - {"mean", "std"}:
            raise ValueError("should have the keys `mean` and `std`, or an `id`")
        if 0 in np.ravel(given.get("std", 1)):
            raise ValueError("would divide by 0")
        return {**given, "eps": 0}
    return given


GivenStep = Annotated[Operation | None, BeforeValidator(_expand_shorthand)]


def _unused(step: Operation | None) -> list[str]:
    return [] if step and step.takes_statistics else ["statistics"]


def as_channels(image: xr.DataArray) -> np.ndarray:
    """Return a raster as `(channel, z, y, x)`, whatever dims it has ahead of those."""
    spatial = image.shape[-3:] if "z" in image.dims else (1, *image.shape[-2:])
    return image.data.reshape(-1, *spatial)


def check_fits(data: np.ndarray, dtype: np.dtype) -> None:
    """Refuse values that a cast to an integer type would wrap round."""
    if dtype.kind in "iu":
        limits, low, high = np.iinfo(dtype), data.min(), data.max()
        if low <= limits.min - 1 or high >= limits.max + 1:
            raise FlowtexError(
                f"the network takes {dtype}, which cannot hold the values from {low:g} to "
                f"{high:g} here. Scale the image to that range first."
            )


@node(unused=_unused, by_plane=lambda volume: not volume, grid=lambda grid: grid)
def process_tensor(
    image: Tensor,
    statistics: Value | None = None,
    reference: Value | None = None,
    *,
    step: Annotated[GivenStep, RequiredToRun(ASK_FOR_SCALING)] = NO_STEP,
    classes: NamedClasses = {},  # noqa: B006
    bands: Annotated[int, Field(ge=1)] | None = None,
    grid: Annotated[int, Field(ge=1)] | None = None,
    volume: bool = False,
    window: Window,
) -> Tensor:
    """Apply one step of a network's preprocessing or postprocessing.

    `statistics` and `reference` come from `tensor_statistics`. The graph that flowtex makes of an
    ONNX file or a bioimage.io model wires them.

    step
        A number to divide by; `none`, `standard`, `percentile`, `imagenet`, `sigmoid` or `softmax`;
        `{mean: [...], std: [...]}`; or the `id` of a bioimage.io step with its arguments.
    classes
        For a step that makes labels, the keys name its classes 1, 2 and so on.
    bands
        How many bands the image must have.
    grid
        The step of the result's grid, in pixels. With it, an output stays on that grid.
    volume
        Whether the network works on volumes.
    """
    step = step or NO_STEP  # Only a check of the graph gets this far without one.
    data = as_channels(image).astype(np.float32, copy=False)
    if bands and len(data) != bands:
        takes = f"the network takes {bands} band{'s' * (bands > 1)}, not {len(data)}"
        if len(data) > bands:
            raise BandsError(f"{takes}. Choose among them with --bands.")
        repeat = "--bands can repeat a band, as --bands 1,1,1 does for a grey image"
        raise BandsError(f"{takes}. {repeat}.", f"band {len(data) + 1}")

    def measured(name: str, value: xr.Dataset | None = statistics) -> np.ndarray:
        if value is None:
            raise FlowtexError(f"{step.id} needs what `tensor_statistics` measures. Wire that.")
        planes = window.box.planes if value.sizes["z"] > 1 else range(1)
        return _for_channels(name, value[name].data[:, planes], len(data))

    def given(name: str) -> np.ndarray:
        return _for_channels(name, np.array(getattr(step, name))[:, None], len(data))

    match step.id:
        case "none":  # Labels stay labels.
            return image
        case "fixed_zero_mean_unit_variance":
            data = (data - given("mean")) / (given("std") + step.eps)
        case "zero_mean_unit_variance":
            data = (data - measured("mean")) / (measured("std") + step.eps)
        case "scale_mean_variance":
            gain = (measured("std", reference) + step.eps) / (measured("std") + step.eps)
            data = (data - measured("mean")) * gain + measured("mean", reference)
        case "scale_range":
            data = (data - measured("low")) / (measured("high") - measured("low") + step.eps)
        case "scale_linear":
            data = data * given("gain")
            data += given("offset")
        case "clip":
            low = step.min if step.min_percentile is None else measured("low")
            high = step.max if step.max_percentile is None else measured("high")
            data = np.clip(data, low, high)
        case "binarize":
            data = (data > given("threshold")).astype(np.float32)
        case "sigmoid":
            with np.errstate(over="ignore"):
                data = np.exp(-data)
            data += 1
            np.reciprocal(data, out=data)
        case "softmax":
            if len(data) == 1:
                raise FlowtexError("the softmax of a single channel is 1 everywhere. Use sigmoid.")
            data = np.exp(data - data.max(axis=0))
            data /= data.sum(axis=0)
        case "ensure_dtype":
            check_fits(data, np.dtype(step.dtype))
            data = data.astype(step.dtype).astype(np.float32)
        case "argmax" | "as_labels":
            ids = data.argmax(axis=0) + 1 if step.id == "argmax" else data[0]
            dims = [dim for dim in image.dims if dim in ("z", "y", "x")]
            return rewrap(image, ids.astype(np.uint16).reshape(image.shape[-len(dims) :]), dims)
    return rewrap(image, data.reshape(image.shape))


def _for_channels(name: str, numbers: np.ndarray, channels: int) -> np.ndarray:
    """Make a `(channel, z)` table of numbers ready to be combined with `(channel, z, y, x)`."""
    if len(numbers) not in (1, channels):
        raise FlowtexError(
            f"the {name} has numbers for {len(numbers)} channels, but there are {channels}"
        )
    return numbers[..., None, None].astype(np.float32)
