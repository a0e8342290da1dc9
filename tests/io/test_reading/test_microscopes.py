"""Slides, and what microscopes and Fiji put in a file besides the pixels."""

import io
import re
import struct

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import flowtex
from flowtex.errors import FlowtexError
from flowtex.graph.migrations import as_shown
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image
from flowtex.io.units import Length, unit_named

RAMP, NONE = np.arange(256), np.zeros(256, int)
OME = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def microns(info):
    return [
        Length(side, info.placement.unit).to("micrometer") for side in info.placement.pixel_size
    ]


def write_ndpi(path, picture, pixels_a_centimetre):
    """One level: a single JPEG with restart markers, under a TIFF header with 64-bit links."""
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "jpeg", quality=95, subsampling=0, restart_marker_rows=1)
    jpeg, body = encoded.getvalue(), bytearray()

    def stored(data):
        body.extend(data + bytes(len(data) % 2))
        return 12 + len(body) - len(data) - len(data) % 2

    text, short, long, ratio, signed, real = 2, 3, 4, 5, 9, 11
    resolution = ratio, 1, stored(struct.pack("<II", pixels_a_centimetre, 1))
    tags = {
        256: (long, 1, picture.shape[1]),
        257: (long, 1, picture.shape[0]),
        258: (short, 3, stored(struct.pack("<3H", 8, 8, 8))),
        259: (short, 1, 7),
        262: (short, 1, 6),
        271: (text, 10, stored(b"Hamamatsu\0")),
        273: (long, 1, stored(jpeg)),
        277: (short, 1, 3),
        278: (long, 1, picture.shape[0]),
        279: (long, 1, len(jpeg)),
        282: resolution,
        283: resolution,
        296: (short, 1, 3),
        65420: (long, 1, 1),
        65421: (real, 1, int(np.float32(20).view("u4"))),
        65424: (signed, 1, 0),
    }
    entries = b"".join(struct.pack("<HHII", code, *tag) for code, tag in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    path.write_bytes(b"II*\0" + struct.pack("<Q", 12 + len(body)) + body + directory)


def test_a_hamamatsu_slide(tmp_path, read):
    y, x = np.mgrid[:576, :640]
    picture = np.dstack([y // 3, x // 3, np.full_like(x, 90)]).astype("u1")
    write_ndpi(path := tmp_path / "a.ndpi", picture, 20_000)
    pixels, valid, info = read(path)
    assert_allclose(pixels, picture.transpose(2, 0, 1), atol=4)
    assert valid.all() and info.windowed and microns(info) == [0.5, 0.5]
    pixels, _, info = read(path, pixel_size=Length(1, "micrometer"))
    assert_allclose(pixels, picture[::2, ::2].transpose(2, 0, 1), atol=4)
    assert info.placement.base[0] == 2


def philips_description(millimetres):
    spacing = f'<Attribute Name="DICOM_PIXEL_SPACING">"{millimetres}" "{millimetres}"</Attribute>'
    return (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">'
        '<Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject ObjectType="DPScannedImage">'
        f'<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{spacing}'
        '<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>'
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing}</DataObject>'
        "</Array></Attribute></DataObject></Array></Attribute></DataObject>"
    )


@pytest.mark.parametrize(
    "header",
    [
        {"software": "Philips DP v1.0", "description": philips_description(0.00025)},
        {"description": "Aperio Image Library\r\n64x32|AppMag = 40|MPP = 0,25"},
    ],
    ids=["philips", "aperio"],
)
def test_glass_that_a_slide_leaves_out_is_no_data(path, read, header):
    tiles = iter([np.full((32, 32, 3), 230, "u1"), None])
    layout = {"shape": (32, 64, 3), "dtype": "u1", "tile": (32, 32), "compression": "jpeg"}
    tifffile.imwrite(path, tiles, metadata=None, **layout, **header)
    pixels, valid, info = read(path)
    assert valid[:, :32].all() and not valid[:, 32:].any() and (pixels[:, valid] == 230).all()
    assert microns(info) == [0.25, 0.25]


def tag(code, text):
    return {"extratags": [(code, "s", 0, text.encode("latin-1"), True)], "metadata": None}


def imagej(per_unit, **units):
    return {"imagej": True, "resolution": per_unit, "metadata": units}


@pytest.mark.parametrize(
    "header",
    [
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5},
        },
        imagej((2, 2), unit=r"\u03BCm"),
        imagej((2, 2), unit="Micrometres"),
        imagej((2, 1 / 500), unit="micron", yunit="nm"),
        tag(34682, "[User]\r\nUser=x\r\n[Scan]\r\nPixelWidth=5e-007\r\nPixelHeight=5e-007\r\n"),
        tag(34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 0.5 \xb5m\r\n"),
        tag(34118, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 31.25 nm\r\n"),
    ],
    ids=["two units", "greek", "spelt out", "yunit", "fei", "zeiss", "zeiss at 1024"],
)
def test_pixel_sizes(path, read, noise, header):
    tifffile.imwrite(path, noise(8, 64), **header)
    assert microns(read(path)[2]) == pytest.approx([0.5, 0.5])
    assert read(path, pixel_size=Length(1000, "nanometer"))[0].shape == (1, 4, 32)


@pytest.mark.parametrize("text", ["um", "µm", "μm", "UM", "microns", "micrometer", r"\u00B5m"])
def test_spellings_of_a_unit(text):
    assert unit_named(text) == "micrometer"


@pytest.mark.parametrize("text", ["pixel", "ms", "", None])
def test_what_is_no_unit_of_length(text):
    assert unit_named(text) is None


def test_a_stated_pixel_size(path, read, noise, geotiff):
    tifffile.imwrite(path, noise(8, 12))
    stated = {"stated_pixel_size": Length(5.8, "nanometer")}
    info = read(path, pixel_size=Length(0.0116, "micrometer"), **stated)[2]
    assert info.box.shape == (4, 6) and microns(info) == pytest.approx([0.0116, 0.0116])
    with pytest.raises(FlowtexError, match="georeferenced"):
        read(geotiff(noise(1, 8, 12)), **stated)
    with pytest.raises(FlowtexError, match="10m does not convert to degrees"):
        read(geotiff(noise(1, 8, 12), crs="EPSG:4326"), pixel_size=Length(10, "meter"))


def annotated_grey():
    table = np.array([RAMP] * 3)
    table[:, 1:4] = 255 * np.eye(3)
    return table


@pytest.mark.parametrize(
    "table,header",
    [
        ([NONE, RAMP, NONE], {"imagej": True}),
        ([RAMP[::-1]] * 3, {"imagej": True}),
        ([RAMP // 16 * 16, RAMP[::-1] // 16 * 16, NONE], {"imagej": True}),
        ([RAMP**2 // 255] * 3, tag(34118, "0\r\n0\r\n")),
        (annotated_grey(), {}),
        ([RAMP, RAMP // 2, NONE], {}),
    ],
    ids=["green", "inverted", "16 colours", "gamma", "annotations", "tinted"],
)
def test_a_display_table_changes_no_number(path, read, noise, table, header):
    data = noise(20, 30)
    tifffile.imwrite(path, data, colormap=(256 * np.array(table)).astype("u2"), **header)
    assert_array_equal(read(path)[0], data[None], strict=True)
    shown = read(path, interpret=as_shown)[0]
    assert_array_equal(shown, np.array(table)[: len(shown), data])


def test_fijis_calibration_is_applied(path, read, caplog):
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(path, np.uint16([[32760, 32800]]), imagej=True, metadata=line)
    assert read(path)[0].tolist() == [[[-8, 32]]]
    tifffile.imwrite(path, np.uint16([[1, 2]]), imagej=True, metadata=line | {"cf": 4})
    assert read(path)[0].tolist() == [[[1, 2]]] and "curve is not applied" in caplog.text


def test_fijis_inverting_table_changes_no_number(path, read, noise):
    header = {"description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite(path, noise(9, 9), photometric="miniswhite", **header)
    assert_array_equal(read(path)[0][0], noise(9, 9))


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_quantised_picture_is_still_its_colours(tmp_path, read, mode, suffix):
    from skimage import data

    picture = Image.fromarray(data.astronaut()[:200, :200]).convert(mode).quantize(256)
    picture.save(tmp_path / f"a.{suffix}")
    shown = np.atleast_3d(np.asarray(picture.convert(mode))).transpose(2, 0, 1)
    assert_array_equal(read(tmp_path / f"a.{suffix}")[0], shown)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("dark_share", [0, 0.7, 1])
def test_a_fourth_stain_or_near_infrared_is_a_band(path, geotiff, read, noise, dtype, dark_share):
    data = np.abs(noise(4, 40, 50, dtype=dtype))
    data[3, : int(40 * dark_share)] = 0
    tifffile.imwrite(path, data.transpose(1, 2, 0), photometric="rgb")
    for file in path, geotiff(data):
        pixels, valid, info = read(file)
        assert_array_equal(pixels, data)
        assert valid.all() and info.channels[3] == "band 4"
        assert read(file, bands=("1", "2", "3"))[1].all()


@pytest.mark.parametrize("dtype,opaque", [("uint8", 255), ("uint16", 255), ("uint16", 65535)])
def test_true_alpha_with_a_soft_edge_is_alpha(path, read, noise, dtype, opaque):
    data = noise(40, 50, 4, dtype=dtype)
    data[..., 3] = np.linspace(-opaque, 2 * opaque, 50).clip(0, opaque)
    tifffile.imwrite(path, data, photometric="rgb")
    pixels, valid, _ = read(path)
    assert len(pixels) == 3
    assert_array_equal(valid, data[..., 3] > 0)


def test_fiji_and_qupath_do_not_turn_an_ome_tiff(path, read, noise):
    tifffile.imwrite(path, noise(9, 13), ome=True, extratags=[(274, "H", 1, 3, True)])
    assert_array_equal(read(path)[0][0], noise(9, 13))
    for options in {"orientation": "upright"}, {"interpret": as_shown}:
        pixels, _, info = read(path, **options)
        assert_array_equal(pixels[0], noise(9, 13)[::-1, ::-1])
        assert info.orientation == 3 and info.placement.turned


def test_a_quarter_turn_swaps_a_pixels_sides(path, read, noise):
    size = {"resolution": (10_000, 20_000), "resolutionunit": "centimeter"}
    tifffile.imwrite(path, noise(9, 13), extratags=[(274, "H", 1, 6, True)], **size)
    assert microns(read(path)[2]) == [1, 0.5]
    assert microns(read(path, orientation="stored")[2]) == [0.5, 1]


def ome_image(number, size, *files):
    channels = "".join(f'<Channel ID="Channel:{n}" Name="stain {n}"/>' for n in range(len(files)))
    planes = "".join(
        f'<TiffData FirstC="{n}" IFD="0"><UUID FileName="{file}">urn:uuid:{file}</UUID></TiffData>'
        for n, file in enumerate(files)
    )
    return (
        f'<Image ID="Image:{number}"><Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" '
        f'Type="uint8" SizeX="13" SizeY="9" SizeC="{len(files)}" SizeZ="1" SizeT="1" '
        f'PhysicalSizeX="{size}">{channels}{planes}</Pixels></Image>'
    )


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_in_several_files(tmp_path, read, noise, companion):
    images = ome_image(0, 0.5, "a0.tif", "a1.tif") + ome_image(1, 2, "b.tif")
    planes = dict(zip(["a0.tif", "a1.tif", "b.tif"], noise(3, 9, 13), strict=True))
    if companion:
        (tmp_path / "all.companion.ome").write_text(OME.format("all", images))
        images = '<BinaryOnly MetadataFile="all.companion.ome" UUID="urn:uuid:all"/>'
    for name, plane in planes.items():
        tifffile.imwrite(
            tmp_path / name, plane, description=OME.format(name, images), metadata=None
        )
    for name in "a0.tif", "a1.tif":
        pixels, _, info = read(tmp_path / name)
        assert_array_equal(pixels, noise(3, 9, 13)[:2])
        assert info.channels == ("stain 0", "stain 1") and microns(info) == [0.5, 0.5]
        assert {str(tmp_path / "a0.tif"), str(tmp_path / "a1.tif")} <= set(info.files)
    pixels, _, info = read(tmp_path / "b.tif")
    assert_array_equal(pixels[0], planes["b.tif"])
    assert microns(info) == [2, 2]
    (tmp_path / "a1.tif").unlink()
    with pytest.raises(FlowtexError, match="missing"):
        read(tmp_path / "a0.tif")


def test_an_ome_stack_in_several_files(tmp_path, blur, noise):
    images = ome_image(0, 0.5, "a0.tif", "a1.tif").replace("FirstC", "FirstZ")
    images = re.sub("<Channel.*?>", "", images.replace('C="2" SizeZ="1"', 'C="1" SizeZ="2"'))
    for name, plane in zip(["a0.tif", "a1.tif"], planes := noise(2, 9, 13), strict=True):
        text = OME.format(name, images)
        tifffile.imwrite(tmp_path / name, plane, description=text, metadata=None)
    pipeline = flowtex.load(blur)
    assert_array_equal(
        pipeline.run(tmp_path / "a0.tif").soft, pipeline.run(planes, axes="zyx").soft
    )


def test_a_companion_and_other_planes_count_as_inputs(tmp_path, blur, noise, cli):
    images = ome_image(0, 0.5, "a0.tif", "a1.tif").replace("FirstC", "FirstZ")
    images = re.sub("<Channel.*?>", "", images.replace('C="2" SizeZ="1"', 'C="1" SizeZ="2"'))
    (companion := tmp_path / "all.companion.ome").write_text(OME.format("all", images))
    for name, plane in zip(["a0.tif", "a1.tif"], noise(2, 9, 13), strict=True):
        text = OME.format(name, '<BinaryOnly MetadataFile="all.companion.ome"/>')
        tifffile.imwrite(tmp_path / name, plane, description=text, metadata=None)
    for plane in [], ["--plane", "z=0"]:
        onto = "-o", tmp_path / "a1.tif", "--overwrite"
        code, said = cli("run", blur, tmp_path / "a0.tif", *plane, *onto)
        assert code == 2 and "write over the input" in said
    first = ReadOptions(plane={"z": 0})
    before = open_image(tmp_path / "a0.tif", first).fingerprint()
    companion.write_text(companion.read_text().replace("0.5", "0.25"))
    assert open_image(tmp_path / "a0.tif", first).fingerprint() != before


def test_an_ome_tiff_reads_nothing_outside_its_folder(tmp_path, read, noise):
    (tmp_path / "inner").mkdir()
    tifffile.imwrite(tmp_path / "other.tif", noise(9, 13))
    text = OME.format("a.tif", ome_image(0, 1, "a.tif", "../other.tif"))
    tifffile.imwrite(tmp_path / "inner/a.tif", noise(9, 13), description=text, metadata=None)
    with pytest.raises(FlowtexError, match="missing"):
        read(tmp_path / "inner/a.tif")


def test_a_smaller_scene_is_not_passed_over(path, read, noise, caplog):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(noise(20, 30))
        file.write(noise(20, 25))
    with pytest.raises(FlowtexError, match="2 separate images"):
        read(path)
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(noise(20, 30))
        file.write(noise(20, 25), metadata={"Name": "macro image"})
    assert read(path)[0].shape == (1, 20, 30) and not caplog.text
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(noise(20, 30))
        file.write(noise(6, 6))
    assert read(path)[0].shape == (1, 20, 30) and "a smaller image" in caplog.text


def multiscale(group, *levels, names="yx"):
    datasets = []
    for n, level in enumerate(levels):
        group.create_array(str(n), data=level)
        steps = [{"type": "scale", "scale": [2**n] * len(names)}]
        datasets.append({"path": str(n), "coordinateTransformations": steps})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in names]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets}]


def test_a_plane_is_the_same_in_a_pyramid_that_halves_depth(tmp_path, read):
    volume = np.arange(8, dtype="u1")[:, None, None] + np.zeros((8, 16, 16), "u1")
    group = zarr.create_group(tmp_path / "a.zarr")
    multiscale(group, volume, volume[::2, ::2, ::2], names="zyx")
    pixels, _, info = read(tmp_path / "a.zarr", plane={"z": 3}, pixel_size=2)
    assert pixels.shape == (1, 8, 8) and (pixels == 3).all() and info.placement.plane == (("z", 3),)
    assert (read(tmp_path / "a.zarr", plane={"z": 6}, level=1)[0] == 6).all()


def test_a_store_of_several_fields_names_them(tmp_path, read, noise):
    plate = zarr.create_group(tmp_path / "plate.zarr")
    plate.attrs.update({"bioformats2raw.layout": 3, "plate": {"wells": [{"path": "A/1"}]}})
    well = plate.create_group(
        "A/1", attributes={"well": {"images": [{"path": "0"}, {"path": "1"}]}}
    )
    scenes = zarr.create_group(tmp_path / "scenes.zarr", attributes={"bioformats2raw.layout": 3})
    for parent in well, scenes:
        for name in "01":
            multiscale(parent.create_group(name), noise(9, 13))
    for name in "plate.zarr", "plate.zarr/A/1", "scenes.zarr":
        with pytest.raises(FlowtexError, match="Name one, such as") as refusal:
            open_image(tmp_path / name)
        example = re.search(r"such as (.*)\.$", str(refusal.value))[1]
        assert_array_equal(read(example)[0][0], noise(9, 13))


def test_a_vendors_format_is_refused_with_a_converter(tmp_path):
    (tmp_path / "a.oib").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(500))
    with pytest.raises(FlowtexError, match="bfconvert"):
        open_image(tmp_path / "a.oib")
