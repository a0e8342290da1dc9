"""A pyramid holds a copy of an image for each scale, each on its own grid."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Pixels, Planes, Scaled, Scales, Window, node, rewrap

from .passes import separable
from .smoothing import offsets, power_of_two_up_to

LOBES = 3
"""`pyramid` filters with a Lanczos window that has this many lobes on each side."""


def _stride(wavelengths: tuple[float, ...], cells: float, max_step: float) -> int:
    return power_of_two_up_to(min(min(wavelengths) / cells, max_step))


def _halo(wavelengths: tuple[float, ...], cells: float, max_step: float) -> int:
    stride = _stride(wavelengths, cells, max_step)
    return 0 if stride == 1 else LOBES * stride - stride // 2


@node(halo=_halo, crops=True, coarsen=_stride)
def pyramid(
    image: Planes,
    *,
    wavelengths: Scales = (4.0, 8.0, 16.0),
    cells: Annotated[float, Field(ge=2)] = 4.0,
    max_step: Pixels = 32.0,
    window: Window,
) -> Scaled:
    """Copy the image for each scale, onto the coarsest grid that still holds its wavelength.

    Put it ahead of `gabor` or `gabor_energy`, with the same `wavelengths`, and every scale costs a
    quarter of the one an octave finer. A Lanczos filter keeps finer detail from aliasing.

    wavelengths
        The wavelengths, in pixels. They become the `scale` dim.
    cells
        The fewest cells that a wavelength may span. Steps are powers of two.
    max_step
        The largest step, in pixels.
    """
    stride = _stride(wavelengths, cells, max_step)
    data = image.data
    if stride > 1:
        x = offsets(_halo(wavelengths, cells, max_step), stride) / stride
        taps = np.sinc(x) * np.sinc(x / LOBES)
        taps /= taps.sum()
        data = separable(data, taps, taps, stride)
    shape = (*data.shape[:-2], len(wavelengths), *data.shape[-2:])
    planes = np.broadcast_to(data[..., None, :, :], shape)
    scales = {"scale": np.multiply(wavelengths, window.step)}
    return rewrap(image, planes, (*image.dims[:-2], "scale", "y", "x"), scales)
