"""Rearrange a TIFF with overviews as a cloud-optimised GeoTIFF, which GDAL does best."""

import errno
import functools
import warnings
from pathlib import Path

from flowtex.io.result import ResultInfo
from flowtex.io.sinks.windows import TILE

_PLACING_TAGS = ("ModelTiepointTag", "ModelTransformationTag")


@functools.cache
def can_name(crs: str) -> bool:
    """Tell whether GeoTIFF's keys can express a CRS. GDAL would put any other in a second file."""
    import rasterio

    shape = {"width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with rasterio.Env(GDAL_PAM_ENABLED=False), rasterio.MemoryFile() as file:
        file.open(driver="GTiff", crs=crs, transform=rasterio.Affine.scale(2), **shape).close()
        with file.open() as dataset:
            return bool(dataset.crs)


def convert(plain: Path, path: Path, info: ResultInfo, workers: int) -> None:
    import rasterio
    import rasterio.shutil
    from rasterio._err import CPLE_BaseError

    try:
        with rasterio.Env(GDAL_CACHEMAX=32_000_000, GDAL_PAM_ENABLED=False):
            _place(plain, info)
            rasterio.shutil.copy(
                plain,
                path,
                driver="COG",
                blocksize=TILE if min(info.shape[-2:]) > TILE // 4 else TILE // 4,
                compress="deflate",
                level=3 if info.labels else 1,
                predictor="no",  # Bio-Formats refuses the one for floats.
                overviews="force_use_existing",
                bigtiff="yes" if plain.stat().st_size > 2_000_000_000 else "no",
                num_threads=min(workers, 4) if info.labels else 1,
            )
    except (CPLE_BaseError, rasterio.errors.RasterioError) as error:
        raise OSError(errno.EIO, f"GDAL says: {error}; is the disk full?") from error
    _check_whole(path)


def _place(plain: Path, info: ResultInfo) -> None:
    import rasterio

    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(plain, "r+") as dataset,
    ):
        dataset.transform = rasterio.Affine(*info.placement.transform)
        if info.placement.crs:
            dataset.crs = info.placement.crs


def _check_whole(path: Path) -> None:
    """Raise if the file is incomplete. GDAL only logs a write that fails as it closes a file."""
    import tifffile

    size = path.stat().st_size
    try:
        with tifffile.TiffFile(path) as file:
            placed = any(name in file.pages.first.tags for name in _PLACING_TAGS)
            whole = placed and all(
                0 < length <= size - start
                for page in file.pages
                for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)
            )
    except (ValueError, IndexError):
        whole = False
    if not whole:
        raise OSError(errno.ENOSPC, "GDAL left the file incomplete")
