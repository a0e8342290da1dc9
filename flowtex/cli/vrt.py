"""Describing a mosaic as a VRT, a small file by which GDAL joins the scenes as it reads them."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Placement
from flowtex.io.legend import file_id, name_key
from flowtex.io.sources import open_image, open_source
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.raster import check_size
from flowtex.io.sources.source import RasterSource

_ON_THE_GRID = 0.01
"""A corner that is off the grid by less than this share of a pixel counts as lying on it."""
_EXACT = 1e-9
"""A larger tolerance lets GDAL's warper give pixels that depend on the window that is read."""


@dataclass(frozen=True)
class SceneFile:
    """One file of a scene, and where it lies on the grid of the first file."""

    source: RasterSource
    box: Box
    on_grid: bool
    nodata: float | None

    @classmethod
    def of(cls, source: RasterSource, grid: Placement, fill: float | None) -> Self:
        info, declared = source.info, source.raster.nodata
        own, to_grid = rasterio.Affine(*info.placement.transform), ~rasterio.Affine(*grid.transform)
        corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * [[info.width], [info.height]]
        x, y = own @ tuple(corners)
        if reprojected := rasterio.CRS.from_wkt(info.placement.crs) != grid.crs:
            bounds = x.min(), y.min(), x.max(), y.max()
            left, bottom, right, top = transform_bounds(info.placement.crs, grid.crs, *bounds)
            x, y = np.array([left, left, right, right]), np.array([top, bottom, top, bottom])
        places = np.array(to_grid @ (x, y))
        if not np.isfinite(places).all():
            raise FlowtexError(f"{info.name} cannot be shown in the CRS of the first scene.")
        left, top = map(math.floor, places.min(1) + _ON_THE_GRID)
        right, bottom = map(math.ceil, places.max(1) - _ON_THE_GRID)
        fits = np.abs(places - corners - [[left], [top]]).max() < _ON_THE_GRID
        nodata = declared[0] if declared and fill is None else fill
        return cls(source, Box(top, left, bottom, right), fits and not reprojected, nodata)

    @property
    def path(self) -> Path:
        return Path(self.source.info.files[0])

    @property
    def bands(self) -> tuple[int, ...]:
        """The places in the file of the bands that flowtex reads, which leaves out an alpha."""
        return self.source.conversion.stored[: len(self.source.info.channels)]

    def storage(self) -> list[tuple[str, tuple[float, float]]]:
        """Return the type of each band, with its declared scale and offset."""
        raster = self.source.raster
        dtype = raster.dtype.name
        return [(dtype, raster.scaling[n] if raster.scaling else (1, 0)) for n in self.bands]

    def has_a_black_corner(self) -> bool:
        info = self.source.info
        corners = (
            Box(y, x, y + 1, x + 1) for y in (0, info.height - 1) for x in (0, info.width - 1)
        )
        return any(
            valid is None and not each.any() for each, valid in map(self.source.read, corners)
        )

    def warped(self, grid: Placement, resampling: str, folder: Path) -> Element:
        """Have GDAL describe the file as resampled to the grid."""
        height, width = self.box.shape
        with (
            rasterio.open(self.path) as dataset,
            WarpedVRT(
                dataset,
                crs=grid.crs,
                transform=rasterio.Affine(*grid.of(self.box, 1).transform),
                width=width,
                height=height,
                src_nodata=self.nodata,
                add_alpha=self.nodata is None and self.source.raster.alpha is None,
                resampling=rasterio.enums.Resampling[resampling],
                tolerance=_EXACT,
                XSCALE=1,  # Or GDAL would estimate the scale anew for each window.
                YSCALE=1,
            ) as warped,
            rasterio.MemoryFile(ext=".vrt") as file,
        ):
            rasterio.shutil.copy(warped, file.name, driver="VRT")
            document = ElementTree.fromstring(file.read())
        for element in document.iter("SourceDataset"):
            _point_to(element, self.path, folder)
        return document


