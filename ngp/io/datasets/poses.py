"""Reading pose matrices from JSON into rigid camera-to-world transforms with OpenCV axes."""

import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.files.json_file import as_number

Pose = NDArray[np.float64]

CONVENTIONS = ("opengl", "opencv", "opengl_world_to_camera", "opencv_world_to_camera")

# OpenGL cameras have y up and look along -z, so these columns change sign.
_FLIP_Y_AND_Z = np.array([1.0, -1.0, -1.0, 1.0])
# Stretch below the first bound is float32 noise; below the second, a matrix printed with 2 digits.
_EXACT, _ROUNDED = 1e-4, 2e-2
_LARGEST = 1e100  # Squares of distances must stay finite.


def parse_pose(value: object, key: str, note: Callable[[str], None]) -> Pose | None:
    """A rigid [4, 4] matrix from 3 or 4 rows of 4 numbers, or from 12 or 16 numbers in a row.

    Returns None for what pose estimators write when they fail: null, NaN, infinity or zeros.
    Repairs are told to `note`, and errors name `key`.
    """
    if value is None:
        return None
    matrix = _parse_matrix(value, key)
    if not np.isfinite(matrix).all() or not matrix[:3, :3].any():
        return None
    if np.abs(matrix).max() > _LARGEST:
        raise InputError(f'"{key}" has numbers over the limit of {_LARGEST:g}. Rescale the scene.')
    if len(matrix) == 4:
        if np.abs(matrix[3, :3]).max() > _EXACT:
            raise InputError(
                f'"{key}" has numbers where 0 0 0 1 belongs, so it looks transposed. '
                "Write it row by row, with the translation in the last column."
            )
        if matrix[3, 3] != 0 and abs(matrix[3, 3] - 1) > _EXACT:
            raise InputError(f'"{key}" must end in the row 0 0 0 1, not {matrix[3].tolist()}.')
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = _nearest_rotation(matrix[:3, :3], key, note), matrix[:3, 3]
    return pose


def to_world_from_camera(poses: Pose, convention: str) -> Pose:
    """Poses [..., 4, 4] written in one of `CONVENTIONS`, as camera-to-world with OpenCV axes."""
    if convention.endswith("world_to_camera"):
        poses = np.asarray(np.linalg.inv(poses), np.float64)
    return poses * _FLIP_Y_AND_Z if convention.startswith("opengl") else poses


def likelier_convention(poses: Pose, convention: str) -> str | None:
    """The convention in which `poses` [N, 4, 4] face one point, if in `convention` they don't."""
    if len(poses) < 3:
        return None
    readings = {name: to_world_from_camera(poses, name) for name in CONVENTIONS}
    # Inverting a rig that circles the origin puts all cameras in one place, where angles are noise.
    spreads = {name: np.ptp(read[:, :3, 3], axis=0).max() for name, read in readings.items()}
    angles = {
        name: _degrees_off_focus(read) if spreads[name] > _EXACT * spreads[convention] else math.inf
        for name, read in readings.items()
    }
    best = min(angles, key=angles.__getitem__)
    return best if angles[best] < 25 and 35 < angles[convention] < math.inf else None


def _degrees_off_focus(world_from_camera: Pose) -> float:
    """The median angle by which the cameras miss the point nearest to all their viewing axes."""
    centers, axes = world_from_camera[:, :3, 3], world_from_camera[:, :3, 2]
    centers = centers - centers[0]
    across_axes = np.eye(3) - axes[:, :, None] * axes[:, None, :]
    normal_matrix = across_axes.mean(axis=0)
    if np.linalg.eigvalsh(normal_matrix)[0] < 0.02:
        return math.inf  # Nearly parallel axes meet nowhere in particular.
    focus = np.linalg.solve(normal_matrix, (across_axes @ centers[:, :, None]).mean(axis=0))
    to_focus = focus[:, 0] - centers
    aside, ahead = np.linalg.norm(np.cross(axes, to_focus), axis=-1), (axes * to_focus).sum(axis=-1)
    return math.degrees(np.median(np.arctan2(aside, ahead)))


def _parse_matrix(value: Any, key: str) -> Pose:
    entries = value if isinstance(value, list) else []
    if all(isinstance(row, list) and len(row) == 4 for row in entries):
        entries = [entry for row in entries for entry in row]
    if len(entries) not in (12, 16):
        raise InputError(
            f'"{key}" must be 3 or 4 rows of 4 numbers, with the translation in the last column, '
            f"not {reprlib.repr(value)}."
        )
    numbers = [math.nan if x is None else as_number(x, key, finite=False) for x in entries]
    return np.reshape(numbers, (-1, 4))


def _nearest_rotation(matrix: Pose, key: str, note: Callable[[str], None]) -> Pose:
    u, stretch, vt = np.linalg.svd(matrix)
    if not stretch[2] >= stretch[0] * (1 - _ROUNDED):
        raise InputError(
            f'"{key}" is not a rotation: it scales its axes by '
            f"{', '.join(f'{s:.3g}' for s in stretch)}. Export the poses without scale or shear."
        )
    rotation: Pose = u @ vt
    if np.linalg.det(rotation) < 0:
        raise InputError(
            f'"{key}" is mirrored (its determinant is negative). '
            "Export the poses in right-handed axes."
        )
    if np.abs(stretch - 1).max() < _EXACT:
        return matrix
    note("removed a scale or rounding from rotations")
    return rotation
