"""Gabor filter banks and their energy."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, FlowtexError, Planes, Scales, Window, node, rewrap

from .gabor_bank import Bank, norm_of

Pairs = Annotated[xr.DataArray, Dims(..., "phase", "y", "x")]
Responses = Annotated[xr.DataArray, Dims(..., "scale", "orientation", "phase", "y", "x")]
Energies = Annotated[xr.DataArray, Dims(..., "scale", "orientation", "y", "x")]
Orientations = Annotated[int, Field(ge=1, le=64)]
Width = Annotated[float, Field(ge=0.1, le=4)]
Aspect = Annotated[float, Field(ge=0.2, le=1)]
Truncate = Annotated[float, Field(ge=2, le=8)]
Phases = Annotated[tuple[Literal["even", "odd", "envelope"], ...], Field(min_length=1)]
Norm = Literal["l2", "l1"]
_bank = lru_cache(256)(Bank)


@node(
    halo=lambda wavelengths, orientations, width, aspect, truncate: (
        Bank(wavelengths, orientations, width, aspect, truncate).halo
    ),
    crops=True,
    scratch=0.5,
    cost=12,
)
def gabor(
    image: Planes,
    *,
    wavelengths: Scales = (4.0, 8.0, 16.0),
    orientations: Orientations = 8,
    width: Width = 0.56,
    aspect: Aspect = 1.0,
    phases: Phases = ("even", "odd"),
    truncate: Truncate = 3.0,
    window: Window,
) -> Responses:
    """Convolve each plane with Gabor filters (SOM paper, eqs 1 and 2; ChromARTex, eqs 7 and 8).

    With u across the bars and v along them, the envelope is
    e = exp(-(u^2 + (aspect v)^2) / (2 sigma^2)), divided by its sum. The even filter is
    e cos(2 pi u / wavelength), less as much of e as makes its mean zero, and the odd one is
    e sin(2 pi u / wavelength). The `orientation` coordinate is the direction of u, in degrees from
    the x axis towards the y axis, which points down: 0 responds to vertical bars.

    It runs on its input's grid, so put `pyramid` ahead of it to make coarse scales cheap.

    wavelengths
        The wavelengths, in pixels. They become the `scale` dim.
    orientations
        The number of orientations, which are spread evenly over 180 degrees.
    width
        Sigma, in wavelengths. 0.56 gives a bandwidth of one octave.
    aspect
        The envelope's width over its length: 1 is round, 0.5 twice as long as wide.
    phases
        The planes of the `phase` dim. `envelope` is the local mean under e, eq 2's a.
    truncate
        Where the filters end, in sigmas. Against infinite ones, a response is off by at most 1.5%
        of the image's largest value at 3, and by 0.5% at 5.
    """
    if len(set(phases)) < len(phases):
        raise FlowtexError(f"`phases` names one twice: {', '.join(phases)}")
    data = _bank(tuple(wavelengths), orientations, width, aspect, truncate).apply(
        image.data, phases
    )
    return _labelled(data, image, _axes(tuple(wavelengths), window.step, orientations, *phases))


@node(
    halo=lambda wavelengths, orientations, width, aspect, truncate, stride: (
        Bank(wavelengths, orientations, width, aspect, truncate, stride).halo
    ),
    crops=True,
    coarsen=lambda stride: stride,
    scratch=0.5,
    cost=12,
)
def gabor_energy(
    image: Planes,
    *,
    wavelengths: Scales = (4.0, 8.0, 16.0),
    orientations: Orientations = 8,
    width: Width = 0.56,
    aspect: Aspect = 1.0,
    norm: Norm = "l2",
    stride: Literal[1, 2, 4, 8] = 1,
    truncate: Truncate = 3.0,
    window: Window,
) -> Energies:
    """Compute `gabor` and then `magnitude`, without ever holding the even and odd responses.

    The other parameters are those of `gabor`.

    norm
        `l2` is sqrt(even^2 + odd^2), and `l1` is |even| + |odd|.
    stride
        Take the energy only at the centres of a grid this many times coarser than the input's.
        Energy varies about as slowly as the envelope, so a stride of up to sigma loses little.
    """
    bank = _bank(tuple(wavelengths), orientations, width, aspect, truncate, stride)
    data = bank.apply(image.data, (norm,))
    return _labelled(data, image, _axes(tuple(wavelengths), window.step, orientations))


@node(scratch=0.1)
def magnitude(pairs: Pairs, *, norm: Norm = "l2") -> Planes:
    """Combine the even and odd responses into their magnitude, which removes the `phase` dim.

    norm
        `l2` is sqrt(even^2 + odd^2), and `l1` is |even| + |odd| (ChromARTex's complex cells).
    """
    phases = list(pairs.get_index("phase"))
    if "even" not in phases or "odd" not in phases:
        raise FlowtexError(f"this needs the phases even and odd, and got {phases}")
    even, odd = (pairs.data[..., phases.index(phase), :, :] for phase in ("even", "odd"))
    data = np.empty(even.shape, np.float32)
    for plane in np.ndindex(data.shape[:-2]):  # One at a time stays in the cache.
        data[plane] = norm_of(even[plane], odd[plane], norm)
    return rewrap(pairs, data, (*pairs.dims[:-3], "y", "x"))


@lru_cache(256)
def _axes(
    wavelengths: tuple[float, ...], step: int, orientations: int, *phases: str
) -> xr.Coordinates:
    axes = {
        "scale": np.multiply(wavelengths, float(step)),
        "orientation": np.arange(orientations) * 180 / orientations,
    }
    return xr.Coordinates(axes | ({"phase": np.array(phases)} if phases else {}))


def _labelled(data: np.ndarray, image: xr.DataArray, axes: xr.Coordinates) -> xr.DataArray:
    shape = (*image.shape[:-2], *axes.sizes.values(), *data.shape[-2:])
    return rewrap(image, data.reshape(shape), (*image.dims[:-2], *axes, "y", "x"), axes)