@dataclass(frozen=True)
class Mosaic:
    scenes: Sequence[Sequence[SceneFile]]
    channels: Sequence[str]
    placement: Placement
    """The placement of the first file, whose pixels `grid` counts."""
    grid: Box

    @classmethod
    def of(cls, names: Sequence[str], nodata: Any) -> Self:
        sources = [[_georeferenced(file) for file in files_in(name)] for name in names]
        first, fill = sources[0][0], None if nodata == "none" else nodata
        placement = first.info.placement
        # A fill of the reflectances is a real value in a DEM that is joined to them.
        fills = {first.raster.dtype: fill}
        scenes = [
            [SceneFile.of(each, placement, fills.get(each.raster.dtype)) for each in scene]
            for scene in sources
        ]
        infos = [open_image(name).info for name in names]
        for info, scene in zip(infos, scenes, strict=True):
            _check_alike(info, scene, infos[0], scenes[0])
        _check_classes([scene[0] for scene in sources])
        if nodata is None:
            _check_fills([scene[0] for scene in scenes])
        grid = scenes[0][0].box
        for scene in scenes:
            grid |= scene[0].box
        check_size("the mosaic", grid.shape[0], grid.shape[1], len(infos[0].channels))
        return cls(scenes, infos[0].channels, placement, grid)

    @property
    def files(self) -> list[Path]:
        parts = (part for scene in self.scenes for part in scene)
        return [Path(file) for part in parts for file in part.source.info.files]

    def documents(self, path: Path, resampling: str) -> dict[Path, bytes]:
        """Return a VRT for each file that has to be resampled, and last the mosaic's own."""
        documents: dict[Path, Element] = {}
        layers = []
        for scene in self.scenes:
            bands = []
            for part in scene:
                file = part.path
                if not part.on_grid:  # A DEM may reach far beyond the scene that it is joined to.
                    part = replace(part, box=scene[0].box)
                    file = path.with_suffix(f".{len(documents) + 1}.vrt")
                    documents[file] = part.warped(self.placement, resampling, path.parent)
                bands += [(part, file, band) for band in part.bands]
            layers.append(bands)
        documents[path] = self._document(list(zip(*layers, strict=True)), path.parent)
        for document in documents.values():
            ElementTree.indent(document)
        return {
            file: ElementTree.tostring(each, "utf-8") + b"\n" for file, each in documents.items()
        }

    def _document(
        self, bands: list[tuple[tuple[SceneFile, Path, int], ...]], folder: Path
    ) -> Element:
        """Return the VRT's XML.

        For each band, `bands` has one entry for each scene: its part, the file to read, and the
        band of that file.
        """
        height, width = self.grid.shape
        root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
        corner = rasterio.Affine(*self.placement.of(self.grid, 1).transform)
        _with(root, SRS=self.placement.crs, GeoTransform=", ".join(map(str, corner.to_gdal())))
        storage = [each for part in self.scenes[0] for each in part.storage()]
        fills = [_shared_fill([part for part, _, _ in layers]) for layers in bands]
        for n, (layers, (dtype, (scale, offset))) in enumerate(zip(bands, storage, strict=True)):
            kind = typename_fwd[dtype_rev[dtype]]
            band = SubElement(root, "VRTRasterBand", dataType=kind, band=str(n + 1))
            _with(band, Description=self.channels[n], Scale=scale, Offset=offset)
            _with(band, NoDataValue=fills[n])
            band.extend(self._source(*layer, folder) for layer in layers)
            # Without a value for no data, a mask shows what the scenes cover.
            for_all = set(fills) == {None}
            if fills[n] is None and (n == 0 or not for_all):
                holder = SubElement(root if for_all else band, "MaskBand")
                mask = SubElement(holder, "VRTRasterBand", dataType="Byte")
                sources = (self._source(*layer, folder) for layer in layers)
                mask.extend(_with(each, ScaleRatio=0, ScaleOffset=255) for each in sources)
        return root

    def _source(self, part: SceneFile, file: Path, band: int, folder: Path) -> Element:
        source, (height, width) = Element("ComplexSource"), part.box.shape
        _point_to(SubElement(source, "SourceFilename"), file, folder)
        size = {"xSize": str(width), "ySize": str(height)}
        left, top = part.box.left - self.grid.left, part.box.top - self.grid.top
        SubElement(source, "SrcRect", size, xOff="0", yOff="0")
        SubElement(source, "DstRect", size, xOff=str(left), yOff=str(top))
        masked = part.nodata is None and (part.source.info.maskable or not part.on_grid)
        return _with(source, SourceBand=band + 1, NODATA=part.nodata, UseMaskBand=masked or None)


