"""Compute the features that objects are classified by: shape, intensity, texture, neighbours."""

from collections.abc import Iterator

import numba
import numpy as np
import xarray as xr

from flowtex import Channels, Context, Valid, Value, Window, node, reduce
from flowtex_nodes.objects.columns import aligned_columns, nearest_neighbours
from flowtex_nodes.objects.ports import NO_IMAGE, Objects3D
from flowtex_nodes.objects.runs import (
    Columns,
    Runs,
    band_columns,
    columns_of,
    concatenate_rows,
    ratio,
    split_keys,
)
from flowtex_nodes.objects.shapes import ellipse_perimeter
from flowtex_nodes.objects.whole import rows_of

_LAGS = 1, 2, 4, 8
_STEPS = np.array([(0, 1), (1, 1), (1, 0), (1, -1)])
_OFFSETS = np.concat([lag * _STEPS for lag in _LAGS])
"""Pixels are compared at these offsets in y and x, which are four directions for each lag."""
_MOMENTS = 6
_MOST_TEXTURED = 8
"""Texture is measured in this many bands at most, which are spread over all."""
_MOST_COLOURS = 4
"""Up to this many bands, each one's share of the brightness is a feature too."""
_NEIGHBOURS = 5


def _textures_of(sums: np.ndarray, pairs: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Turn the sums of `_texture_sums` into `(object, band, feature)`."""
    second, third, fourth, outward, down, across = (sums[..., :_MOMENTS].T / pixels).mT
    deviation, radius = np.sqrt(second), np.sqrt(pixels)[:, None]
    # Half the mean squared difference is the variogram. It reaches the variance at long lags.
    shape = *sums.shape[:2], len(_LAGS), len(_STEPS)
    variogram = ratio(sums[..., _MOMENTS:] / 2, pairs[:, None]).reshape(shape)
    least, most = np.fmin.reduce(variogram, -1), np.fmax.reduce(variogram, -1)
    by_lag = (least + most) / 2
    features = [
        ratio(third, deviation**3),
        ratio(fourth, second**2),
        ratio(outward, deviation * radius**2),
        ratio(np.hypot(down, across), deviation * radius),
        *np.sqrt(by_lag[..., :2]).transpose(2, 0, 1),
        *ratio(by_lag, second[..., None]).transpose(2, 0, 1),
        *ratio(least, most)[..., 1:3].transpose(2, 0, 1),
    ]
    return np.stack(features, -1, dtype=np.float32)


def _texture_table(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """Add up the parts of the objects that lie in several blocks. The others are finished."""
    parts = concatenate_rows(map(columns_of, partials))
    ids, group = np.unique(parts["part"], return_inverse=True)
    totals = []
    for name in ("sums", "pairs", "pixels"):
        totals.append(np.zeros((len(ids), *parts[name].shape[1:])))
        np.add.at(totals[-1], group, parts[name])
    textures = np.concat([parts["textures"], _textures_of(*totals)])
    order = np.argsort(np.append(parts["id"], ids))
    return xr.Dataset({"textures": (("row", "band", "feature"), textures[order])})


@reduce(combine=_texture_table, grid=1, keeps=4)
def object_textures(
    objects: Objects3D, image: Channels, table: Value, valid: Valid, *, window: Window
) -> Value:
    """Describe the texture within each row of `table`, which `measure_objects` made of `image`.

    For each band, that is the skewness and kurtosis, how the brightness changes from the centre
    outwards and from side to side, and how alike pixels are at 1 to 8 pixels apart in their plane.
    Only pixels of one object are compared, so its outline is no part of its texture.
    """
    numbers = np.multiply(objects.data, valid.data, dtype=np.uint32)
    runs, bands = Runs(numbers, None), band_columns(image)
    ids, pixels = split_keys(runs.keys)[0], runs.total(runs.lengths)
    rows = columns_of(table.isel(row=rows_of(table, ids)))
    chosen = list(range(0, len(bands), -(-len(bands) // _MOST_TEXTURED)))
    means = np.column_stack([rows[f"mean_{bands[index]}"] for index in chosen])
    centres = np.column_stack([rows["_y"] - window.box.top, rows["_x"] - window.box.left])
    values = image.data[chosen].reshape(len(chosen), -1)
    (height, width), (places, groups) = numbers.shape[-2:], runs.pixels()
    sums, pairs = _texture_sums(
        numbers.ravel(), values, height, width, places, groups, means, centres, _OFFSETS
    )
    whole = pixels >= rows["pixels"]
    textures = _textures_of(sums[whole], pairs[whole], pixels[whole])
    return xr.Dataset(
        {
            "id": ("row", ids[whole]),
            "textures": (("row", "band", "feature"), textures),
            "part": ("piece", ids[~whole]),
            "sums": (("piece", "band", "sum"), sums[~whole]),
            "pairs": (("piece", "offset"), pairs[~whole]),
            "pixels": ("piece", pixels[~whole]),
        }
    )


@numba.njit(nogil=True, cache=True)
def _texture_sums(
    numbers: np.ndarray,
    values: np.ndarray,
    height: int,
    width: int,
    places: np.ndarray,
    groups: np.ndarray,
    means: np.ndarray,
    centres: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's moments and squared differences in each band, and its pixel pairs."""
    sums = np.zeros((len(means), len(values), _MOMENTS + len(offsets)))
    pairs = np.zeros((len(means), len(offsets)))
    for index, place in enumerate(places):
        group, y, x = groups[index], place // width % height, place % width
        down, across = y - centres[group, 0], x - centres[group, 1]
        for band in range(len(values)):
            away = values[band, place] - means[group, band]
            factors = away, away**2, away**3, down**2 + across**2, down, across
            for moment in range(_MOMENTS):
                sums[group, band, moment] += away * factors[moment]
        for offset in range(len(offsets)):
            dy, dx = offsets[offset, 0], offsets[offset, 1]
            other = place + dy * width + dx
            if y + dy < height and 0 <= x + dx < width and numbers[other] == numbers[place]:
                pairs[group, offset] += 1
                for band in range(len(values)):
                    apart = values[band, other] - values[band, place]
                    sums[group, band, _MOMENTS + offset] += apart**2
    return sums, pairs


def _shapes(own: Columns) -> Iterator[np.ndarray]:
    """Yield features in pixels or with no unit, since the next image may have another unit."""
    yield from (own["pixels"], own["solidity"], ratio(own["minor_axis"], own["major_axis"]))
    axes = 3 if "z" in own else 2
    yield own["surface" if "z" in own else "perimeter"] / own["diameter"] ** (axes - 1)
    for name in (name for name in own if name.endswith(("_axis", "feret_max", "feret_min"))):
        yield own[name] / own["diameter"] * own["pixels"] ** (1 / axes)
    yield own["feret_max"] / own["diameter"]
    if axes == 2:  # These compare it with an ellipse, and do not depend on its elongation.
        yield ratio(own["area"], own["major_axis"] * own["minor_axis"])
        yield ratio(own["perimeter"], ellipse_perimeter(own["major_axis"], own["minor_axis"]))
        yield ratio(own["area"], own["feret_max"] * own["feret_min"])


def _intensities(own: Columns, means: np.ndarray, around: np.ndarray) -> Iterator[np.ndarray]:
    yield from (own[name] for name in own if name.startswith(("median_", "std_", "min_", "max_")))
    yield from (*means, *around, *(means - around))
    if 1 < len(means) <= _MOST_COLOURS:
        yield from ratio(means, abs(means).sum(0))


def _neighbours(own: Columns, means: np.ndarray, context: Context) -> Iterator[np.ndarray]:
    distances, rows = nearest_neighbours(own, context.ruler, _NEIGHBOURS)
    pixel = own["diameter"] / own["pixels"] ** (1 / 3 if "z" in own else 1 / 2)
    yield from (distances[:, 0] / pixel, distances[:, -1] / pixel)
    yield own["ring_pixels"] / own["pixels"] ** (2 / 3 if "z" in own else 1 / 2)
    yield from (column[rows].mean(1) for column in (own["pixels"], *means[:_MOST_COLOURS]))


@node(scratch=2)
def object_features(
    table: Value,
    hulls: Value,
    bands: Value,
    textures: Value,
    rings: Value,
    *,
    context: Context = NO_IMAGE,
) -> Value:
    """Gather all that is known of each object into one matrix, for `classify_objects`.

    The ports take the values of `measure_objects`, `object_hulls`, `object_intensities` and
    `object_textures`, and that of `object_means` on a ring around each object. An object's place
    and orientation are left out. A feature that an object is too small to have is 0.
    """
    own = columns_of(table)
    for other, prefix in (hulls, ""), (bands, ""), (rings, "ring_"):
        own |= aligned_columns(columns_of(other), own, prefix)
    names = [name for name in own if name.startswith("mean_")]
    means, around = (np.array([own[ring + name] for name in names]) for ring in ("", "ring_"))
    around = np.where(np.isnan(around), means, around)
    features = [
        *_shapes(own),
        *_intensities(own, means, around),
        *(column for band in textures["textures"].data.transpose(1, 2, 0) for column in band),
        *_neighbours(own, means, context),
    ]
    matrix = np.empty((len(own["id"]), len(features)), np.float32)
    for column in matrix.T[::-1]:
        column[:] = np.nan_to_num(features.pop().astype(np.float32))
    return table[["id", "pixels"]].assign(features=(("row", "feature"), matrix)).drop_attrs()
