"""Read CZI, ND2, LIF, MRC and NIfTI, with the libraries of the extra `microscopy`."""

import itertools
import math
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.headers import Header, Spacings
from flowtex.io.sources.location import Location, damaged
from flowtex.io.sources.mapped import indexed_raster, mapped_raster
from flowtex.io.sources.raster import RGB, Raster, chunked
from flowtex.io.units import Length, unit_named

BGR = RGB[::-1]
CZI_TYPES = {
    **dict.fromkeys(("Gray8", "Bgr24"), "uint8"),
    **dict.fromkeys(("Gray16", "Bgr48"), "uint16"),
    **dict.fromkeys(("Gray32Float", "Bgr96Float"), "float32"),
}
CZI_KEPT_TILES, CZI_KEPT_BYTES = 16, 128_000_000
"""The CZI library caches this many decoded tiles and bytes. That is enough for the tiles that
meet at one corner, in a few channels.
"""
IMOD_STAMP = 1146047817
EXIF_FLIPS = {(False, False): 1, (False, True): 2, (True, True): 3, (True, False): 4}
"""The Exif orientation that reverses the rows, the columns, both or neither."""


def _spacings(sizes: dict[str, Any], unit: str | None, wanted: str = "micrometer") -> Spacings:
    """Convert the sizes that are given, and round them to what single precision can hold."""
    given = {dim.lower(): Length(abs(float(size)), unit) for dim, size in sizes.items() if size}
    return {dim: Length(float(f"{size.to(wanted):.7g}"), wanted) for dim, size in given.items()}


def czi_header(location: Location, series: int | None) -> Header:
    """Parse one scene of a CZI file, whose tiles are put together at their stage positions."""
    from pylibCZIrw.czi import CacheOptions, CziReader

    kept = CacheOptions(max_memory_usage=CZI_KEPT_BYTES, max_sub_block_count=CZI_KEPT_TILES)
    file = CziReader(str(location.local("a CZI file")), cache_options=kept)
    scenes = file.scenes_bounding_rectangle_no_pyramid or {None: None}
    scene = list(scenes)[location.choose([f"scene{n or 0}" for n in scenes], series)]
    left, top, width, height = scenes[scene] or file.total_bounding_rectangle_no_pyramid
    sizes = {dim: end for dim, (_, end) in file.total_bounding_box.items() if dim not in "CYX"}
    types = list(file.pixel_types.values())
    # Each band is a channel, and one of that channel's colours if it has three.
    bands = [(c, s) for c, kind in enumerate(types) for s in range(3 if "Bgr" in kind else 1)]
    dtype = np.result_type(*(CZI_TYPES[kind] for kind in types))

    tiles = defaultdict(list)  # The top, left, height and width of what was scanned, by plane.

    def add_tile(_: int, tile: Any) -> bool:
        place, area = tile.coordinate.to_dict(), tile.logicalRect
        key = place.get("S"), *(place.get(dim, 0) for dim in sizes)
        tiles[key].append((area.y - top, area.x - left, area.h, area.w))
        return True

    file.enumerate_subblocks_subset(add_tile, only_layer0=True)

    def samples(axes: Axes) -> Raster:
        plane = {dim: axes.plane[axis] for axis, dim in enumerate(sizes)}
        chosen = [bands[axes.plane[len(sizes)]]] if len(sizes) in axes.plane else bands
        if not (found := tiles[scene, *plane.values()]):
            raise FlowtexError(f"{location.name}: it has no pixels at {plane}.")
        corners, shapes = np.hsplit(np.array(found), 2)

        def fetch(box: Box, wanted: Sequence[int]) -> np.ndarray:
            window = left + box.left, top + box.top, *box.shape[::-1]
            planes = []
            for channel, run in itertools.groupby((chosen[n] for n in wanted), lambda b: b[0]):
                pixels = file.read(window, plane | {"C": channel}, scene)
                planes += [pixels[..., sample] for _, sample in run]
            return np.array(planes, dtype)

        def scanned(box: Box) -> np.ndarray:
            valid, starts = np.zeros(box.shape, bool), corners - (box.top, box.left)
            spans = np.hstack([starts, starts + shapes]).clip(0, box.shape * 2)
            for y0, x0, y1, x1 in spans[(spans[:, :2] < spans[:, 2:]).all(1)]:
                valid[y0:y1, x0:x1] = True
            return valid

        chunk = tuple(shapes.max(axis=0).tolist())
        raster = chunked(location.name, axes.bands_shape, dtype, fetch, chunk, batch=0)
        tile_bytes = math.prod(chunk) * len(bands) // len(types) * dtype.itemsize
        held = min(CZI_KEPT_TILES * tile_bytes, CZI_KEPT_BYTES)
        raster = replace(raster, chunk_bytes=raster.chunk_bytes + held)
        return raster if chunk == (height, width) else replace(raster, mask=scanned, mosaic=True)

    xml = ElementTree.fromstring(file.raw_metadata or "<none/>")
    distances = xml.iterfind("Metadata/Scaling/Items/Distance")
    steps = _spacings(
        {d.get("Id", ""): float(d.findtext("Value") or 0) for d in distances}, "meter"
    )
    channels = xml.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    colour = len(bands) == 3 and len(types) == 1
    names = BGR if colour else [each.get("Name") for each in channels]
    shape = *sizes.values(), len(bands), height, width
    return Header(shape, (*sizes, "s" if colour else "c", "y", "x"), samples, steps, names)


