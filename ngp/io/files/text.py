"""Turning the bytes of a user's text file into text."""

import os
from pathlib import Path

import chardet

from ngp.errors import InputError

# What editors and shells save. Among all code pages, a few accents in a file of numbers could be
# anything.
_ENCODINGS = [
    *("utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    "cp1252",
]


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode_text(data: bytes, path: str | os.PathLike[str]) -> str:
    """The text in `data`, without a byte-order mark. `path` names it in the error."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return data.decode(found["encoding"], errors="replace")
