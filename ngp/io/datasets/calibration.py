"""Focal length, principal point and lens of a transforms.json frame, fitted to its image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.poses import Pose
from ngp.io.files.json_file import as_number, as_size
from ngp.io.files.repairs import Repairs
from ngp.io.images.codec import ImageHeader
from ngp.maths.lens import distort, undistort

Keys = Mapping[str, Any]
Size = tuple[int, int]

# Per axis, in instant-ngp's order of preference.
_FOCAL_KEYS = (("x_fov", "fl_x", "camera_angle_x"), ("y_fov", "fl_y", "camera_angle_y"))
_LENS_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
CALIBRATION_KEYS = (*_FOCAL_KEYS[0], *_FOCAL_KEYS[1], *_LENS_KEYS, "cx", "cy", "w", "h")
_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL", "PERSPECTIVE")
_FISHEYE_MODELS = (
    "OPENCV_FISHEYE",
    "FISHEYE",
    "SIMPLE_FISHEYE",
    "RADIAL_FISHEYE",
    "SIMPLE_RADIAL_FISHEYE",
)
_REFUSED_LENSES = {
    **{f"ftheta_p{i}": "f-theta" for i in range(5)},
    "latlong": "panoramic",
    "equirectangular": "panoramic",
    "orthographic": "orthographic",
    "k5": "rational",
    "k6": "rational",
}


@dataclass(frozen=True)
class Calibration:
    """One row of `Cameras` without its pose, and whether it describes the image turned upright."""

    intrinsics: tuple[float, float, float, float]
    size: Size
    distortion: tuple[float, ...]
    fisheye: bool
    upright: bool
    declared_size: Size


def declares_size(top: Keys, frame: Keys) -> bool:
    """Whether a frame can be calibrated without its image."""
    return all(key in frame or key in top for key in ("w", "h"))


def read_calibration(
    top: Keys,
    frame: Keys,
    header: ImageHeader | None,
    note: Callable[[str], None],
    reduction: int = 1,
) -> Calibration:
    """Combine a file's `top` level keys with a `frame`'s, which win, for the image of `header`.

    Without a header, the frame must declare its size. Repairs are told to `note`. `reduction` is
    the N of an image from an `images_N` folder.
    """
    keys = {**top, **frame}
    if any(key in top and key in frame and top[key] != frame[key] for key in CALIBRATION_KEYS):
        note("used the frames' own intrinsics where they differ from the top level's")
    fisheye, distortion = _is_fisheye(keys), _distortion(top, frame)
    declared = _declared_size(keys, header, reduction)
    size, upright = (declared, False) if header is None else _fit(declared, header, keys, note)

    fx, fy = _focal_lengths(top, frame, declared, fisheye)
    cx = as_number(keys.get("cx", declared[0] / 2), "cx")
    cy = as_number(keys.get("cy", declared[1] / 2), "cy")
    if max(abs(cx / declared[0] - 0.5), abs(cy / declared[1] - 0.5)) > 0.4:
        note(
            '"cx", "cy" lie at or beyond the edge; check that they are pixels of a "w" x "h" image'
        )
    scale_x, scale_y = size[0] / declared[0], size[1] / declared[1]
    intrinsics = fx * scale_x, fy * scale_y, cx * scale_x, cy * scale_y
    return Calibration(intrinsics, size, distortion, fisheye, upright, declared)


def assemble_cameras(
    world_from_camera: Pose, calibrations: Sequence[Calibration], repairs: Repairs
) -> Cameras:
    cameras = Cameras(
        world_from_camera,
        np.reshape([calibration.intrinsics for calibration in calibrations], (-1, 4)),
        np.reshape([calibration.size for calibration in calibrations], (-1, 2)),
        np.reshape([calibration.distortion for calibration in calibrations], (-1, 6)),
        fisheye=[calibration.fisheye for calibration in calibrations],
    )
    if not _lenses_reach_corners(cameras):
        repairs.note(
            "the lens model turns back before the picture's corners, so rays there are "
            "approximate. Check these keys",
            '"k1" to "k4", "p1", "p2"',
        )
    return cameras


def _lenses_reach_corners(cameras: Cameras) -> bool:
    focal, center = cameras.intrinsics[:, :2], cameras.intrinsics[:, 2:]
    corners = (
        torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])[:, None] * cameras.sizes - center
    ) / focal
    reached = distort(undistort(corners, cameras.distortion), cameras.distortion)
    return bool((((reached - corners) * focal).abs() < 0.5).all())


def _declared_size(keys: Keys, header: ImageHeader | None, reduction: int) -> Size:
    if header is None or ("w" in keys and "h" in keys):
        return as_size(keys["w"], "w"), as_size(keys["h"], "h")
    width, height = header.size
    scale = float(reduction)
    for key, side in (("w", width), ("h", height)):
        if key in keys:
            scale = as_size(keys[key], key) / side
    return max(1, round(width * scale)), max(1, round(height * scale))


def _fit(
    declared: Size, header: ImageHeader, keys: Keys, note: Callable[[str], None]
) -> tuple[Size, bool]:
    """The size at which to use the image, and whether that needs its EXIF orientation applied."""
    stored, turned = header.size, header.size[::-1]
    sideways = header.orientation >= 5
    upright = sideways and (
        declared == turned != stored
        or (_is_reduced(turned, declared) and not _is_reduced(stored, declared))
    )
    size = turned if upright else stored
    if not _is_reduced(size, declared):
        raise InputError(
            f'the image is {stored[0]}x{stored[1]}, but its camera ("w", "h") is '
            f"{declared[0]}x{declared[1]}. Use the images that the poses were made from, or "
            "evenly reduced copies."
        )
    if upright:
        note('applied the EXIF rotation, which "w" and "h" call for')
    elif header.orientation != 1 and not (
        sideways and stored != turned and declares_size(keys, {})
    ):
        note("kept the stored pixel order; the size cannot tell if the poses assume EXIF rotation")
    if size != declared:
        note("scaled the intrinsics to images that are smaller than their cameras")
    return size, upright


def _is_reduced(size: Size, full: Size) -> bool:
    return size[0] <= full[0] and size[1] <= full[1] and same_shape(size, full)


def same_shape(a: Size, b: Size) -> bool:
    """Whether one size is the other times one factor, up to a pixel's rounding."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)


