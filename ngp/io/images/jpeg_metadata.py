"""Removing from a JPEG file what it says of its place, time and owner, without recompression."""

import re
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

_START, _END, _SCAN, _COMMENT = 0xD8, 0xD9, 0xDA, 0xFE
_APP0, _APP1, _APP2, _APP14, _APP15 = 0xE0, 0xE1, 0xE2, 0xEE, 0xEF
# Inside a scan, 0xFF is followed by a zero or a restart marker.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_N_JFIF_BYTES = 12  # up to the size of its thumbnail
_CAMERA_TAGS = "Make", "Model", "Orientation"
_SHOT_TAGS = (
    *("FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio", "FocalPlaneResolutionUnit"),
    *("FocalPlaneXResolution", "FocalPlaneYResolution", "ExifImageWidth", "ExifImageHeight"),
    "ColorSpace",
)


def without_metadata(data: bytes) -> bytes:
    """The first picture in the JPEG file `data`, with only what poses and colour need.

    The colour profile stays, and of EXIF the tags on the lens and the colour space. XMP, IPTC,
    comments, thumbnails and all that follows the picture, such as a phone's clip, are left out.
    """
    jfif, exif, body, position = b"", b"", [], 2
    while (found := _MARKER.search(data, position)) and (kind := found[0][1]) != _END:
        start = found.end() + 2
        position = found.end() + int.from_bytes(data[found.end() : start])
        payload = data[start:position]
        if kind == _SCAN:
            after = _MARKER.search(data, position)
            position = after.start() if after else len(data)
        if kind == _APP0 and payload.startswith(b"JFIF\0"):
            jfif = _segment(kind, payload[:_N_JFIF_BYTES] + bytes(2))
        elif kind == _APP1 and payload.startswith(b"Exif\0"):
            exif = exif or _public_exif(payload)
        elif _is_needed(kind, payload):
            body.append(data[found.start() : position])
    return b"".join([bytes([0xFF, _START]), jfif, exif, *body, bytes([0xFF, _END])])


def _public_exif(payload: bytes) -> bytes:
    """A segment that is written anew, since a tag that is only unlisted would leave its bytes."""

    def only(tags: Mapping[int, Any], names: Iterable[str]) -> dict[int, Any]:
        return {tag: tags[tag] for name in names if (tag := ExifTags.Base[name].value) in tags}

    stored, public = Image.Exif(), Image.Exif()
    # Tags that are too damaged to be copied are of no use to anyone else either.
    with suppress(SyntaxError, ValueError, TypeError, ArithmeticError, struct.error):
        stored.load(payload)
        tags = stored.get_ifd(ExifTags.IFD.Exif)
        shot = only({**stored, **tags}, _SHOT_TAGS)
        if ExifTags.IFD.Interop in tags:
            interop = stored.get_ifd(ExifTags.IFD.Interop) or {}
            shot[ExifTags.IFD.Interop] = only(interop, ["InteropIndex"])
        public.update(only(stored, _CAMERA_TAGS) | ({ExifTags.IFD.Exif: shot} if shot else {}))
        return _segment(_APP1, public.tobytes()) if public else b""
    return b""


def _is_needed(kind: int, payload: bytes) -> bool:
    if _APP0 <= kind <= _APP15:
        return (kind, payload[:5]) in ((_APP2, b"ICC_P"), (_APP14, b"Adobe"))
    return kind != _COMMENT


def _segment(kind: int, payload: bytes) -> bytes:
    return bytes([0xFF, kind]) + (len(payload) + 2).to_bytes(2) + payload
