"""Pages and pictures as files, kept as safely as any other output."""

from collections.abc import Sequence
from pathlib import Path

from flowtex.errors import FlowtexError
from flowtex.io.sinks.png import PNG
from flowtex.io.sinks.publish import check_place, publishing
from flowtex.io.sinks.seal import Tail


def _markup(seal: str) -> bytes:
    return f"<!-- {seal} -->\n".encode()


_TAILS: dict[str, Tail | None] = {
    ".html": _markup,
    ".htm": _markup,
    ".svg": _markup,
    ".png": PNG.tail,
    ".mmd": lambda seal: f"%% {seal}\n".encode(),
}
_PNG_END = 12
"""The length of the chunk that closes a PNG, which its tail brings again."""


def check(path: str | Path, suffixes: Sequence[str], *, overwrite: bool) -> None:
    """Raise unless `save` may write there."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise FlowtexError(f"{path}: the name must end in {' or '.join(suffixes)}.")
    check_place(path, _TAILS[suffix], overwrite=overwrite)


def save(path: str | Path, content: bytes, *, overwrite: bool) -> None:
    suffix = Path(path).suffix.lower()
    with publishing(path, _TAILS[suffix], overwrite=overwrite) as draft:
        draft.write_bytes(content[:-_PNG_END] if suffix == ".png" else content)
