"""The three files of a COLMAP model, binary or text, as records."""

import mmap
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError, NgpWarning
from ngp.io.files.limits import MAX_IMAGES, MAX_POINTS, N_POINTS_KEPT, check_count
from ngp.io.files.text import read_text

Record = TypeVar("Record")

# In the order of their ids: each model's parameters by their keys in a transforms.json, or None
# for a model that `Cameras` cannot express. "f" stands for both focal lengths.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": None,
    "RAD_TAN_THIN_PRISM_FISHEYE": None,
    "SIMPLE_DIVISION": None,
    "DIVISION": None,
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fl_x fl_y cx cy",
    "EUCM": None,
    "EQUIRECTANGULAR": None,
}
_CAMERA, _IMAGE = struct.Struct("<IiQQ"), struct.Struct("<I7dI")
_POINT, _COUNT = struct.Struct("<8x3d11xQ"), struct.Struct("<Q")
_KEYPOINT_BYTES, _TRACK_BYTES = 24, 8


class CameraRecord(NamedTuple):
    id: int
    model: str
    width: int
    height: int
    parameters: dict[str, float]


class ImageRecord(NamedTuple):
    name: str
    camera_id: int
    pose: tuple[float, ...]  # camera from world: a quaternion (w, x, y, z), then a translation


def read_cameras(path: Path) -> list[CameraRecord]:
    if path.suffix == ".txt":
        return list(_text_records(path, read_text(path), _camera_from_line))
    return list(_binary_records(path, _camera_from_bytes, _CAMERA.size, "cameras", MAX_IMAGES))


def read_images(path: Path) -> list[ImageRecord]:
    if path.suffix == ".txt":
        text = read_text(path)
        records = _text_records(path, text, _image_from_line, paired=True)
        images = list(islice(records, MAX_IMAGES + 1))
        check_count(len(images), f"or more images in {path}", MAX_IMAGES)
        stated = re.search(r"# Number of images: (\d{1,9})", text[:1024])
        if stated and len(images) < (n := int(stated[1])):
            warnings.warn(
                f"{path} has {len(images)} of its {n} images. Is it cut off?", NgpWarning, 2
            )
        return images
    return list(_binary_records(path, _image_from_bytes, _IMAGE.size, "images", MAX_IMAGES))


def read_points(path: Path) -> NDArray[np.float64]:
    """Positions [P, 3]: all, or an even selection of a large cloud."""
    if path.suffix == ".txt":
        points = _text_records(path, read_text(path), _point_from_line)
    else:
        points = _binary_records(path, _point_from_bytes, _POINT.size, "points", MAX_POINTS)
    kept, stride = [], 1
    for index, point in enumerate(points):
        if index % stride == 0:
            kept.append(point)
        if len(kept) == 2 * N_POINTS_KEPT:
            kept, stride = kept[::2], 2 * stride
    return np.reshape(kept, (-1, 3)).astype(np.float64)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.offset = data, 0

    def take(self, layout: struct.Struct) -> tuple[Any, ...]:
        self.skip(layout.size)
        return layout.unpack_from(self.data, self.offset - layout.size)

    def take_name(self) -> str:
        start, end = self.offset, self.data.find(b"\0", self.offset)
        self.skip(end + 1 - start if end >= 0 else len(self.data))
        return self.data[start:end].decode(errors="surrogateescape")

    def skip(self, n_bytes: int) -> None:
        self.offset += n_bytes
        if self.offset > len(self.data):
            raise ValueError("it ends inside a record")


def _binary_records(
    path: Path, parse: Callable[[_Cursor], Record], min_bytes: int, what: str, limit: int
) -> Iterator[Record]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data)
            (count,) = cursor.take(_COUNT)
            if count * min_bytes > len(data):
                raise ValueError(f"it announces {count} {what}, but has only {len(data)} bytes")
            check_count(count, what, limit)
            for _ in range(count):
                yield parse(cursor)
            if cursor.offset < len(data):
                raise ValueError(f"it goes on after its {count} {what}")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is cut off or damaged: {error}. Copy it again.") from error


def _camera_from_bytes(cursor: _Cursor) -> CameraRecord:
    camera_id, model_id, width, height = cursor.take(_CAMERA)
    model = dict(enumerate(_MODELS)).get(model_id, f"number {model_id}")
    keys = _parameter_keys(model)
    values = cursor.take(struct.Struct(f"<{len(keys)}d"))
    return CameraRecord(camera_id, model, width, height, dict(zip(keys, values, strict=True)))


def _image_from_bytes(cursor: _Cursor) -> ImageRecord:
    _, *pose, camera_id = cursor.take(_IMAGE)
    name = cursor.take_name()
    cursor.skip(_KEYPOINT_BYTES * cursor.take(_COUNT)[0])
    return ImageRecord(name, camera_id, tuple(pose))


def _point_from_bytes(cursor: _Cursor) -> list[float]:
    *position, track_length = cursor.take(_POINT)
    cursor.skip(_TRACK_BYTES * track_length)
    return position


def _text_records(
    path: Path, text: str, parse: Callable[[str], Record], *, paired: bool = False
) -> Iterator[Record]:
    """One record a line. If `paired`, each is followed by a line of keypoints, perhaps empty."""
    number, line, keypoints_next = 0, "", False
    try:
        for line in map(str.strip, text.splitlines()):
            number += 1
            # Models written by hand tend to leave the empty lines out.
            if keypoints_next and _is_keypoints(line):
                keypoints_next = False
            elif line and not line.startswith("#"):
                yield parse(line)
                keypoints_next = paired
    except InputError as error:
        raise InputError(f"{path}, line {number}: {error}") from error
    except ValueError as error:
        raise InputError(
            f"{path}, line {number}: {error}, in {line[:80]!r}. Correct it, or export it again."
        ) from error


def _is_keypoints(line: str) -> bool:
    """Triples of x, y and a point's id, where an image's line would end in its name."""
    words = line.split()
    return not words or (len(words) % 3 == 0 and words[-1].lstrip("-").isdecimal())


def _camera_from_line(line: str) -> CameraRecord:
    if len(words := line.split()) < 4:
        raise ValueError("a camera needs an id, a model, a width and a height, between spaces")
    camera_id, model, width, height, *values = words
    keys = _parameter_keys(model)
    if len(values) != len(keys):
        raise ValueError(f"{model} has {len(keys)} parameters, not {len(values)}")
    parameters = dict(zip(keys, map(float, values), strict=True))
    return CameraRecord(int(camera_id), model, int(width), int(height), parameters)


def _image_from_line(line: str) -> ImageRecord:
    words = line.split(maxsplit=9)
    if len(words) < 10:
        raise ValueError("an image needs an id, 7 numbers, a camera's id and a name")
    return ImageRecord(words[9], int(words[8]), tuple(map(float, words[1:8])))


def _point_from_line(line: str) -> list[float]:
    if len(words := line.split(maxsplit=4)) < 4:
        raise ValueError("a point needs an id and 3 numbers, between spaces")
    return [float(word) for word in words[1:4]]


def _parameter_keys(model: str) -> list[str]:
    if (keys := _MODELS.get(model)) is None:
        raise InputError(
            f"the camera model {model} is not supported. Undistort the images to a perspective "
            "camera first, for example with COLMAP's image_undistorter."
        )
    return keys.split()
