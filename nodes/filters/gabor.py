"""Gabor filter banks and their energy."""

import math
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, Planes, Scales, Window, node

Pairs = Annotated[xr.DataArray, Dims(..., "phase", "y", "x")]
Bank = Annotated[xr.DataArray, Dims(..., "scale", "orientation", "phase", "y", "x")]
Energies = Annotated[xr.DataArray, Dims(..., "scale", "orientation", "y", "x")]
Orientations = Annotated[int, Field(ge=1, le=64)]
Width = Annotated[float, Field(gt=0)]
Aspect = Annotated[float, Field(gt=0, le=1)]
Truncate = Annotated[float, Field(ge=2, le=8)]
Norm = Literal["l2", "l1"]


def _halo(wavelengths: tuple[float, ...], width: float, aspect: float, truncate: float) -> int:
    return math.ceil(truncate * width * max(wavelengths) / aspect)


def _bank(data, wavelengths, orientations, width, aspect, truncate, stride):  # type: ignore
    from scipy.signal import fftconvolve

    halo = _halo(wavelengths, width, aspect, truncate)
    x = np.arange(-halo, halo + stride) - (stride - 1) / 2
    y = x[:, None]
    out = []
    for wavelength in wavelengths:
        for k in range(orientations):
            c, s = np.cos(np.pi * k / orientations), np.sin(np.pi * k / orientations)
            u, v = x * c + y * s, y * c - x * s
            e = np.exp(-(u**2 + (aspect * v) ** 2) / (2 * (width * wavelength) ** 2))
            e /= e.sum()
            g = e * np.exp(2j * np.pi * u / wavelength)
            for kernel in (g.real - g.real.sum() * e, g.imag, e):
                kernel = kernel.astype(np.float32).reshape((1,) * (data.ndim - 2) + e.shape)
                out.append(fftconvolve(data, kernel, "valid", (-2, -1))[..., ::stride, ::stride])
    stacked = np.stack(out, -3)
    return stacked.reshape(*data.shape[:-2], len(wavelengths), orientations, 3, *stacked.shape[-2:])


def _labelled(
    data: np.ndarray, image: xr.DataArray, scales: np.ndarray, orientations: int, **more: list[str]
) -> xr.DataArray:
    new = {"scale": scales, "orientation": np.arange(orientations) * 180 / orientations, **more}
    return xr.DataArray(data, {**image.coords, **new}, (*image.dims[:-2], *new, "y", "x"))


@node(halo=_halo, crops=True)
def gabor(
    image: Planes,
    *,
    wavelengths: Scales = (4.0, 8.0, 16.0),
    orientations: Orientations = 8,
    width: Width = 0.56,
    aspect: Aspect = 1.0,
    envelope: bool = False,
    truncate: Truncate = 3.0,
    window: Window,
) -> Bank:
    """Convolve each plane with even and odd Gabor filters."""
    phases = ["even", "odd", "envelope"][: 2 + envelope]
    data = _bank(image.data, wavelengths, orientations, width, aspect, truncate, 1)
    scales = np.multiply(wavelengths, window.step)
    return _labelled(data[..., : len(phases), :, :], image, scales, orientations, phase=phases)


@node(halo=_halo, crops=True, coarsen=lambda stride: stride)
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
    """`gabor` and `magnitude` in one step."""
    data = _bank(image.data, wavelengths, orientations, width, aspect, truncate, stride)
    return _labelled(_norm(data, norm), image, np.multiply(wavelengths, window.step), orientations)


def _norm(data: np.ndarray, norm: Norm) -> np.ndarray:
    even, odd = data[..., 0, :, :], data[..., 1, :, :]
    return np.sqrt(even * even + odd * odd) if norm == "l2" else abs(even) + abs(odd)


@node
def magnitude(pairs: Pairs, *, norm: Norm = "l2") -> Planes:
    """The size of the even and odd responses together."""
    return pairs.isel(phase=0, drop=True).copy(deep=False, data=_norm(pairs.data, norm))
