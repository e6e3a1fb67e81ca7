"""Turning the bytes of a user's text file into text."""

import os

import charset_normalizer

from ngp.errors import InputError

# What editors and shells save. Among all code pages, a few accents in a file of numbers could be
# anything.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes, path: str | os.PathLike[str]) -> str:
    """The text in `data`, without a byte-order mark. `path` names it in the error."""
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
