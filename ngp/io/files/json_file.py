"""The JSON reader, which also takes the files that editors, shells and people really write."""

import json
import math
import os
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rapidjson
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.files.text import read_text

MAX_BYTES = 1 << 30

_LENIENT = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file.

    Takes comments, trailing commas, and the undoubled backslashes of a Windows path.
    """
    if os.path.isfile(path) and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GB for JSON. Is it the right file?")
    text = read_text(path)
    try:
        # Only this parser takes the lone surrogates that stand for a file name's raw bytes.
        document = json.loads(text)
    except (RecursionError, ValueError):
        document = _parse_leniently(text, path)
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


def as_numbers(value: object, key: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Nested lists of finite numbers, of `shape`. Errors name `key`."""
    if not shape:
        return np.array(as_number(value, key))
    if not isinstance(value, list) or len(value) != shape[0]:
        raise InputError(f'"{key}" must be a list of {shape[0]}, not {reprlib.repr(value)}.')
    return np.array([as_numbers(entry, key, shape[1:]) for entry in value])


@contextmanager
def naming_file(path: object) -> Iterator[None]:
    """Puts `path`, or a place in a file, in front of the block's errors."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def as_size(value: object, key: str) -> int:
    """A count of pixels, which may be spelt 1920, 1920.0 or "1920". Errors name `key`."""
    number = as_number(value, key)
    if not (number.is_integer() and 1 <= number < 2**31):
        raise InputError(f'"{key}" must be a positive whole number of pixels, not {value!r}.')
    return int(number)


def _parse_leniently(text: str, path: Path) -> Any:
    data = _ESCAPE.sub(lambda match: match[1] or "\\\\", text).encode()
    try:
        return rapidjson.loads(data, parse_mode=_LENIENT)
    except (RecursionError, ValueError) as error:
        found = re.fullmatch(r"Parse error at offset (\d+): (.*)", str(error))
        offset, cause = (int(found[1]), found[2]) if found else (0, str(error))
        lines = data[:offset].decode(errors="replace").split("\n")
        rest = data[offset:].lstrip()[:20].decode(errors="replace")
        fix = f"Correct it at {rest!r}." if rest else "It is empty or cut off: export it again."
        raise InputError(
            f"{path} is not valid JSON at line {len(lines)}, column {len(lines[-1]) + 1}: "
            f"{cause} {fix}"
        ) from error
