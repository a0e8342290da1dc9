"""CZI, MRC and NIfTI as their libraries write them. ND2 and LIF, which none writes, by hand."""

import struct
import sys
import zlib
from pathlib import Path
from unittest.mock import Mock

import mrcfile
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pylibCZIrw.czi import create_czi

import flowtex
from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, ReadOptions
from flowtex.io.sources import open_image


def write_czi(path, data):
    with create_czi(str(path), compression_options="zstd1:") as file:
        for z, c in np.ndindex(data.shape[:2]):
            file.write(data[z, c, ..., None], (-7, 100), {"Z": z, "C": c})
        sizes = {"scale_x": 0.65e-6, "scale_y": 0.65e-6, "scale_z": 2e-6}
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, **sizes)


def nikon_variant(name, value):
    """Nikon's binary encoding of one named value."""
    kind = {bool: 1, int: 2, float: 6, str: 8, dict: 11}[type(value)]
    head = bytes([kind, len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        body = b"".join(nikon_variant(*item) for item in value.items())
        sizes = struct.pack("<IQ", len(value), len(head) + 12 + len(body))
        return head + sizes + body + bytes(8 * len(value))
    if isinstance(value, str):
        return head + f"{value}\0".encode("utf-16-le")
    return head + struct.pack({1: "<?", 2: "<i", 6: "<d"}[kind], value)


def write_nd2(path, data, names=("DAPI", "GFP"), calibrated=True, compressed=False, planned=0):
    depth, count, height, width = data.shape
    bits = 8 * data.itemsize
    attributes = {"uiWidth": width, "uiHeight": height, "uiComp": count, "uiSequenceCount": depth}
    attributes |= {"uiBpcInMemory": bits, "uiBpcSignificant": bits, "uiVirtualComponents": count}
    attributes |= {"uiWidthBytes": data[0, :, 0].nbytes, "eCompression": 0 if compressed else 2}
    dye = {"pFluorescentProbe": {"m_sName": ""}}
    planes = {
        f"a{n}": {"sDescription": name, "uiCompCount": count // len(names), **dye}
        for n, name in enumerate(names)
    }
    picture = {"bCalibrated": calibrated, "dCalibration": 0.65}
    picture |= {f"dStgLgCT{n}": float(n in (11, 22)) for n in (11, 12, 21, 22)}
    picture["sPicturePlanes"] = {"uiCount": len(names), "sPlaneNew": planes}
    loop = {"eType": 4, "uLoopPars": {"uiCount": planned or depth, "dZStep": 2.0}}
    chunks = {
        "ImageAttributesLV!": nikon_variant("SLxImageAttributes", attributes),
        "ImageMetadataSeqLV|0!": nikon_variant("SLxPictureMetadata", picture),
        "ImageMetadataLV!": nikon_variant("SLxExperiment", loop),
    }
    for z, frame in enumerate(data):
        pixels = frame.transpose(1, 2, 0).tobytes()
        chunks[f"ImageDataSeq|{z}!"] = bytes(8) + (zlib.compress(pixels) if compressed else pixels)

    def chunk(name, content, room=4072):
        return (
            struct.pack("<IIQ", 0x0ABECEDA, room, len(content)) + name.ljust(room, b"\0") + content
        )

    body, index = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for name, content in chunks.items():
        index += name.encode() + struct.pack("<QQ", len(body), len(content))
        body += chunk(name.encode(), content)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(body))
    path.write_bytes(body + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index))


def leica_image(name, data, tags=(0, 0), width=None):
    """The description of `(z, channel, y, x)` or, with a `width`, of padded `(y, x, colour)`."""
    if width:
        axes, step = {1: (width, 0.65, 3), 2: (len(data), 0.65, data.strides[0])}, 1
    else:
        sizes, (z, step, y, x) = data.shape, data.strides
        axes = {1: (sizes[3], 0.65, x), 2: (sizes[2], 0.65, y), 3: (sizes[0], -2, z)}
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{8 * data.itemsize}" '
        f'NameOfMeasuredQuantity="" Min="0" Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" '
        f'BytesInc="{n * step}" BitInc="0"/>'
        for n, tag in enumerate(tags)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{n}" NumberOfElements="{size}" Origin="0.001" Unit="m" '
        f'Length="{(size - 1) * spacing * 1e-6}" BytesInc="{stride}" BitInc="0"/>'
        for n, (size, spacing, stride) in axes.items()
    )
    return (
        f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{data.nbytes}" MemoryBlockID="{name}"/></Element>'
    )


