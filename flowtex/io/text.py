"""The small text files that users write."""

from pathlib import Path

from flowtex.errors import FlowtexError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FlowtexError(f"{path}: cannot be read ({error.strerror}).") from error
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from error
    if "\0" in text:  # UTF-16 with no mark
        raise _not_utf8(path, 1)
    return text


def _not_utf8(path: Path, line: int) -> FlowtexError:
    return FlowtexError(
        f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
    )
