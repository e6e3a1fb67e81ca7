"""The JSON reader, which also takes the files that editors, shells and people really write."""

import json
import math
import re
import reprlib
import warnings
from pathlib import Path
from typing import Any

from ngp.errors import InputError, NgpWarning

__all__ = ["as_number", "as_size", "read_json"]

MAX_BYTES = 1 << 30

# Strings are matched first, so that what looks like a comment or a comma inside one is left alone.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_STRING_OR_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file.

    Takes UTF-8, UTF-16 and UTF-32 with or without a byte-order mark, comments, trailing commas,
    and the undoubled backslashes of a Windows path.
    """
    text = _read_text(path)
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError:
            document = json.loads(_make_strict(text))
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        fix = "The file is empty or cut off: export it again." if cut_off else "Correct it there."
        raise InputError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg.removesuffix(' at')}. {fix}"
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} cannot be parsed: {error}. Export it again.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object {{...}}, not {reprlib.repr(document)}.")
    return document


def as_number(value: object, key: str, *, finite: bool = True) -> float:
    """A JSON number, or a string that spells one. Errors name `key`."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        try:
            number = float(value)
        except (ValueError, OverflowError):
            pass
        else:
            if math.isfinite(number) or not finite:
                return number
    raise InputError(f'"{key}" must be a finite number such as 1.5, not {reprlib.repr(value)}.')


def as_size(value: object, key: str) -> int:
    """A count of pixels, which may be spelt 1920, 1920.0 or "1920". Errors name `key`."""
    number = as_number(value, key)
    if not (number.is_integer() and 1 <= number < 2**31):
        raise InputError(f'"{key}" must be a positive whole number of pixels, not {value!r}.')
    return int(number)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 GB for JSON. Is it the right file?")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or b"\0" in data:
            raise InputError(f"{path} is not text: {error}. Give a JSON file.") from error
    warnings.warn(f"{path}: not UTF-8, so read as Windows-1252", NgpWarning, 3)
    return data.decode("cp1252", errors="replace")


def _make_strict(text: str) -> str:
    """Standard JSON with the same lines as `text`, so that errors point to the right place."""

    def keep_string_else_blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    text = _STRING_OR_COMMENT.sub(keep_string_else_blank, text)
    text = _STRING_OR_TRAILING_COMMA.sub(keep_string_else_blank, text)
    return _ESCAPE.sub(lambda match: match[1] or "\\\\", text)