def write_lif(path, data, **others):
    images = {"Series001": (data,), **others}
    children = "".join(leica_image(name, *image) for name, image in images.items())
    xml = (
        f'<Header Version="2"><Element Name="a"><Children>{children}</Children></Element></Header>'
    )
    body = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    for name, (pixels, *_) in images.items():
        body += struct.pack("<IIBQBI", 0x70, 0, 0x2A, pixels.nbytes, 0x2A, len(name))
        body += name.encode("utf-16-le") + pixels.tobytes()
    path.write_bytes(body)


def write_mrc(path, data):
    with mrcfile.new(path, data[:, 0]) as file:
        file.set_extended_header(np.zeros(100, "V1"))
        file.voxel_size = 6500, 6500, 20_000


def write_nifti(path, data):
    image = nibabel.Nifti1Image(
        data.transpose(3, 2, 0, 1)[..., None, :], np.diag([0.65, 0.65, 2, 1])
    )
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path)


WRITERS = {
    "czi": write_czi,
    "nd2": write_nd2,
    "lif": write_lif,
    "mrc": write_mrc,
    "nii": write_nifti,
    "nii.gz": write_nifti,
}


@pytest.fixture(params=WRITERS)
def scan(request, tmp_path, noise):
    """A file of 4 slices 2 um apart with pixels of 0.65 um, and its `(z, channel, y, x)`."""
    data = noise(4, 1 if request.param == "mrc" else 2, 20, 30, dtype="uint16")
    WRITERS[request.param](tmp_path / f"a.{request.param}", data)
    return tmp_path / f"a.{request.param}", data


def test_axes_voxel_size_and_pixels(scan, read, stack):
    path, data = scan
    unit, scale = ("nanometer", 1000) if path.suffix == ".mrc" else ("micrometer", 1)
    assert stack(path) == (Axis("z", 4, 2 * scale, unit),)
    pixels, valid, info = read(path, plane={"z": 2})
    assert_array_equal(pixels, data[2], strict=True)
    assert valid.all() and info.windowed
    assert (info.placement.pixel_size, info.placement.unit) == ((0.65 * scale,) * 2, unit)
    assert (info.channels == ("DAPI", "GFP")) == (path.suffix in (".czi", ".nd2"))
    assert_array_equal(read(path, plane={"z": 1}, bands=(str(len(pixels)),))[0], data[1, -1:])


def test_a_whole_stack_runs_as_its_array_does(scan, blur):
    path, data = scan
    pipeline = flowtex.load(blur)
    assert_array_equal(pipeline.run(path).soft, pipeline.run(data, axes="zcyx").soft)


@pytest.mark.filterwarnings("ignore:ND2File file not closed")
def test_a_truncated_file_is_refused(scan, read):
    path, _ = scan
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(FlowtexError, match="damaged or truncated"):
        read(path, plane={"z": 3})


def test_a_missing_library_is_named_with_its_extra(tmp_path, noise, monkeypatch):
    write_mrc(tmp_path / "a.mrc", noise(1, 1, 4, 4, dtype="uint16"))
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    with pytest.raises(FlowtexError, match=r"mrcfile.*\[microscopy\]"):
        open_image(tmp_path / "a.mrc")


