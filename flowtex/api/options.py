"""The options that say how to run a graph, which the command line and Python share."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import dask.system
from dask.utils import parse_bytes
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from flowtex.contract.context import listed_classes
from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import ReadOptions
from flowtex.io.sources.joined import STEM, with_stem
from flowtex.io.units import Length, StatedArea
from flowtex.run.progress import Progress

CACHE_LIMIT = "20GB"
MASK = "--mask"
"""The key of the mask among the inputs, one of which may itself be named `mask`."""
OF_AN_INPUT = "axes", "bands", "plane", "nodata", "stated_pixel_size", "orientation", "class_field"
"""The options that one input can have for itself, as in `--input image.axes=cyx`."""


def _split_commas(value: Any) -> Any:
    return (
        [part.strip() for part in str(value).split(",")] if isinstance(value, str | int) else value
    )


def _parse_plane(value: Any) -> Any:
    if not isinstance(value, str | Mapping):
        return value
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else (p.partition("=")[::2] for p in _split_commas(value))
    )
    positions: dict[str, Any] = {}
    for axis, position in pairs:
        if (name := str(axis).strip().lower()) in positions:
            raise FlowtexError(f"--plane gives {name} twice. A run reads one plane.")
        positions[name] = position
    return positions


def _with_unit(length: Length) -> Length:
    if not length.unit:
        raise ValueError("no unit")
    return length


def _an_area(value: Any) -> Any:
    StatedArea.parse(value)
    return value


def _parse_nodata(value: Any) -> Any:
    """Parse `--nodata`. NaN becomes None, because it is always no data."""
    word = "nan" if value is None else str(value).strip().lower()
    return {"none": "none", "nan": None}.get(word, value)


_Bytes = Annotated[int, BeforeValidator(parse_bytes), Field(ge=0)]
_Positive = Annotated[int, Field(ge=1)]
_NonNegative = Annotated[int, Field(ge=0)]
_PixelSize = Annotated[Length, BeforeValidator(Length.parse)]
_FROM_COMMAS = BeforeValidator(_split_commas)

_STATED = "a length with its unit, such as 5.8nm, or Z,Y,X with Y as X, such as 47nm,4.6nm,4.6nm"
_FORMS = {
    "memory": "a size such as 2GB",
    "cache_limit": "a size such as 20GB",
    "roi": "X,Y,W,H in pixels, such as 0,0,512,512",
    "range": "LOW,HIGH such as 0,4095",
    "pixel_size": "a length such as 2um or 10m, or a number in the file's own unit",
    "stated_pixel_size": _STATED,
    "stated_spacing": _STATED,
    "min_area": "a number of pixels, or an area such as 50um2 or 2ha, or a volume such as 50um3",
    "nodata": "a number, or none",
    "orientation": "upright or stored",
    "plane": "AXIS=INDEX such as z=3,t=0",
}


class Options(BaseModel):
    """These options say how to run a graph, and how to read its images.

    `docs/reference/resources.md` and `docs/reference/inputs.md` explain each of them.
    """

    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    tile: Annotated[int, Field(ge=1, le=2**20)] | None = None
    every_pixel: bool = False
    workers: _Positive = dask.system.CPU_COUNT
    memory: Annotated[_Bytes, Field(ge=10**6)] | None = None
    scheduler: Any = None
    """`threads`, `processes`, an address or a `Client`. By default the active `Client`, if any."""
    cache: bool | Path = True
    cache_limit: _Bytes = Field(
        default_factory=lambda: os.environ.get("FLOWTEX_CACHE_LIMIT", CACHE_LIMIT),
        validate_default=True,
    )
    inputs: Mapping[str, Any] = {}
    input_options: Mapping[str, Mapping[str, Any]] = {}
    """Each input's own options. They are given among `inputs`, with a dot in their names."""
    roi: Annotated[tuple[_NonNegative, _NonNegative, _Positive, _Positive], _FROM_COMMAS] | None = (
        None
    )
    range: Annotated[tuple[float, float], _FROM_COMMAS] | None = None
    bands: Annotated[tuple[str, ...], _FROM_COMMAS] = ()
    level: _NonNegative | None = None
    pixel_size: _PixelSize | None = None
    plane: Annotated[dict[str, _NonNegative], BeforeValidator(_parse_plane)] = {}
    axes: str | None = None
    stated_pixel_size: Annotated[_PixelSize, AfterValidator(_with_unit)] | None = None
    stated_spacing: Annotated[_PixelSize, AfterValidator(_with_unit)] | None = None
    """The distance between planes. It is given as the first of three in `stated_pixel_size`."""
    by_plane: bool = False
    nodata: Annotated[Literal["none"] | float | None, BeforeValidator(_parse_nodata)] = None
    mask: Any = None
    mask_values: Annotated[tuple[int | str, ...], BeforeValidator(listed_classes)] = ()
    orientation: Literal["upright", "stored"] | None = None
    min_area: Annotated[str | None, BeforeValidator(_an_area)] = None
    leave_out: Annotated[tuple[int | str, ...], BeforeValidator(listed_classes)] = ()
    progress: Progress = Progress()

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Check the options that a user gave. None means the default."""
        for name in given.keys() - cls.model_fields.keys():
            raise FlowtexError(f"there is no option '{name}'. {suggest(name, cls.model_fields)}")
        if isinstance(given.get("cache"), str):
            given["cache"] = Path(given["cache"])
        if isinstance(given.get("inputs"), Mapping):
            given |= _split_input_options(given["inputs"], given.get("input_options") or {})
        sides = _split_commas(given.get("stated_pixel_size"))
        if isinstance(sides, list | tuple) and len(sides) == 3 and sides[1] == sides[2]:
            given |= {"stated_spacing": sides[0], "stated_pixel_size": sides[2]}
        try:
            options = cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            cause = f"it takes {_FORMS[name]}" if name in _FORMS else first["msg"].lower()
            value, name = given.get(name, first["input"]), name.replace("spacing", "pixel_size")
            raise FlowtexError(f"--{name.replace('_', '-')} cannot be {value}: {cause}") from None
        if options.range and options.range[0] >= options.range[1]:
            raise FlowtexError(f"--range cannot be {given['range']}: it takes {_FORMS['range']}")
        named = ("threads", "processes")
        if isinstance(name := options.scheduler, str) and name not in named and ":" not in name:
            hint = suggest(name, [*named, "tcp://HOST:PORT"])
            raise FlowtexError(f"--scheduler cannot be {name}. {hint}")
        return options

    def for_image(self, image: Any, own: Mapping[str, Any] | None = None) -> Self:
        """Fill in `{stem}`, and add the inputs or the mask that are this image's `own`."""
        given = {**self.inputs, MASK: self.mask}
        for name, value in (own or {}).items():
            if given.get(name) is not None:
                raise FlowtexError(f"{name} is given in the pairs, and as an option. Give it once.")
            given[name] = value
        for name, value in given.items():
            if isinstance(value, str | Path) and STEM.search(str(value)):
                given[name] = _paired_with(image, str(value))
        return self.model_copy(update={"mask": given.pop(MASK), "inputs": given})

    def of_input(self, name: str) -> dict[str, Any]:
        """Return the options for reading that were given to this input alone."""
        own = {k: v for k, v in self.input_options.get(name, {}).items() if k != "class_field"}
        return {key: getattr(Options.of(**own), key) for key in own}

    @property
    def reading(self) -> ReadOptions:
        shared = (each.name for each in fields(ReadOptions) if each.name in type(self).model_fields)
        return ReadOptions(**{name: getattr(self, name) for name in shared})


def _split_input_options(
    inputs: Mapping[str, Any], earlier: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """Take the entries that are named like `image.axes` out of the inputs."""
    own = {name: dict(options) for name, options in earlier.items()}
    for key in (key for key in inputs if "." in key):
        name, _, option = key.partition(".")
        if (option := option.replace("-", "_")) not in OF_AN_INPUT:
            hint = suggest(option, OF_AN_INPUT)
            raise FlowtexError(f"--input {key}: an input has no option '{option}'. {hint}")
        own.setdefault(name, {})[option] = inputs[key]
    return {"inputs": {key: inputs[key] for key in inputs if "." not in key}, "input_options": own}


def _paired_with(image: Any, pattern: str) -> str:
    """Return the name of the file that a pattern pairs with an image."""
    if not isinstance(image, str | os.PathLike):
        raise FlowtexError(f"{pattern}: an array has no name for {{stem}}.")
    name = with_stem(pattern, image)
    if os.path.realpath(name) == os.path.realpath(image):
        raise FlowtexError(
            f"{pattern} would pair {name} with itself. Say which part of the name differs: "
            "{stem:_masks=} drops '_masks' from it, and {stem:dapi=gfp} puts 'gfp' for 'dapi'."
        )
    return name
