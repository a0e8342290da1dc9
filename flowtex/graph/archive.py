"""Storing values without pickle, as a zip of one JSON header and `.npy` arrays."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Sequence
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
    buffer = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w") as archive:

        def stored(variable: xr.Variable) -> dict[str, Any]:
            file, data, content = f"{len(archive.filelist)}.npy", variable.values, io.BytesIO()
            np.save(content, data.astype(str) if data.dtype == object else data, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(file), content.getvalue(), method)
            return {"dims": variable.dims, "attrs": variable.attrs, "file": file}

        described = [
            {
                "variables": {name: stored(each.variable) for name, each in value.items()},
                "coords": {name: stored(each) for name, each in value.coords.variables.items()},
                "attrs": value.attrs,
            }
            for value in values
        ]
        text = json.dumps(header | {"values": described}, indent=1, default=lambda v: v.tolist())
        archive.writestr(zipfile.ZipInfo(HEADER), text, method)
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def header_of(file: Path | IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        if archive.getinfo(HEADER).file_size > MAX_HEADER_BYTES:
            raise ValueError(f"its header is over {MAX_HEADER_BYTES:,} bytes")
        return dict(json.loads(archive.read(HEADER)))


def unpack(file: Path | IO[bytes]) -> list[xr.Dataset]:
    with zipfile.ZipFile(file) as archive:
        left = MAX_BYTES

        def variables(described: dict[str, Any]) -> dict[str, Any]:
            nonlocal left
            found = {}
            for name, each in described.items():
                if (left := left - archive.getinfo(each["file"]).file_size) < 0:
                    raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes")
                try:
                    data = np.load(io.BytesIO(archive.read(each["file"])), allow_pickle=False)
                except MemoryError:
                    raise ValueError(f"'{name}' claims an impossible size") from None
                found[name] = (each["dims"], data, each["attrs"])
            return found

        return [
            xr.Dataset(variables(value["variables"]), variables(value["coords"]), value["attrs"])
            for value in header_of(file)["values"]
        ]


def as_stored(value: xr.Dataset) -> xr.Dataset:
    """Return a value as it would be read back from the cache, so that caching changes no result."""
    return unpack(io.BytesIO(pack({}, [value])))[0]
