"""The PLY container: elements, which are tables whose cells hold a number or a list of numbers.

It is read here because plyfile is under the GPL, and trimesh takes all lists to be as long as the
first.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.files.text import decode_text

_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"}
_CODES |= {"float": "f", "double": "d"}
_NAMES = {code: name for name, code in _CODES.items()}
_CODES |= {np.dtype(code).name: code for code in "bBhHiIqQefd"}  # "int8" to "float64"
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# After a header whose lines end in a bare CR, an LF is already data.
_HEADER_END = re.compile(rb"\r[ \t]*end_header[ \t]*\r|\n[ \t]*end_header[ \t]*(\r*\n|\r|\Z)")


class Lists(NamedTuple):
    """A column of lists: all their items, and how many each row has."""

    items: NDArray[Any]
    sizes: NDArray[np.int64]


@dataclass
class Element:
    numbers: dict[str, NDArray[Any]]
    lists: dict[str, Lists]

    def table(self, *choices: str) -> NDArray[Any] | None:
        """The first of these sets of columns, such as "x y z", that it has."""
        for names in map(str.split, choices):
            if all(name in self.numbers for name in names):
                return np.stack([self.numbers[name] for name in names], axis=1)
        return None


@dataclass
class Ply:
    comments: list[str]
    elements: dict[str, Element]


class _Property(NamedTuple):
    name: str
    code: str
    size_code: str | None  # Of a list's length.


_Layout = dict[str, tuple[int, list[_Property]]]


def parse_ply(data: bytes, path: Path) -> Ply:
    """Counts are checked against the data before anything of their size is made."""
    if b"end_header" not in data:  # Text may have more than a byte for each letter.
        data = decode_text(data, path).encode()
    end = _HEADER_END.search(data)
    try:
        header = decode_text(data[: end.start() if end else 80], path).strip().splitlines()
        if not header or header[0].strip().lower() != "ply" or end is None:
            raise ValueError("Invalid file header: it must run from 'ply' to 'end_header'")
        order, comments, layout = _parse_header(header)
        body = memoryview(data)[end.end() :]
        if order == "=":
            first = len(header) + 2
            body = np.fromiter(_numbers(decode_text(bytes(body), path), first), float).data.cast(
                "B"
            )
        elements, offset = {}, 0
        for name, (count, properties) in layout.items():
            elements[name], offset = _read_element(body, offset, name, count, properties, order)
        if offset < len(body) and (order == "=" or bytes(body[offset:]).strip(b"\0\x1a\r\n ")):
            raise ValueError("it holds more data than its header declares")
    except ValueError as error:
        raise InputError(
            f"{path} cannot be read as a PLY file: {error}. Export it again."
        ) from None
    return Ply(comments, elements)


def format_ply(
    columns: dict[str, NDArray[Any]], faces: NDArray[Any] | None, number_format: str | None = None
) -> bytes:
    """Vertices with these columns, and triangles. Binary, or text with floats in this format."""
    table = np.rec.fromarrays(
        list(columns.values()), [(name, "<" + x.dtype.char) for name, x in columns.items()]
    )
    header = ["ply", f"format {'ascii' if number_format else 'binary_little_endian'} 1.0"]
    header += [f"element vertex {len(table)}"]
    header += [f"property {_NAMES[x.dtype.char]} {name}" for name, x in columns.items()]
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    file = io.BytesIO()
    file.write("\n".join([*header, "end_header\n"]).encode())
    triangles = np.ascontiguousarray(np.empty((0, 3)) if faces is None else faces, dtype="<i4")
    if number_format:
        np.savetxt(
            file, table, [number_format if x.dtype.kind == "f" else "%d" for x in columns.values()]
        )
        np.savetxt(file, triangles, "3 %d %d %d")
    else:
        file.write(table.tobytes())
        file.write(np.insert(triangles.view(np.uint8), 0, 3, axis=1).tobytes())
    return file.getvalue()


def _parse_header(lines: list[str]) -> tuple[str, list[str], _Layout]:
    order, comments = None, []
    layout: _Layout = {}
    properties: list[_Property] | None = None
    for number, line in enumerate(lines[1:], start=2):
        match line.lower().split():
            case [] | ["obj_info", *_]:
                pass
            case ["comment", *_]:
                comments.append(line.strip()[len("comment") :].strip())
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal() and name not in layout:
                layout[name] = int(count), (properties := [])
            case ["property", kind, name] if properties is not None and kind in _CODES:
                properties.append(_Property(name, _CODES[kind], None))
            case ["property", "list", size, kind, name] if (
                properties is not None and kind in _CODES and _CODES.get(size, "f") not in "efd"
            ):
                properties.append(_Property(name, _CODES[kind], _CODES[size]))
            case _:
                raise ValueError(f"line {number}, '{line[:60]}', does not belong in its header")
    if order is None:
        raise ValueError("its header has no 'format' line")
    return order, comments, layout


def _numbers(text: str, first_line: int) -> Iterator[float]:
    for number, line in enumerate(text.splitlines(), start=first_line):
        try:
            yield from map(float, line.partition("#")[0].rstrip("\0\x1a").split())
        except ValueError:
            raise ValueError(
                f"line {number}, '{line[:60]}', must hold numbers such as 1.5, with spaces between "
                "them and no commas"
            ) from None


def _read_element(
    body: memoryview, offset: int, name: str, count: int, properties: list[_Property], order: str
) -> tuple[Element, int]:
    """And the offset behind it. The body of a text file has become doubles."""
    stored = [
        _Property(x.name, "=d", x.size_code and "=d")
        if order == "="
        else _Property(x.name, order + x.code, x.size_code and order + x.size_code)
        for x in properties
    ]
    element = Element({}, {})
    if not properties:
        return element, offset
    try:
        if count * sum(struct.calcsize(x.size_code or x.code) for x in stored) > len(body) - offset:
            raise EOFError
        columns, end = _even_rows(body, offset, count, stored) or _rows(body, offset, count, stored)
    except (EOFError, struct.error):
        raise ValueError(
            f"it is cut off, or damaged, within the {count:,} rows of '{name}'"
        ) from None
    for declared, (items, sizes) in zip(properties, columns, strict=True):
        # Text keeps all its digits, whatever precision it declares.
        if order == "=" and declared.code not in "efd":
            with np.errstate(invalid="ignore"):
                given, items = items, items.astype(declared.code)
            if (wrong := given[given != items]).size:
                raise ValueError(f"the {items.dtype} '{declared.name}' cannot be {wrong[0]:g}")
        if declared.size_code:
            element.lists[declared.name] = Lists(items.ravel(), sizes)
        else:
            element.numbers[declared.name] = items.reshape(count)
    return element, end


def _even_rows(
    body: memoryview, offset: int, count: int, stored: list[_Property]
) -> tuple[list[Lists], int] | None:
    """The columns as views of `body`, if all rows are as long as the first."""
    if not count:
        return None
    first, end = _rows(body, offset, 1, stored)
    if count * (end - offset) > len(body) - offset:
        return None
    columns, at, stride = [], offset, end - offset
    for (_, code, size_code), (_, (size,)) in zip(stored, first, strict=True):
        if size_code:
            if (np.ndarray(count, size_code, body, at, (stride,)) != size).any():
                return None
            at += struct.calcsize(size_code)
        width = struct.calcsize(code)
        items = np.ndarray((count, size), code, body, at, (stride, width)) if size else np.empty(0)
        columns.append(Lists(items, np.broadcast_to(size, count)))
        at += size * width
    return columns, offset + count * stride


def _rows(
    body: memoryview, offset: int, count: int, stored: list[_Property]
) -> tuple[list[Lists], int]:
    """The columns, from a walk over the rows, as each list's length tells where the next starts."""
    steps = [(x.size_code and struct.Struct(x.size_code), struct.calcsize(x.code)) for x in stored]
    cells = []
    for _ in range(count):
        for length, width in steps:
            size = 1
            if length:
                (size,) = length.unpack_from(body, offset)
                offset += length.size
            if not 0 <= size * width <= len(body) - offset or size % 1:
                raise EOFError
            cells += [offset, size]
            offset += int(size) * width
    columns = []
    spans = np.array(cells, dtype=np.int64).reshape(count, len(stored), 2).transpose(1, 2, 0)
    for (_, code, _), (_, width), (starts, sizes) in zip(stored, steps, spans, strict=True):
        at = np.repeat(starts - (sizes.cumsum() - sizes) * width, sizes)
        at += np.arange(len(at)) * width
        raw = sliding_window_view(np.frombuffer(body, np.uint8), width)[at] if len(at) else b""
        columns.append(Lists(np.frombuffer(raw, code), sizes))
    return columns, offset