def nd2_header(location: Location) -> Header:
    """Parse an ND2 file. Its stage positions become planes along the axis `p`."""
    from nd2 import ND2File

    with ND2File(location.local("an ND2 file")) as file:
        sizes, dtype, channels = dict(file.sizes), file.dtype, file.metadata.channels or []
        compressed, taken = file.attributes.compressionType, file.attributes.sequenceCount
    loops, lock = [size for dim, size in sizes.items() if dim not in "CYXS"], threading.Lock()

    def read(index: tuple[Any, ...]) -> np.ndarray:
        number = np.ravel_multi_index(index[: len(loops)], loops) if loops else 0
        if number >= taken:  # The library would give zeros.
            raise FlowtexError(
                f"{location.name}: the acquisition stopped after {taken:,} frames, before this "
                "one. Pick planes that were taken with --plane."
            )
        with lock, file:  # The frame is a view of the mapped file, so it is copied before closing.
            frame = file.read_frame(number)
            return frame[index[len(loops) :]].copy()

    volume = channels[0].volume
    known = zip("xyz", volume.axesCalibration, volume.axesCalibrated, strict=True)
    steps = _spacings({dim: size for dim, size, calibrated in known if calibrated}, "micrometer")
    frame = [size if dim in "CYXS" else 1 for dim, size in sizes.items()]
    samples = partial(indexed_raster, location.name, read, dtype, frame if compressed else None)
    names = BGR if "S" in sizes else [each.channel.name for each in channels]
    return Header(tuple(sizes.values()), tuple(sizes), samples, steps, names)


