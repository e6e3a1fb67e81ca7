"""Meshroom's cameras.sfm, restated as the content of a transforms.json."""

from pathlib import Path
from typing import Any

import numpy as np

from ngp.errors import InputError
from ngp.io.datasets.calibration import is_on
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.json_file import as_number, as_size, read_json
from ngp.io.files.repairs import Repairs

# By a lens's "type", or in later versions its "distortionType": the keys of its parameters.
_LENSES = {
    **dict.fromkeys(("pinhole", "none"), ""),
    **dict.fromkeys(("radial1", "radialk1"), "k1"),
    **dict.fromkeys(("radial3", "radialk3"), "k1 k2 k3"),
    "brown": "k1 k2 k3 p1 p2",
    **dict.fromkeys(("fisheye4", "fisheye"), "k1 k2 k3 k4"),
}


def read_meshroom(file: Path, repairs: Repairs) -> Transforms:
    document = read_json(file)
    if not document.get("poses"):
        raise InputError(f"{file} has no poses. Give the cameras.sfm of StructureFromMotion.")
    try:
        version = tuple(int(part) for part in document["version"])
        lenses = {lens["intrinsicId"]: lens for lens in document["intrinsics"]}
        poses = {pose["poseId"]: pose["pose"]["transform"] for pose in document["poses"]}
        frames = []
        for view in document["views"]:
            if not is_on(view.get("isPoseIndependant", True)):
                raise InputError("rigs are not supported. Turn their constraint off in Meshroom.")
            frame = {"file_path": view["path"]}
            if pose := poses.get(view.get("poseId")):
                frame["transform_matrix"] = _world_from_camera(pose)
                frame |= _lens(lenses[view["intrinsicId"]], version)
            frames.append(frame)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not as Meshroom writes it: {cause}.") from error
    return Transforms(file, {"pose_convention": "opencv", "frames": frames}, repairs)


def _world_from_camera(pose: dict[str, Any]) -> list[list[Any]]:
    """The rotation is camera-from-world column by column, and so its inverse row by row."""
    rotation, center = ([as_number(x, key) for x in pose[key]] for key in ("rotation", "center"))
    return np.column_stack([np.reshape(rotation, (3, 3)), center]).tolist()


def _lens(lens: dict[str, Any], version: tuple[int, ...]) -> dict[str, Any]:
    kind = lens.get("distortionType", "none") if lens["type"] == "pinhole" else lens["type"]
    if lens.get("undistortionType", "none") != "none":
        kind = lens["undistortionType"]
    if kind not in _LENSES:
        raise InputError(f"{kind} lenses are not supported. Use radial3, brown or fisheye4.")
    width, height = (as_size(lens[key], key) for key in ("width", "height"))
    cx, cy = (as_number(x, "principalPoint") for x in lens["principalPoint"])
    if version >= (1, 2, 1):
        cx, cy = cx + width / 2, cy + height / 2
    fx, fy = _focal_lengths(lens, width, version)
    keys = _LENSES[kind].split()
    return {
        "is_fisheye": kind.startswith("fisheye"),
        # Meshroom has the first pixel's centre at (0, 0).
        "w": width,
        "h": height,
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx + 0.5,
        "cy": cy + 0.5,
        **dict(zip(keys, lens["distortionParams"] if keys else (), strict=True)),
    }


def _focal_lengths(lens: dict[str, Any], width: int, version: tuple[int, ...]) -> list[Any]:
    if version < (1, 2, 2):
        return lens["pxFocalLength"] if version >= (1, 2, 0) else [lens["pxFocalLength"]] * 2
    if abs(as_number(lens.get("pixelRatio", 1), "pixelRatio") - 1) > 1e-6:
        # Its meaning has changed from version to version.
        raise InputError('a "pixelRatio" other than 1 is not supported. Lock it in CameraInit.')
    millimetres, sensor = (as_number(lens[key], key) for key in ("focalLength", "sensorWidth"))
    return [millimetres / sensor * width] * 2
