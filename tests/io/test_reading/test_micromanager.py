"""Stacks in the layout that Micro-Manager's MultipageTiffWriter gives them."""

import json
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from flowtex.io.image import Axis

SHORT, LONG, TEXT, RATIO = 3, 4, 2, 5
NAMES = ["DAPI", "GFP"]


def ome_xml(size):
    sizes = f'PhysicalSizeX="{size}" PhysicalSizeY="{size}"' if size else ""
    channels = "".join(f'<Channel Name="{name}"/>' for name in NAMES)
    pixels = f'<Pixels {sizes} PhysicalSizeZ="1.5">{channels}<TiffData/></Pixels>'
    return f"<OME><Image>{pixels}</Image></OME>"


def write(path, data, places, *, size=0.65, frames=None, whole_ome=True):
    """Write the planes of `(position, t, z, channel, y, x)` that `places` lists."""
    positions, taken, slices, channels, height, width = data.shape
    summary = {"MicroManagerVersion": "2.0.3", "Prefix": "run", "ChNames": NAMES, "z-step_um": -1.5}
    summary |= {"Positions": positions, "Frames": frames or taken, "Slices": slices}
    text = json.dumps(summary | {"Channels": channels}).encode().ljust(400)
    ome = ome_xml(size) if whole_ome else '<OME><BinaryOnly MetadataFile="b.ome.tif"/></OME>'
    descriptions = f"{ome}\0".encode().ljust(400, b"\0"), b"ImageJ=1.53c\nunit=um\n\0"
    notes = json.dumps({"PixelSizeUm": size}).encode().ljust(39) + b"\0"
    first = 40 + len(text) + 8 + 20 * len(places) + sum(map(len, descriptions))
    body, index = b"", b""
    for number, place in enumerate(places):
        at, pixels = first + len(body), data[place].tobytes()
        start = at + 2 + 12 * (13 if number else 15) + 4
        after, described = start + len(pixels), first - sum(map(len, descriptions))
        both = [(270, TEXT, 400, described), (270, TEXT, len(descriptions[1]), described + 400)]
        tags = [
            *[(256, LONG, 1, width), (257, LONG, 1, height), (258, SHORT, 1, 16)],
            *[(259, SHORT, 1, 1), (262, SHORT, 1, 1), *([] if number else both)],
            *[(273, LONG, 1, start), (277, SHORT, 1, 1), (278, SHORT, 1, height)],
            *[(279, LONG, 1, len(pixels)), (282, RATIO, 1, after), (283, RATIO, 1, after + 8)],
            *[(296, SHORT, 1, 3), (51123, TEXT, len(notes), after + 16)],
        ]
        following = after + 16 + len(notes) if number + 1 < len(places) else 0
        body += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        body += struct.pack("<I", following) + pixels
        body += struct.pack("<4I", *[int(1e4 / (size or 1)), 1] * 2) + notes
        position, t, z, channel = place
        index += struct.pack("<5I", channel, z, t, position, at)
    offsets = first, 54773648, 40 + len(text), 483765892, 0, 99384722, 0, 2355492, len(text)
    index = struct.pack("<II", 3453623, len(places)) + index
    path.write_bytes(
        b"II*\0" + struct.pack("<9I", *offsets) + text + index + b"".join(descriptions) + body
    )
    return path


def planes(data, position=None):
    return [place for place in np.ndindex(data.shape[:4]) if position in (None, place[0])]


@pytest.mark.parametrize("whole_ome", [True, False])
@pytest.mark.parametrize("size", [0.65, 0])
def test_voxel_size_and_channel_names(tmp_path, read, stack, noise, size, whole_ome):
    data = noise(1, 1, 3, 2, 8, 10, dtype="uint16")
    path = tmp_path / "run_MMStack_Pos0.ome.tif"
    write(path, data, planes(data), size=size, whole_ome=whole_ome)
    assert stack(path) == (Axis("z", 3, 1.5, "micrometer"),)
    pixels, _, info = read(path, plane={"z": 2})
    assert_array_equal(pixels, data[0, 0, 2])
    assert info.channels == ("DAPI", "GFP")
    expected = ((0.65, 0.65), "micrometer") if size else ((1, 1), None)
    assert (info.placement.pixel_size, info.placement.unit) == expected


@pytest.mark.parametrize("channels", [1, 2])
def test_each_positions_file_is_that_position(tmp_path, read, noise, cli, channels):
    data = noise(3, 1, 1, channels, 8, 10, dtype="uint16")
    paths = [
        write(tmp_path / f"run_MMStack_Pos{n}.ome.tif", data, planes(data, n)) for n in range(3)
    ]
    for position, path in enumerate(paths):
        pixels, _, info = read(path)
        assert_array_equal(pixels, data[position, 0, 0])
        assert info.files == (str(path),)
    np.save(tmp_path / "zone.npy", np.ones((8, 10), "u1"))
    (tmp_path / "means.yaml").write_text(
        "flowtex: 1\ninputs: [image, map]\noutputs: {objects: m}\n"
        "nodes: {m: {use: measure, in: {map: map, image: image}}}\n"
    )
    given = "--input", f"map={tmp_path / 'zone.npy'}", "-o", tmp_path / "a.csv"
    code, said = cli("run", tmp_path / "means.yaml", *paths, *given)
    assert code == 0, said
    assert pd.read_csv(tmp_path / "a.csv")["area"].tolist() == pytest.approx([80 * 0.65**2] * 3)


def test_a_position_that_was_stopped_early_and_goes_on_in_a_second_file(
    tmp_path, read, stack, noise
):
    data = noise(2, 3, 1, 2, 8, 10, dtype="uint16")
    parts = {"Pos0": planes(data, 0), "Pos1": planes(data, 1)[:3], "Pos1_1": planes(data, 1)[3:]}
    for name, places in parts.items():
        write(tmp_path / f"run_MMStack_{name}.ome.tif", data, places, frames=100)
    path = tmp_path / "run_MMStack_Pos1.ome.tif"
    assert stack(path) == (Axis("t", 3),)
    for t in range(3):
        pixels, _, info = read(path, plane={"t": t})
        assert_array_equal(pixels, data[1, t, 0])
        assert str(tmp_path / "run_MMStack_Pos1_1.ome.tif") in info.files


def test_the_positions_of_one_file_are_planes(tmp_path, read, stack, noise):
    data = noise(3, 1, 1, 2, 8, 10, dtype="uint16")
    path = write(tmp_path / "run_MMStack.ome.tif", data, planes(data))
    assert stack(path) == (Axis("r", 3),)
    assert_array_equal(read(path, plane={"r": 2})[0], data[2, 0, 0])
