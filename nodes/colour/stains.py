"""Separate the stains of a brightfield slide by colour deconvolution."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from flowtex import BandsError, Context, FlowtexError, Intensities, node, rewrap

_NO_IMAGE = Context()
_HEMATOXYLIN, _EOSIN, _DAB = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)
"""The optical densities in red, green and blue that Ruifrok and Johnston (2001) measured."""
_KNOWN = {
    "H-E": {"hematoxylin": _HEMATOXYLIN, "eosin": _EOSIN},
    "H-DAB": {"hematoxylin": _HEMATOXYLIN, "dab": _DAB},
    "H-E-DAB": {"hematoxylin": _HEMATOXYLIN, "eosin": _EOSIN, "dab": _DAB},
}


def _standard_name(stains: Any) -> Any:
    if not isinstance(stains, str):
        return stains
    letters = "".join(filter(str.isalpha, stains.upper()))
    if known := [name for name in _KNOWN if name.replace("-", "") == letters]:
        return known[0]
    raise ValueError(f"should be one of {', '.join(_KNOWN)}, or a mapping from names to colours")


Stains = Annotated[
    Literal["H-E", "H-DAB", "H-E-DAB"]
    | Annotated[dict[str, tuple[float, float, float]], Field(min_length=2, max_length=3)]
    | None,
    BeforeValidator(_standard_name),
]


@node(cost=1, scratch=2)
def separate_stains(
    image: Intensities,
    *,
    stains: Stains = "H-DAB",
    white: Annotated[float, Field(gt=0)] | None = None,
    context: Context = _NO_IMAGE,
) -> Intensities:
    """Turn a brightfield colour image into the optical density of each stain.

    This is the colour deconvolution of Ruifrok and Johnston (2001). Densities are decadic, as in
    QuPath, so a stain that lets a tenth of the light through has about 1. Noise can make them
    slightly negative.

    stains
        `H-E`, `H-DAB` or `H-E-DAB`. Or two or three names, each with the stain's density in red,
        green and blue. With `null`, the image is handed on as it is.
    white
        The value of bare glass. For an image of 8 bits it is 255, and for any other it is needed.
    """
    if stains is None:
        return image
    if image.sizes["channel"] != 3:
        raise BandsError(
            f"stains are separated from red, green and blue, and the image has "
            f"{image.sizes['channel']} band{'s' * (image.sizes['channel'] > 1)}."
        )
    if white is None and context.dtype not in (None, "uint8"):
        raise FlowtexError(
            f"the image is {context.dtype}, so the value of bare glass is not known. Give it, "
            "as in --set white=4095."
        )
    colours = _KNOWN[stains] if isinstance(stains, str) else stains
    vectors = np.array(list(colours.values()))
    if np.linalg.matrix_rank(vectors, 1e-3) < len(vectors):
        raise FlowtexError("the stains' colours are too alike to be separated.")
    unmixing = np.linalg.pinv(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    # Black would have an infinite density, so it counts as the darkest grey of 8 bits.
    light = image.data / (white or 255)
    red, green, blue = np.moveaxis(np.log10(light.clip(1 / 255, out=light), out=light), -3, 0)
    weights = -unmixing.T.astype(np.float32)
    found = np.stack([r * red + g * green + b * blue for r, g, b in weights], axis=-3)
    return rewrap(image, found, image.dims, {"channel": list(colours)})
