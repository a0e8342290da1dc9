"""Save reports and pictures, with the same protection against overwriting as other outputs."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from flowtex.errors import FlowtexError
from flowtex.io.sinks.png import PNG
from flowtex.io.sinks.publish import check_place, publishing
from flowtex.io.sinks.seal import Tail

PAGES = ".html", ".htm"


def _markup(seal: str) -> bytes:
    return f"<!-- {seal} -->\n".encode()


_TAILS: dict[str, Tail | None] = {
    ".html": _markup,
    ".htm": _markup,
    ".svg": _markup,
    ".vrt": _markup,
    ".png": PNG.tail,
    ".mmd": lambda seal: f"%% {seal}\n".encode(),
}
_PNG_END = 12
"""A PNG's closing chunk has this many bytes. It is cut off, and put back after the checksum."""


def template(name: str) -> jinja2.Template:
    """Load the template of a page. All that is filled into it is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowtex.view", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def bare_name(name: str) -> str:
    """Return a file's name alone. Pages get passed around, and a query or folder may be private."""
    return Path(name.partition("?")[0] if "://" in name else name).name


def check(path: str | Path, suffixes: Sequence[str], *, overwrite: bool) -> None:
    """Raise unless `save` may write there."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise FlowtexError(f"{path}: the name must end in {' or '.join(suffixes)}.")
    check_place(path, _TAILS[suffix], overwrite=overwrite)


def save(path: str | Path, content: bytes, *, overwrite: bool) -> None:
    suffix = Path(path).suffix.lower()
    with publishing(path, _TAILS[suffix], overwrite=overwrite) as draft:
        draft.write_bytes(content[:-_PNG_END] if suffix == ".png" else content)
