"""Parse and convert units of length, as files spell them and as users type them."""

import re
import unicodedata
from typing import NamedTuple, Self

from flowtex.errors import FlowtexError

METRES = {
    "picometer": 1e-12,
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "inch": 0.0254,
    "foot": 0.3048,
    "meter": 1.0,
    "kilometer": 1e3,
}
"""The length of each unit in metres, under the name that OME-Zarr gives it."""

SECONDS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600}

SYMBOLS = {
    "picometer": "pm",
    "angstrom": "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}",
    "nanometer": "nm",
    "micrometer": "um",
    "millimeter": "mm",
    "centimeter": "cm",
    "inch": "in",
    "foot": "ft",
    "meter": "m",
    "kilometer": "km",
}

_SPELLINGS = {
    **{name: name for name in METRES},
    **{symbol.lower(): name for name, symbol in SYMBOLS.items()},
    "\N{GREEK SMALL LETTER MU}m": "micrometer",
    "\N{GREEK SMALL LETTER MU}": "micrometer",
    "micron": "micrometer",
    "ångström": "angstrom",
    "inches": "inch",
    "feet": "foot",
    "us survey foot": "foot",
}


def unit_named(text: object) -> str | None:
    """Return the name in `METRES` for a symbol or a word, or None if it is no unit of length."""
    # ImageJ writes what is not ASCII as an escape.
    plain = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), str(text))
    plain = unicodedata.normalize("NFKC", plain).strip().lower().replace("metre", "meter")
    return _SPELLINGS.get(plain) or _SPELLINGS.get(plain.removesuffix("s") if plain[3:] else "")


def time_unit_named(text: object) -> str | None:
    """Return the name in `SECONDS` for a word, or for a symbol of OME's or ImageJ's."""
    word = unicodedata.normalize("NFKC", str(text)).lower()
    word = word.replace("\N{GREEK SMALL LETTER MU}", "u")
    symbols = dict(zip(("us", "ms", "s", "min", "h"), SECONDS, strict=True))
    word = symbols.get(re.sub(r"ec$|(?<=h)r$", "", word), word.removesuffix("s"))
    return word if word in SECONDS else None


class UnitError(FlowtexError, ValueError):
    """This is raised for an unreadable length or area. It is a `ValueError` for pydantic's sake."""


class Length(NamedTuple):
    value: float
    unit: str | None = None
    """The unit is None for a bare number, which takes the unit of the image."""

    @classmethod
    def parse(cls, given: "str | float | Length") -> Self:
        """Parse `2`, `2um` or `0.5 mm`. The length must be positive."""
        found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\.?\s*(\D*)", str(given))
        unit = unit_named(found[2]) if found else None
        if not found or not 0 < float(found[1]) < float("inf") or (found[2] and not unit):
            raise UnitError(f"{given} is no length. Give a bare number of pixels, or such as 5um.")
        return cls(float(found[1]), unit)

    def to(self, unit: str | None) -> float | None:
        """Return the value in `unit`, or None if they do not convert, as degrees and metres."""
        if self.unit in (None, unit):
            return self.value
        if self.unit not in METRES or unit not in METRES:
            return None
        # Rounded, so that 200 nm is the very number that 0.2 um is.
        return float(f"{self.value * METRES[self.unit] / METRES[unit]:.15g}")

    def __str__(self) -> str:
        return f"{self.value:.15g}{SYMBOLS.get(self.unit or '', self.unit or '')}"


class StatedArea(NamedTuple):
    value: float
    unit: str | None = None
    """The unit of length that is squared, such as `micrometer`, or None for pixels."""
    power: int = 2
    """The power of the unit, which is 3 for a volume such as `50um3`."""

    @classmethod
    def parse(cls, given: str | float) -> Self:
        """Parse `50`, `50px`, `50um2`, `50 µm²` or `2ha`."""
        text = unicodedata.normalize("NFKC", str(given)).strip().lower()
        found = re.fullmatch(
            r"(\d*\.?\d+(?:e[-+]?\d+)?)\s*(?:(px|pixels?|voxels?|ha)|(\D+?)\^?([23]))?", text
        )
        unit = unit_named(found[3]) if found and found[3] else None
        if not found or float(found[1]) == float("inf") or (found[3] and not unit):
            raise UnitError(
                f"{given} is no area. Give a number of pixels, or such as 50um2, 2ha or 50um3."
            )
        if found[2] == "ha":
            return cls(float(found[1]) * 10_000, "meter")
        return cls(float(found[1]), unit, int(found[4] or 2))

    def to(self, unit: str | None) -> float | None:
        """Return the value in squares of `unit`, or None if they do not convert."""
        side = Length(1, self.unit).to(unit)
        return None if side is None else self.value * side**self.power