def lif_header(location: Location, series: int | None) -> Header:
    """Parse one image of a LIF file. The tiles of an unmerged mosaic lie along the axis `m`."""
    from liffile import LifFile

    with LifFile(path := location.local("a LIF file")) as file:
        images = [each for each in file.images if not each.is_flim]
    image = images[location.choose([each.path for each in images], series)]
    block, sizes = image.memory_block, image.sizes
    if block.size < image.nbytes:
        raise damaged(location.name, f"{image.path} has {block.size:,} bytes of {image.nbytes:,}")
    # The rows of a colour camera's picture may be padded.
    padded = sizes | ({"X": sizes["X"] * block.size // image.nbytes} if "S" in sizes else {})

    def samples(axes: Axes) -> Raster:
        stored = replace(axes, shape=tuple(padded.values()))
        raster = mapped_raster(location.name, path, block.offset, image.dtype, stored)
        return replace(raster, width=axes.width)

    metres = {dim: along[1] - along[0] for dim, along in image.coords.items() if dim in "XYZ"}
    channels = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda each: int(each.attrib["BytesInc"]))
    names = [(None, *RGB)[int(each.attrib["ChannelTag"])] for each in channels]
    dims = ["c" if dim == "\N{GREEK SMALL LETTER LAMDA}" else dim for dim in sizes]
    return Header(image.shape, dims, samples, _spacings(metres, "meter"), names)


def mrc_header(location: Location) -> Header:
    """Parse an MRC file. The space group 0 marks a stack of images, which has no spacing in z."""
    import mrcfile

    path = location.local("an MRC file")
    with (
        warnings.catch_warnings(action="ignore"),  # Many programs leave the machine stamp empty.
        mrcfile.open(path, header_only=True, permissive=True) as file,
    ):
        header, voxel = file.header, file.voxel_size.item()
    shape = mrcfile.utils.data_shape_from_header(header)
    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.nx.dtype, 2, offset=152)
    if dtype == np.int8 and stamp == IMOD_STAMP and not flags & 1:
        dtype = np.dtype("uint8")  # IMOD's bytes have no sign unless it flags them.
    order = [header.mapc, header.mapr, header.maps][: 3 if header.ispg else 2]
    sizes = {dim: voxel[n - 1] for dim, n in zip("xyz", order, strict=False)}
    steps = _spacings(sizes, "angstrom", "nanometer")
    samples = partial(mapped_raster, location.name, path, 1024 + int(header.nsymbt), dtype)
    return Header(shape, "tzyx"[-len(shape) :], samples, steps)


def nifti_header(location: Location, upright: bool) -> Header:
    """Parse a NIfTI file. With `upright`, its axes are turned to run right, forwards and up."""
    import nibabel

    path = location.local("a NIfTI file")
    image: Any = nibabel.load(path)
    stored, (unit, _) = image.dataobj, image.header.get_xyzt_units()
    voxels = (*stored.shape, 1)[:3]
    turns = nibabel.io_orientation(image.affine if upright else np.eye(4))
    names = ["xyz"[int(axis)] for axis in turns[:, 0]]
    backwards = {name for name, sign in zip(names, turns[:, 1], strict=True) if sign < 0}
    shape, dims = stored.shape[::-1], [*names, *"tcvw"][: len(stored.shape)][::-1]
    dtype, data = stored.dtype, Path(stored.file_like)
    if dtype.names:  # A colour is stored as a record of three or four bytes.
        shape, dims, dtype = (*shape, len(dtype)), [*dims, "s"], np.dtype("uint8")
    layout = shape, dtype, stored.offset
    packed = nibabel.arrayproxy.ArrayProxy(str(data), layout, order="C", keep_file_open=True)
    chunk = [size if dim in (*names[:2], "s") else 1 for dim, size in zip(dims, shape, strict=True)]
    affine = image.affine @ nibabel.orientations.inv_ornt_aff(turns, voxels)
    ends = np.vstack([np.zeros(3), np.diag([voxels[names.index(name)] for name in "xyz"])])
    corners = tuple(nibabel.affines.apply_affine(affine, ends - 0.5).ravel().tolist())

    def samples(axes: Axes) -> Raster:
        back = {n: shape[n] - 1 - at for n, at in axes.plane.items() if dims[n] in backwards}
        axes = replace(axes, plane={**axes.plane, **back})
        if data.suffix == ".gz":
            raster = indexed_raster(location.name, packed.__getitem__, dtype, chunk, axes)
        else:
            raster = mapped_raster(location.name, data, stored.offset, dtype, axes)
        return replace(
            raster,
            scaling=((float(stored.slope), float(stored.inter)),) * axes.count,
            orientation=EXIF_FLIPS[dims[axes.y] in backwards, dims[axes.x] in backwards],
            corners=corners,
            sidecars=tuple(map(str, {data} - {path})),
        )

    sizes = dict(zip(names, image.header.get_zooms(), strict=False))
    unit = unit_named(unit) or "millimeter"
    return Header(shape, dims, samples, _spacings(sizes, unit, unit))