def test_a_czi_of_scenes_with_colour_tiles_and_gaps(tmp_path, read, noise):
    tiles = noise(3, 16, 16, 3)
    with create_czi(str(path := tmp_path / "slide.czi")) as file:
        for tile, place, scene in zip(tiles, [(0, 0), (16, 16), (8, 8)], [0, 0, 1], strict=True):
            file.write(tile, place, scene=scene)
    with pytest.raises(FlowtexError, match=r"holds scene0, scene1\. .*slide\.czi/scene0\."):
        open_image(path)
    pixels, valid, info = read(path / "scene0")
    assert info.channels == ("red", "green", "blue") and info.placement.unit is None
    assert_array_equal(pixels[:, 16:, 16:], tiles[1].transpose(2, 0, 1)[::-1])
    assert_array_equal(valid, np.kron(np.eye(2), np.ones((16, 16))))
    assert_array_equal(open_image(path / "scene0").valid(info.box), valid)
    filled = open_image(path / "scene0", ReadOptions(nodata=float(tiles[0, 3, 4, 1])))
    assert not filled.valid(info.box)[3, 4]
    assert_array_equal(read(path, plane={"series": 1})[0], tiles[2].transpose(2, 0, 1)[::-1])


@pytest.mark.parametrize("compressed", [False, True])
def test_an_uncalibrated_nd2_from_a_colour_camera(tmp_path, read, noise, compressed):
    data = noise(1, 3, 20, 32)
    write_nd2(tmp_path / "a.nd2", data, ["camera"], calibrated=False, compressed=compressed)
    pixels, _, info = read(tmp_path / "a.nd2")
    assert_array_equal(pixels, data[0, ::-1])
    assert info.placement.unit is None


def test_a_compressed_frame_too_large_for_the_cache_is_decoded_once(tmp_path, noise, monkeypatch):
    write_nd2(path := tmp_path / "a.nd2", data := noise(1, 2, 64, 64), compressed=True)
    monkeypatch.setattr("flowtex.io.memory.DECODED_BYTES", data.nbytes // 2)
    monkeypatch.setattr(zlib, "decompress", decompress := Mock(wraps=zlib.decompress))
    source = open_image(path)
    for box in source.info.box.tiles(16):
        assert_array_equal(source.read(box).pixels, data[0, :, *box.slices])
    assert decompress.call_count == 1


def test_a_frame_that_was_never_taken_is_not_black(tmp_path, read, noise):
    write_nd2(path := tmp_path / "a.nd2", data := noise(2, 2, 20, 32), planned=5)
    assert_array_equal(read(path, plane={"z": 1})[0], data[1])
    with pytest.raises(FlowtexError, match="stopped after 2 frames"):
        read(path, plane={"z": 2})


def test_a_lif_of_several_images_one_in_colour(tmp_path, read, noise):
    padded = noise(20, 32, 3)
    write_lif(path := tmp_path / "a.lif", noise(4, 2, 9, 9), Photo=(padded, (3, 2, 1), 30))
    with pytest.raises(FlowtexError, match="holds Series001, Photo"):
        open_image(path)
    assert_array_equal(read(path / "Photo")[0], padded[:, :30].transpose(2, 0, 1)[::-1])


def test_a_tilt_series_of_imods_bytes(tmp_path, read, noise, stack):
    with mrcfile.new(path := tmp_path / "a.st", noise(3, 8, 9).view("i1")) as file:
        file.set_image_stack()
        file.voxel_size = 2.5
    assert stack(path) == (Axis("z", 3),)
    assert read(path, plane={"z": 1})[0].dtype == np.int8
    with path.open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    assert_array_equal(read(path, plane={"z": 1})[0][0], noise(3, 8, 9)[1], strict=True)


@pytest.mark.parametrize("name", ["anatomical.nii", "functional.nii", "example4d.nii.gz"])
def test_the_real_scans_that_come_with_nibabel(read, stack, name):
    path = Path(nibabel.__file__).parent / "tests/data" / name
    image = nibabel.load(path)
    axes = stack(path)
    assert axes[-1].step == pytest.approx(image.header.get_zooms()[2])
    pixels, _, info = read(path, plane={axis.name: 1 for axis in axes})
    assert_allclose(pixels[0], image.get_fdata().T[(1,) * len(axes)], rtol=1e-5)
    assert info.placement.unit == "millimeter"
