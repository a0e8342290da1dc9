"""What differs on Windows, tested on any system by naming the platform and using its paths."""

import nturl2path
import shlex
import sys
from pathlib import PureWindowsPath

import pytest
import zarr

from flowtex.io.sources import zarr_store
from flowtex.io.sources.joined import files_in
from flowtex.io.sources.location import Location
from flowtex.shell import command_line, with_wildcards_expanded


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")


@pytest.fixture
def plate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "b.tif", "a.tif", "a.png", "well [1].tif":
        (tmp_path / name).touch()


def test_wildcards_are_expanded_in_order(windows, plate):
    assert with_wildcards_expanded(["run", "?.tif", "well [1]*"]) == [
        "run",
        "a.tif",
        "b.tif",
        "well [1].tif",
    ]


def test_what_matches_no_file_stays_as_it_was_typed(windows, plate):
    words = ["--classes", "Tumor,Ignore*", "https://host/a%20b.tif?sig=1", "{stem}.tif", "[ab].tif"]
    assert with_wildcards_expanded(words) == words


def test_a_wildcard_that_a_posix_shell_let_through_was_quoted(monkeypatch, plate):
    monkeypatch.setattr(sys, "platform", "linux")
    assert with_wildcards_expanded(["*.tif"]) == ["*.tif"]


@pytest.mark.parametrize(
    "word,shown",
    [
        (PureWindowsPath(r"C:\data\a.tif"), r"C:\data\a.tif"),
        (PureWindowsPath(r"C:\My scans\R&D.tif"), r'"C:\My scans\R&D.tif"'),
        (r"\\server\my share" + "\\", r'"\\server\my share\\"'),
        ("4,3,2", '"4,3,2"'),
        ("{stem}.tif", '"{stem}.tif"'),
        ('mode="a b"', '"mode=""a b"""'),
        ("", '""'),
    ],
)
def test_commands_are_quoted_for_cmd_and_powershell(windows, word, shown):
    assert command_line(["flowtex", word]) == f"flowtex {shown}"


def test_commands_are_quoted_for_a_posix_shell_elsewhere(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    words = ["flowtex", "it's $HOME.tif", "*"]
    assert shlex.split(command_line(words)) == words


def test_the_coordinates_of_a_zarr_array_are_sought_in_its_store(monkeypatch):
    array = PureWindowsPath(r"C:\maps\store.zarr\ndvi")
    location = Location(str(array), str(array))
    vars(location)["path"] = array
    monkeypatch.setattr(zarr, "open", lambda store, mode: store)
    assert zarr_store._node(location, up=True) == PureWindowsPath(r"C:\maps\store.zarr")


def test_bands_are_joined_from_paths_with_backslashes():
    bands = [r"C:\maps\a.zarr\red", r"D:\b+w scans\a.nc\bands\nir", r"\\server\share\dem.tif"]
    assert files_in("+".join(bands)) == bands


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_file_url_with_a_drive(monkeypatch):
    monkeypatch.setattr("urllib.request.url2pathname", nturl2path.url2pathname)
    assert Location.of("file:///C:/My%20scans/a.tif").address.endswith(r"C:\My scans\a.tif")
