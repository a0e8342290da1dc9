"""Read maps and their sidecar files with rasterio: GeoTIFF, JPEG 2000, VRT, ENVI and others."""

import json
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio.abc import MultiByteRangeResourceContainer
from rasterio.enums import MaskFlags

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, ReadOptions
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.raster import RGB, Raster, band_names, chunked, with_alpha
from flowtex.io.sources.record import with_record
from flowtex.io.sources.remote_file import RemoteFile

DRIVERS = "ENVI EHdr HFA NITF PCIDSK ERS AAIGrid RST SAGA RRASTER SRTMHGT DTED ISIS3 PDS PDS4 VICAR"
"""The drivers that are tried on an unrecognised file.

None of them opens a URL that the file names, or reports time or depth as bands.
"""
SETTINGS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": True,
    "GDAL_NUM_THREADS": 1,  # Tiles are the parallelism.
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
}
_opening = threading.Lock()
log = logging.getLogger(__name__)


def driver_for(path: Path) -> str | None:
    with (
        suppress(rasterio.RasterioIOError),
        rasterio.Env(**SETTINGS),
        _opening,
        warnings.catch_warnings(action="ignore"),
        rasterio.DatasetReader(str(path), driver=DRIVERS.split()) as dataset,
    ):
        return dataset.driver
    return None


def open_gdal(location: Location, options: ReadOptions, driver: str) -> Raster:
    files = _sources(location, {}) if driver == "VRT" else []
    opener = DatasetOpener(location, driver)
    with opener.dataset() as dataset:
        raster = _with_header(_samples(opener, dataset), dataset, location)
        files += dataset.files if location.path else []
        depth = len(dataset.overviews(1)) if options.coarser else 0
    levels = []
    for number in range(depth):
        with opener.dataset(overview_level=number) as dataset:
            level = _samples(opener, dataset, overview_level=number)
        if raster.mask and not level.mask:  # It would show no data as data.
            break
        levels.append(level)
    return replace(raster, levels=tuple(levels), sidecars=tuple(files))


def _samples(opener: "DatasetOpener", dataset: Any, **level: int) -> Raster:
    name, dtype = opener.location.name, np.result_type(*dataset.dtypes)
    mixed, own_masks = len(set(dataset.dtypes)) > 1, len(set(map(str, dataset.nodatavals))) > 1
    needed = dataset.height * dataset.width * dataset.count * dtype.itemsize
    if opener.driver == "ENVI" and (size := opener.location.size()) < needed:  # GDAL pads it.
        raise damaged(name, f"it has {size:,} bytes of {needed:,}")

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = (box.top, box.bottom), (box.left, box.right)
        with opener.dataset(**level) as dataset:
            if mixed:
                return np.array([dataset.read(n + 1, window=window) for n in bands], dtype)
            return dataset.read([n + 1 for n in bands], window=window)

    def mask(box: Box) -> np.ndarray:
        window = (box.top, box.bottom), (box.left, box.right)
        with opener.dataset(**level) as dataset:
            return dataset.read_masks(None if own_masks else [1], window=window).all(axis=0)

    structure = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, ns="IMAGE_STRUCTURE")
    inverted = structure.get("MINISWHITE") == "YES"
    indexed = dataset.colorinterp[0].name == "palette" and not inverted
    shape, chunk = (dataset.count, dataset.height, dataset.width), dataset.block_shapes[0]
    raw = opener.driver in ("ENVI", "EHdr")  # Any part of a row can be read.
    strips = chunk[1] == dataset.width and not raw
    return replace(
        chunked(name, shape, dtype, fetch, (1, 1) if raw else chunk, strips=strips),
        model="inverted" if inverted else "plain",
        bits=int(structure["NBITS"]) if "NBITS" in structure and dtype.kind == "u" else None,
        palette=np.array([*dataset.colormap(1).values()], np.uint8)[:, :3] if indexed else None,
        lossy=structure.get("COMPRESSION", "").endswith("JPEG"),
        mask=mask if own_masks or dataset.mask_flag_enums[0] == [MaskFlags.per_dataset] else None,
    )


def with_georeferencing(raster: Raster, location: Location, driver: str) -> Raster:
    """Add GDAL's georeferencing and band metadata to a raster that another library decodes."""
    with DatasetOpener(location, driver).dataset() as dataset:
        raster = _with_header(raster, dataset, location)
    return replace(raster, sidecars=raster.sidecars + location.sidecars())


