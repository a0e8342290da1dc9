"""What only GDAL reads well: georeferencing, band names and nodata, in the file or beside it."""

import warnings
from dataclasses import replace
from typing import Any

from flowtex.io.image import Placement
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import RGB, Raster, band_names

UNITS = {"metre": "meter", "US survey foot": "foot"}


def sidecars(location: Location) -> tuple[str, ...]:
    """The world file and the `.aux.xml` beside an image, if any."""
    if not (path := location.path) or not (suffix := path.suffix):
        return ()
    ends = ".wld", f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", f"{suffix}.aux.xml"
    return tuple(str(file) for file in map(path.with_suffix, ends) if file.is_file())


def with_gdal_header(location: Location, raster: Raster) -> Raster:
    """`raster`, at full resolution, with what GDAL knows of it."""
    raster = replace(raster, sidecars=raster.sidecars + sidecars(location))
    with _dataset(location) as dataset:
        if dataset.crs or not dataset.transform.is_identity:
            crs = dataset.crs.to_wkt() if dataset.crs else None
            unit = crs_unit(crs) if crs else None
            raster = replace(raster, placement=Placement(tuple(dataset.transform)[:6], crs, unit))
        if dataset.nodata is not None and not raster.nodata:
            raster = replace(raster, nodata=(dataset.nodata,))
        if dataset.count == len(raster.bands) and raster.model == "plain":
            roles = [role.name for role in dataset.colorinterp]
            raster = _with_bands(raster, roles, dataset.descriptions)
    return raster


def _dataset(location: Location) -> Any:
    import rasterio

    def opener(path: str, mode: str = "rb") -> Any:
        if path != "image":  # GDAL probes for a dozen sidecars, and each would be a request.
            raise FileNotFoundError(path)
        return location.open()

    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        if location.path:
            return rasterio.open(location.path)
        return rasterio.open("image", opener=opener)


def _with_bands(raster: Raster, roles: list[str], descriptions: tuple[str | None, ...]) -> Raster:
    alpha = roles.index("alpha") if "alpha" in roles[1:] else raster.alpha
    given = [
        role if role in RGB else description or f"band {n + 1}"
        for n, (role, description) in enumerate(zip(roles, descriptions, strict=True))
        if n != alpha
    ]
    telling = any(descriptions) or set(RGB) <= set(given)
    names = list(band_names(len(given), given if telling else ()))
    if alpha is not None:
        names.insert(alpha, "alpha")
    return replace(raster, bands=tuple(names), alpha=alpha)


def crs_unit(wkt: str) -> str:
    from rasterio.crs import CRS

    unit = CRS.from_user_input(wkt).units_factor[0]
    return UNITS.get(unit, unit)
