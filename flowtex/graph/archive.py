"""Store values without pickle, as a zip of one JSON header and `.npy` arrays."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

HEADER = "flowtex.json"
MAX_BYTES = 2**30
MAX_HEADER_BYTES = 2**24

UNPACK_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
)
"""The errors that `unpack` may raise for a damaged or foreign file."""


def pack(
    header: dict[str, Any],
    values: Sequence[xr.Dataset],
    files: Iterable[tuple[str, bytes]] = (),
    *,
    compress: bool = False,
) -> bytes:
    """Return a zip of a header, values and named files. The same content gives the same bytes."""
    write(buffer := io.BytesIO(), header, values, files, compress=compress)
    return buffer.getvalue()


def write(
    target: Path | IO[bytes],
    header: dict[str, Any],
    values: Sequence[xr.Dataset],
    files: Iterable[tuple[str, bytes]] = (),
    *,
    compress: bool = False,
) -> None:
    """Write the bytes that `pack` returns, without holding more than one array's at a time."""
    text, arrays = _taken_apart(header, values)
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(target, "w") as archive:
        for file, data in arrays.items():
            np.save(buffer := io.BytesIO(), data, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(file), buffer.getvalue(), method)
        archive.writestr(zipfile.ZipInfo(HEADER), text, method)
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content)


def header_of(file: Path | IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        if archive.getinfo(HEADER).file_size > MAX_HEADER_BYTES:
            raise ValueError(f"its header is over {MAX_HEADER_BYTES:,} bytes")
        return dict(json.loads(archive.read(HEADER)))


def unpack(file: Path | IO[bytes]) -> list[xr.Dataset]:
    with zipfile.ZipFile(file) as archive:
        left = limit = max(MAX_BYTES, archive.start_dir)  # What is not compressed cannot swell.

        def array(name: str) -> np.ndarray:
            nonlocal left
            if (left := left - archive.getinfo(name).file_size) < 0:
                raise ValueError(f"it unpacks to more than {limit:,} bytes")
            try:
                return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            except MemoryError:
                raise ValueError(f"'{name}' claims an impossible size") from None

        return _put_together(header_of(file), array)


def as_stored(value: xr.Dataset) -> xr.Dataset:
    """Return a value as it would be read back from the cache, so that caching changes no result.

    A table can be large, so an array that already has that form is not copied.
    """
    text, arrays = _taken_apart({}, [value])
    return _put_together(json.loads(text), arrays.__getitem__)[0]


def _taken_apart(
    header: dict[str, Any], values: Sequence[xr.Dataset]
) -> tuple[str, dict[str, np.ndarray]]:
    """Return the header as JSON with the values' descriptions, and their arrays by file name."""
    arrays: dict[str, np.ndarray] = {}

    def entry(variable: xr.Variable) -> dict[str, Any]:
        file, data = f"{len(arrays)}.npy", variable.values
        data = data.astype(str) if data.dtype == object else data
        arrays[file] = np.require(data, requirements=["F" if data.flags.fnc else "C", "O", "W"])
        return {"dims": variable.dims, "attrs": variable.attrs, "file": file}

    described = [
        {
            "variables": {name: entry(each.variable) for name, each in value.items()},
            "coords": {name: entry(each) for name, each in value.coords.variables.items()},
            "attrs": value.attrs,
        }
        for value in values
    ]
    text = json.dumps(header | {"values": described}, indent=1, default=lambda v: v.tolist())
    return text, arrays


def _put_together(header: dict[str, Any], array: Callable[[str], np.ndarray]) -> list[xr.Dataset]:
    def variables(entries: dict[str, Any]) -> dict[str, Any]:
        return {name: (e["dims"], array(e["file"]), e["attrs"]) for name, e in entries.items()}

    return [
        xr.Dataset(variables(value["variables"]), variables(value["coords"]), value["attrs"])
        for value in header["values"]
    ]