def _with_header(raster: Raster, dataset: Any, location: Location) -> Raster:
    worlds = [file for file in location.sidecars() if file.lower().endswith(("w", ".wld"))]
    if worlds and dataset.transform.is_identity and not set(worlds) & set(dataset.files):
        raise FlowtexError(
            f"{worlds[0]}: a world file is six lines of one number each, in plain ASCII with no "
            "byte-order mark. Save it again so, or remove it."
        )
    if dataset.crs or not dataset.transform.is_identity:
        crs = dataset.crs.to_wkt() if dataset.crs else None
        raster = replace(raster, placement=Placement.on(dataset.transform[:6], crs))
    elif dataset.gcps[0] or dataset.rpcs:
        log.warning(f"{location.name}: control points and RPCs are not used; gdalwarp applies them")
    if dataset.nodata is not None and len(set(map(str, dataset.nodatavals))) == 1:
        raster = replace(raster, nodata=raster.nodata or (dataset.nodata,))
    if dataset.count == len(raster.bands) and raster.model == "plain":
        raster = _with_bands(raster, dataset)
    return with_record(raster, json.loads(dataset.tags().get("flowtex", "{}")))


def _with_bands(raster: Raster, dataset: Any) -> Raster:
    roles = [role.name for role in dataset.colorinterp]
    alpha = roles.index("alpha", 1) if "alpha" in roles[1:] else raster.alpha
    given = [
        role if role in RGB else description or f"band {n + 1}"
        for n, (role, description) in enumerate(zip(roles, dataset.descriptions, strict=True))
        if n != alpha
    ]
    has_names = any(dataset.descriptions) or set(RGB) <= set(given)
    own = (alpha is not None and dataset.descriptions[alpha]) or "alpha"
    names = with_alpha(band_names(len(given), given if has_names else ()), alpha, own)
    kind: Any = raster.alpha_kind if dataset.driver == "PNG" else "doubtful"
    scaling = tuple(zip(dataset.scales, dataset.offsets, strict=True))
    return replace(raster, bands=names, alpha=alpha, alpha_kind=kind, scaling=scaling)


def _sources(vrt: Location, found: dict[str, None]) -> list[str]:
    """List every file that a VRT draws on. Opening one must not fetch from elsewhere."""
    path = vrt.local("a VRT, with its sources,")
    for element in ElementTree.parse(path).iter():
        if element.tag.lower() not in ("sourcefilename", "sourcedataset"):
            continue
        beside = any(key.lower() == "relativetovrt" and on == "1" for key, on in element.items())
        source = Location.of(Path(path.parent if beside else "", element.text or "").resolve())
        if source.member or not Path(source.address).is_file():
            raise FlowtexError(
                f"{vrt.name}: its source {Location.of(element.text or '').name} is not a file on "
                "this machine. Fetch it, or convert the VRT with gdal_translate."
            )
        if source.address not in found:
            found[source.address] = None
            if b"<VRTDataset" in next(source.ranges([(0, 1024)])):
                _sources(source, found)
    return list(found)


class DatasetOpener(MultiByteRangeResourceContainer):
    """This opens a dataset for each read. Threads cannot share one, and closing frees its cache.

    It also serves GDAL the bytes of a URL, as the one file of a folder.
    """

    def __init__(self, location: Location, driver: str) -> None:
        self.location, self.driver = location, driver
        self.header = None if location.path else RemoteFile(location).header
        self.thread = threading.local()

    @contextmanager
    def dataset(self, **options: Any) -> Iterator[Any]:
        path = self.location.path
        errors: list[Exception] = []
        self.thread.errors = errors
        try:
            with rasterio.Env(**SETTINGS):
                with _opening, warnings.catch_warnings(action="ignore"):  # It is not thread-safe.
                    where = {"fp": path} if path else {"fp": "image", "opener": self}
                    dataset = rasterio.open(driver=self.driver, **where, **options)
                with dataset:
                    yield dataset
        finally:
            if errors:
                raise errors[0]

    def open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return _FileForGdal(self.location, self.header, self.thread.errors)

    def isfile(self, path: str) -> bool:
        return os.path.basename(path) == "image"  # noqa: PTH119

    def size(self, path: str) -> int:
        return self.location.size()

    isdir = ls = mtime = rm = lambda self, path: False


class _FileForGdal(RemoteFile):
    """A remote file for GDAL, through which no exception can pass.

    A read that fails appends its error to `errors`, and returns no bytes.
    """

    def __init__(self, location: Location, header: Any, errors: list[Exception]) -> None:
        super().__init__(location, header)
        self.errors = errors

    def read(self, length: int = -1) -> bytes:
        return self._attempt(partial(super().read, length), b"")

    def get_byte_ranges(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        spans = list(zip(offsets, sizes, strict=True))
        return self._attempt(lambda: list(self.location.ranges(spans)), [b""] * len(spans))

    def _attempt(self, read: Any, short: Any) -> Any:
        try:
            return short if self.errors else read()
        except Exception as error:
            self.errors.append(error)
            return short
