"""Camera-path files: the cameras of a transforms.json, or a path from nerfstudio's viewer."""

import json
import math
import os
from functools import partial
from typing import Any

import numpy as np

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.atomic import write_atomically
from ngp.io.json_file import as_number, as_size, read_json
from ngp.io.paths import absolute_path
from ngp.io.poses import parse_pose, to_world_from_camera
from ngp.io.repairs import Repairs
from ngp.io.transforms import Transforms

__all__ = ["read_camera_path", "write_camera_path"]


def read_camera_path(path: str | os.PathLike[str]) -> Cameras:
    """One camera per entry of the file, in its order and in its frame.

    A transforms.json needs no images when it has `w` and `h`. No entry is ever skipped, since
    that would renumber the frames after it.
    """
    file = absolute_path(path)
    document, repairs = read_json(file), Repairs(file)
    if "camera_path" in document:
        try:
            cameras = _nerfstudio_cameras(document, repairs)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    elif "frames" in document:
        cameras = Transforms(file, document, repairs).cameras()
    else:
        kind = "instant-ngp's keyframe paths are not supported. " if "path" in document else ""
        raise InputError(
            f'{file} has neither "frames" nor "camera_path". {kind}'
            "Give a transforms.json or a camera path from nerfstudio."
        )
    repairs.warn()
    return cameras


def write_camera_path(path: str | os.PathLike[str], cameras: Cameras, *, fps: float) -> None:
    """Write centred pinhole `cameras` of one size as a nerfstudio camera path, in their frame.

    Every digit is kept, so a scene far from the origin loses nothing.
    """
    width, height = cameras.sizes[0].tolist()
    # Turning OpenGL's axes into OpenCV's is its own inverse.
    poses = to_world_from_camera(cameras.world_from_camera.numpy(), "opengl")
    entries = [
        {
            "camera_to_world": pose.flatten().tolist(),
            "fov": math.degrees(2 * math.atan(height / 2 / focal)),
            "aspect": width / height,
        }
        for pose, focal in zip(poses, cameras.intrinsics[:, 1].tolist(), strict=True)
    ]
    document = {
        "camera_type": "perspective",
        "render_width": width,
        "render_height": height,
        "fps": fps,
        "seconds": len(entries) / fps,
        "camera_path": entries,
    }
    write_atomically(path, json.dumps(document).encode())


def _nerfstudio_cameras(document: dict[str, Any], repairs: Repairs) -> Cameras:
    kind = document.get("camera_type") or "perspective"
    if str(kind).lower() != "perspective":
        raise InputError(f'{kind} cameras are not supported. Set "camera_type" to "perspective".')
    width, height = (as_size(document.get(key), key) for key in ("render_width", "render_height"))
    entries = document["camera_path"]
    if not entries or not isinstance(entries, list) or not all(type(e) is dict for e in entries):
        raise InputError('"camera_path" must list cameras, each with "camera_to_world" and "fov".')
    if document.get("crop"):
        repairs.note("crop boxes are not supported, so this is ignored", '"crop"')

    poses, intrinsics = [], []
    for index, entry in enumerate(entries):
        label = f"camera_path[{index}]"
        note = partial(repairs.note, subject=label)
        pose = parse_pose(entry.get("camera_to_world"), f"{label}.camera_to_world", note)
        if pose is None:
            raise InputError(f'"{label}.camera_to_world" is missing, zero or not finite. Mend it.')
        fov = as_number(entry.get("fov"), f"{label}.fov")
        if not 1e-9 < fov < 180:
            raise InputError(f'"{label}.fov" must lie between 0 and 180 degrees, not {fov:g}.')
        focal = height / 2 / math.tan(math.radians(fov) / 2)
        poses.append(pose)
        intrinsics.append([focal, focal, width / 2, height / 2])
    return Cameras(to_world_from_camera(np.stack(poses), "opengl"), intrinsics, [width, height])
