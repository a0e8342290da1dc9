"""How to run, as opposed to what: the command line's options, as keyword arguments."""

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
from flowtex.io.sources.joined import stem_of
from flowtex.io.units import Area, Length
from flowtex.run.progress import Progress

CACHE_LIMIT = "20GB"
STEM = "{stem}"
MASK = "--mask"
"""Among inputs, one of which may itself be named `mask`."""


def _listed(value: Any) -> Any:
    return (
        [part.strip() for part in str(value).split(",")] if isinstance(value, str | int) else value
    )


def _paired(value: Any) -> Any:
    if not isinstance(value, str | Mapping):
        return value
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else (p.partition("=")[::2] for p in _listed(value))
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
    Area.parse(value)
    return value


def _fill(value: Any) -> Any:
    """NaN is no data in any case."""
    word = "nan" if value is None else str(value).strip().lower()
    return {"none": "none", "nan": None}.get(word, value)


Size = Annotated[int, BeforeValidator(parse_bytes), Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Side = Annotated[Length, BeforeValidator(Length.parse)]
Listed = BeforeValidator(_listed)

_FORMS = {
    "memory": "a size such as 2GB",
    "cache_limit": "a size such as 20GB",
    "roi": "X,Y,W,H in pixels, such as 0,0,512,512",
    "range": "LOW,HIGH such as 0,4095",
    "pixel_size": "a length such as 2um or 10m, or a number in the file's own unit",
    "stated_pixel_size": "a length with its unit, such as 5.8nm",
    "min_area": "a number of pixels, or an area such as 50um2, 400m2 or 2ha",
    "nodata": "a number, or none",
    "orientation": "upright or stored",
    "plane": "AXIS=INDEX such as z=3,t=0",
}


class Options(BaseModel):
    """`docs/large-images.md` and `docs/inputs.md` explain each."""

    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    tile: Annotated[int, Field(ge=1, le=2**20)] | None = None
    workers: Count = dask.system.CPU_COUNT
    memory: Annotated[Size, Field(ge=10**6)] | None = None
    scheduler: Any = None
    """`threads`, `processes`, an address or a `Client`. By default the active `Client`, if any."""
    cache: bool | Path = True
    cache_limit: Size = Field(
        default_factory=lambda: os.environ.get("FLOWTEX_CACHE_LIMIT", CACHE_LIMIT),
        validate_default=True,
    )
    inputs: Mapping[str, Any] = {}
    roi: Annotated[tuple[Index, Index, Count, Count], Listed] | None = None
    range: Annotated[tuple[float, float], Listed] | None = None
    bands: Annotated[tuple[str, ...], Listed] = ()
    level: Index | None = None
    pixel_size: Side | None = None
    plane: Annotated[dict[str, Index], BeforeValidator(_paired)] = {}
    axes: str | None = None
    stated_pixel_size: Annotated[Side, AfterValidator(_with_unit)] | None = None
    nodata: Annotated[Literal["none"] | float | None, BeforeValidator(_fill)] = None
    mask: Any = None
    orientation: Literal["upright", "stored"] | None = None
    min_area: Annotated[str | None, BeforeValidator(_an_area)] = None
    leave_out: Annotated[tuple[int | str, ...], BeforeValidator(listed_classes)] = ()
    progress: Progress = Progress()

    @classmethod
    def of(cls, **given: Any) -> Self:
        """None means the default."""
        for name in given.keys() - cls.model_fields.keys():
            raise FlowtexError(f"there is no option '{name}'. {suggest(name, cls.model_fields)}")
        if isinstance(given.get("cache"), str):
            given["cache"] = Path(given["cache"])
        try:
            options = cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            cause = f"it takes {_FORMS[name]}" if name in _FORMS else first["msg"].lower()
            value = given.get(name, first["input"])
            raise FlowtexError(f"--{name.replace('_', '-')} cannot be {value}: {cause}") from None
        if options.range and options.range[0] >= options.range[1]:
            raise FlowtexError(f"--range cannot be {given['range']}: it takes {_FORMS['range']}")
        named = ("threads", "processes")
        if isinstance(name := options.scheduler, str) and name not in named and ":" not in name:
            hint = suggest(name, [*named, "tcp://HOST:PORT"])
            raise FlowtexError(f"--scheduler cannot be {name}. {hint}")
        return options

    def for_image(self, image: Any, own: Mapping[str, Any] | None = None) -> Self:
        """With `{stem}` filled in, and with the inputs or the mask that are this image's `own`."""
        given = {**self.inputs, MASK: self.mask}
        for name, value in (own or {}).items():
            if given.get(name) is not None:
                raise FlowtexError(f"{name} is given in the pairs, and as an option. Give it once.")
            given[name] = value
        named = {
            n: str(v) for n, v in given.items() if isinstance(v, str | Path) and STEM in str(v)
        }
        if not (own or named):
            return self
        if named and not isinstance(image, str | os.PathLike):
            raise FlowtexError(f"{next(iter(named.values()))}: an array has no name for {STEM}.")
        given |= {name: text.replace(STEM, stem_of(image)) for name, text in named.items()}
        return self.model_copy(update={"mask": given.pop(MASK), "inputs": given})

    @property
    def reading(self) -> ReadOptions:
        shared = (each.name for each in fields(ReadOptions) if each.name in type(self).model_fields)
        return ReadOptions(**{name: getattr(self, name) for name in shared})