def _georeferenced(file: str) -> RasterSource:
    source = open_source(file)
    assert source.location
    if not source.location.local("a scene of a mosaic").is_file() or source.location.member:
        raise FlowtexError(f"{source.name}: a scene is a whole file. Convert it to a GeoTIFF.")
    if not source.info.placement.crs:
        raise FlowtexError(f"{source.name} has no CRS, so it has no place in a mosaic.")
    return source


def _check_alike(
    info: ImageInfo, scene: Sequence[SceneFile], first: ImageInfo, first_scene: Sequence[SceneFile]
) -> None:
    ours, theirs = ([each for part in s for each in part.storage()] for s in (scene, first_scene))
    if len(ours) != len(theirs) or any(
        own != other and (own not in info.guessed or own in first.channels)
        for own, other in zip(info.channels, first.channels, strict=True)
    ):
        raise FlowtexError(
            f"{info.name} has the bands {', '.join(info.channels)}, but {first.name} has "
            f"{', '.join(first.channels)}. Give every scene the same bands in the same order."
        )
    for own, other in zip(ours, theirs, strict=True):
        if own != other:
            texts = (f"{t} with scale {s:g} and offset {o:g}" for t, (s, o) in (own, other))
            raise FlowtexError(
                f"{info.name} and {first.name} store their values differently, as "
                f"{' and as '.join(texts)}. Convert one, or map them apart."
            )


def _check_classes(maps: Sequence[RasterSource]) -> None:
    """Refuse maps that number their named classes differently, since a mosaic keeps only ids."""
    seen: dict[int | str, tuple[int, str, str]] = {}
    for source in maps:
        legend = source.raster.legend
        for label, each in legend.items():
            own, name = file_id(label, legend), name_key(each.name)
            for key in () if name == str(own) else (own, name):
                other, other_name, file = seen.setdefault(key, (own, name, source.name))
                if file != source.name and (other, other_name) != (own, name):
                    raise FlowtexError(
                        f"{source.name} has '{name}' as class {own}, but {file} has "
                        f"'{other_name}' as class {other}, so a mosaic would mix their classes. "
                        "Join the scenes, and then map the mosaic."
                    )


def _check_fills(parts: Sequence[SceneFile]) -> None:
    """Refuse a black border that is not declared, since it would hide the scene below it."""
    for below, above in combinations(parts, 2):
        if (below.box & above.box).area and above.nodata is None and above.has_a_black_corner():
            raise FlowtexError(
                f"{above.source.name} has a black corner and declares no value for no data, so "
                f"its border would hide {below.source.name}. Give --nodata 0, or --nodata none "
                "if black is a real value."
            )


def _shared_fill(parts: Sequence[SceneFile]) -> float | None:
    """Return the value for no data if all the parts have the same, which may be NaN."""
    return parts[0].nodata if len({str(part.nodata) for part in parts}) == 1 else None


def _with(parent: Element, **children: Any) -> Element:
    for tag, value in children.items():
        if value is not None:
            SubElement(parent, tag).text = str(value)
    return parent


def _point_to(element: Element, file: Path, folder: Path) -> None:
    """Name a file relative to the VRT, so that both can be moved together."""
    element.text, element.attrib = str(file), {"relativeToVRT": "0"}
    with suppress(ValueError):  # On Windows, it may lie on another drive.
        element.text = Path(os.path.relpath(file.resolve(), folder)).as_posix()
        element.set("relativeToVRT", "1")