def _focal_lengths(top: Keys, frame: Keys, size: Size, fisheye: bool) -> tuple[float, float]:
    top_x, top_y = (_focal_length(top, axis, size[axis], fisheye) for axis in (0, 1))
    fx, fy = (_focal_length(frame, axis, size[axis], fisheye) for axis in (0, 1))
    if top_x and top_y:
        # A frame that overrides one axis has zoomed: its pixels keep their shape.
        if fx and not fy:
            fy = top_y * (fx / top_x)
        elif fy and not fx:
            fx = top_x * (fy / top_y)
    fx, fy = fx or top_x, fy or top_y
    either = fx or fy
    if either is None:
        raise InputError(
            'no focal length. Give "fl_x" or "fl_y" in pixels, "camera_angle_x" or '
            '"camera_angle_y" in radians, or "x_fov" or "y_fov" in degrees.'
        )
    return fx or either, fy or either


def _focal_length(keys: Keys, axis: int, n_pixels: int, fisheye: bool) -> float | None:
    key = next((key for key in _FOCAL_KEYS[axis] if key in keys), None)
    if key is None:
        return None
    value = as_number(keys[key], key)
    if value < 1e-9:
        raise InputError(f'"{key}" must be positive, not {value:g}.')
    if key.startswith("fl_"):
        return value
    in_degrees = key.endswith("_fov")
    angle = math.radians(value) if in_degrees else value
    if angle >= (limit := math.tau if fisheye else math.pi):
        advice = (
            f"{math.degrees(limit):.0f} degrees."
            if in_degrees
            else f"{limit:.2f}. If it is in degrees, convert it to radians."
        )
        raise InputError(f'"{key}" is {value:g}, but must be below {advice}')
    return n_pixels / 2 / (angle / 2 if fisheye else math.tan(angle / 2))


def _is_fisheye(keys: Keys) -> bool:
    """Also refuses the lenses that are neither that nor perspective."""
    model = str(keys.get("camera_model") or "OPENCV").strip().upper()
    refused = [f'{kind} ("{key}")' for key, kind in _REFUSED_LENSES.items() if is_on(keys.get(key))]
    # Without its denominator, of k4 to k6, OpenCV's rational model is the plain one.
    is_plain = model == "FULL_OPENCV" and not refused and not is_on(keys.get("k4"))
    if model not in (*_MODELS, *_FISHEYE_MODELS) and not is_plain:
        refused.insert(0, f'{model} ("camera_model")')
    if refused:
        raise InputError(
            f"{refused[0]} cameras are not supported. Undistort the images to a perspective "
            "camera first, for example with COLMAP's image_undistorter."
        )
    return model in _FISHEYE_MODELS or is_on(keys.get("is_fisheye"))


def _distortion(top: Keys, frame: Keys) -> tuple[float, ...]:
    lens = dict.fromkeys(_LENS_KEYS, 0.0)
    for level in (top, frame):
        if "distortion_params" in level:
            listed = level["distortion_params"]
            if not isinstance(listed, list) or len(listed) != len(_LENS_KEYS):
                raise InputError(f'"distortion_params" must list {", ".join(_LENS_KEYS)}.')
            numbers = [as_number(value, "distortion_params") for value in listed]
            lens = dict(zip(_LENS_KEYS, numbers, strict=True))
        else:
            lens |= {key: as_number(level[key], key) for key in _LENS_KEYS if key in level}
    return tuple(lens.values())


def is_on(flag: object) -> bool:
    """Whether a JSON value switches something on, which "false" in quotes does not."""
    return bool(flag) and str(flag).strip().lower() not in ("false", "0", "0.0")
