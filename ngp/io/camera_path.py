"""Camera-path files: a transforms.json, a path from nerfstudio, or instant-ngp's keyframes.

Those two programs move and scale a dataset as they load it. Their paths are in that frame, and do
not say so, so it is worked out here from the dataset.
"""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.layouts import find_transforms
from ngp.io.datasets.poses import Pose, parse_pose, to_world_from_camera
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.atomic import write_atomically
from ngp.io.files.json_file import as_number, as_numbers, as_size, naming_file, read_json
from ngp.io.files.limits import MAX_FRAMES, check_count, check_n_frames
from ngp.io.files.repairs import Repairs
from ngp.io.paths import absolute_path, exists
from ngp.io.video.writer import DEFAULT_FPS, MAX_FPS

_SECONDS_PER_KEYFRAME = 2

_DATAPARSER_NAME = "dataparser_transforms.json"
# What nerfstudio takes `applied_transform` to be if it is missing beside colmap/sparse/0.
_FORMER_APPLIED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
_INSTANT_NGP_AXES = np.eye(4)[[1, 2, 0, 3]]


class TimedCameras(Cameras):
    """The cameras of a path that says how many frames a second it is to be played at."""

    fps: float = DEFAULT_FPS

    @classmethod
    def of(cls, cameras: Cameras, fps: float) -> "TimedCameras":
        timed = cls(**cameras._tensors())
        timed.fps = fps
        return timed

    def __getitem__(self, index: Any) -> "TimedCameras":
        return self.of(super().__getitem__(index), self.fps)

    def resized(self, width: int, height: int) -> "TimedCameras":
        return self.of(super().resized(width, height), self.fps)


def read_camera_path(
    path: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    n_frames: int | None = None,
    size: tuple[int, int] = (1920, 1080),
) -> Cameras:
    """The cameras of a file, in its order and in the dataset's frame.

    A transforms.json needs no images when it has `w` and `h`. No entry is ever skipped, since
    that would renumber the frames after it. `write_frames` plays the result at the file's `fps`.

    Args:
        path: A transforms.json, a camera path from nerfstudio, or instant-ngp's keyframes.
        dataset: The one that nerfstudio or instant-ngp showed, since their frames depend on it.
            By default, the one that the file lies in, if any.
        n_frames: How many cameras to keep from the start, or to spread over keyframes.
        size: The width and height for keyframes, which have none.
    """
    check_n_frames(n_frames)
    file, source = absolute_path(path), None if dataset is None else absolute_path(dataset)
    document, repairs = read_json(file), Repairs(file)
    if "camera_path" in document:
        cameras = _nerfstudio_path(file, document, source, repairs)
    elif "frames" in document:
        cameras = Transforms(file, document, repairs).cameras()
    elif "path" in document:
        with naming_file(file):
            poses, fovs = _sample_keyframes(document, n_frames, repairs)
        cameras = _centred(_instant_ngp_frame(file, source).to_dataset(poses), fovs, size)
    else:
        raise InputError(
            f'{file} has no "frames", "camera_path" or "path". Give a transforms.json, or a camera '
            "path from nerfstudio or instant-ngp."
        )
    repairs.warn()
    return cameras[:n_frames]


def write_camera_path(
    path: str | os.PathLike[str],
    cameras: Cameras,
    *,
    fps: float,
    notes: dict[str, Any] | None = None,
) -> None:
    """Write centred pinhole `cameras` of one size as a nerfstudio camera path, in their frame.

    Every digit is kept, so a scene far from the origin loses nothing. `notes` are further keys.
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
        **(notes or {}),
    }
    write_atomically(path, json.dumps(document).encode())


def _nerfstudio_path(
    file: Path, document: dict[str, Any], dataset: Path | None, repairs: Repairs
) -> Cameras:
    with naming_file(file):
        kind = str(document.get("camera_type") or "perspective").strip().lower()
        if kind not in ("perspective", "fisheye"):
            raise InputError(f'"camera_type" must be "perspective" or "fisheye", not "{kind}".')
        size = [as_size(document.get(key), key) for key in ("render_width", "render_height")]
        entries = _entries(document, "camera_path", '"camera_to_world" and "fov"')
        fps, poses, fovs = _frame_rate(document, len(entries)), [], []
        for index, entry in enumerate(entries):
            label = f"camera_path[{index}]"
            note, key = partial(repairs.note, subject=label), f"{label}.camera_to_world"
            if (pose := parse_pose(entry.get("camera_to_world"), key, note)) is None:
                raise InputError(f'"{key}" is missing, zero or not finite. Mend it.')
            poses.append(pose)
            fovs.append(_fov(entry, label))
    if document.get("crop"):
        repairs.note("crop boxes are not supported, so this is ignored", '"crop"')
    world_from_camera = to_world_from_camera(np.stack(poses), "opengl")
    if "keyframes" in document:  # Only nerfstudio's viewer writes these, for its own use.
        world_from_camera = _nerfstudio_frame(file, dataset).to_dataset(world_from_camera)
    cameras = _centred(world_from_camera, np.array(fovs), size, fisheye=kind == "fisheye")
    return TimedCameras.of(cameras, fps)


def _frame_rate(document: dict[str, Any], n_frames: int) -> float:
    key = next((key for key in ("fps", "seconds") if document.get(key) is not None), None)
    if key is None:
        return DEFAULT_FPS
    number = as_number(document[key], key)
    fps = n_frames / number if key == "seconds" and number else number
    if not 0 < fps <= MAX_FPS:
        raise InputError(f'"{key}" gives {fps:g} frames a second. They must be 0 to {MAX_FPS}.')
    return fps


def _sample_keyframes(
    document: dict[str, Any], n_frames: int | None, repairs: Repairs
) -> tuple[Pose, NDArray[np.float64]]:
    """Poses [N, 4, 4] in instant-ngp's frame, which has OpenCV's camera axes, and angles [N]."""
    from scipy.spatial.transform import Rotation

    entries = _entries(document, "path", '"R", "T" and "fov"')
    keyframes = np.array([_keyframe(one, f"path[{i}]", repairs) for i, one in enumerate(entries)])
    loop, degree = document.get("loop") or False, document.get("spline_order", 3)
    if loop not in (True, False) or degree not in (0, 1, 2, 3):
        raise InputError('"loop" must be true or false, and "spline_order" from 0 to 3.')
    n_legs = max(len(entries) - (not loop), 1)
    if n_frames is None:
        seconds = as_number(document.get("duration_seconds") or 0, "duration_seconds")
        seconds = seconds if seconds > 0 else _SECONDS_PER_KEYFRAME * n_legs
        n_frames = math.ceil(min(seconds, 1e9) * DEFAULT_FPS)
    check_count(n_frames, "frames", MAX_FRAMES)

    # A keyframe's timestamp is when the leg that starts at it ends.
    knots = np.array([0, *(as_number(one.get("timestamp") or 0, "timestamp") for one in entries)])
    knots = (knots if (np.diff(knots) > 0).all() else np.arange(len(knots)))[: n_legs + 1]
    times = np.linspace(0, knots[-1], n_frames, endpoint=not loop)
    places = np.interp(times, knots, np.arange(n_legs + 1))
    samples = _b_spline(keyframes, places, int(degree), loop)
    poses = np.tile(np.eye(4), (n_frames, 1, 1))
    poses[:, :3, :3] = Rotation.from_quat(samples[:, :4]).as_matrix()
    poses[:, :3, 3] = samples[:, 4:7]
    return poses, samples[:, 7]


def _keyframe(entry: dict[str, Any], label: str, repairs: Repairs) -> list[float]:
    """A unit quaternion (x, y, z, w), the position and the angle of view."""
    turn = as_numbers(entry.get("R"), f"{label}.R", (4,))
    if not 1e-6 < (length := math.hypot(*turn)) < 1e6:
        raise InputError(f'"{label}.R" must be a unit quaternion, not {turn.tolist()}.')
    if as_number(entry.get("aperture_size") or entry.get("dof") or 0, f"{label}.aperture_size"):
        repairs.note("depth of field is not supported, so this is all in focus", label)
    return [*turn / length, *as_numbers(entry.get("T"), f"{label}.T", (3,)), _fov(entry, label)]


def _b_spline(
    keyframes: NDArray[np.float64], places: NDArray[np.float64], degree: int, loop: bool
) -> NDArray[np.float64]:
    """The uniform B-spline of `keyframes` [K, 8] at `places` [N], which count keyframes."""
    from scipy.interpolate import BSpline

    legs, along = np.divmod(places + 0.5 * (degree == 0), 1)
    weights = BSpline.design_matrix(along, np.arange(-degree, degree + 2), degree).toarray()
    samples = np.zeros((len(places), keyframes.shape[1]))
    for offset, weight in enumerate(weights.T, start=-(degree // 2)):
        term = keyframes.take(legs.astype(int) + offset, axis=0, mode="wrap" if loop else "clip")
        # q and -q are one rotation. Blending the nearer one goes the short way round.
        term[(term[:, :4] * samples[:, :4]).sum(axis=1) < 0, :4] *= -1
        samples += weight[:, None] * term
    return samples


def _entries(document: dict[str, Any], key: str, contents: str) -> list[dict[str, Any]]:
    entries = document[key]
    if not entries or not isinstance(entries, list) or not all(type(e) is dict for e in entries):
        raise InputError(f'"{key}" must list cameras, each with {contents}.')
    check_count(len(entries), "cameras", MAX_FRAMES)
    return entries


def _fov(entry: dict[str, Any], label: str) -> float:
    if not 1e-9 < (fov := as_number(entry.get("fov"), f"{label}.fov")) < 180:
        raise InputError(f'"{label}.fov" must lie between 0 and 180 degrees, not {fov:g}.')
    return fov


def _centred(
    poses: Pose, fovs: NDArray[np.float64], size: Sequence[int], *, fisheye: bool = False
) -> Cameras:
    """Cameras with square pixels and the vertical angles `fovs`, in degrees."""
    width, height = size
    focals = [height / 2 / math.tan(math.radians(fov) / 2) for fov in fovs]
    intrinsics = [[focal, focal, width / 2, height / 2] for focal in focals]
    return Cameras(poses, intrinsics, [width, height], fisheye=fisheye)


@dataclass(frozen=True)
class _Frame:
    """A point p of the dataset lies at `scale` * (`rigid` @ p) in this frame."""

    rigid: Pose
    scale: float

    def to_dataset(self, poses: Pose) -> Pose:
        """Camera-to-world `poses` [N, 4, 4] of this frame, in the dataset's."""
        unscaled = poses.copy()
        unscaled[:, :3, 3] /= self.scale
        return np.linalg.inv(self.rigid) @ unscaled


def _nerfstudio_frame(path: Path, dataset: Path | None) -> _Frame:
    """That of the camera path file `path`. It depends on the flags that nerfstudio was given."""
    source = _transforms_file(path, dataset)
    folders = [path.parent, *([source.parent] if source else [dataset] if dataset else [])]
    file = next(filter(exists, (folder / _DATAPARSER_NAME for folder in folders)), None)
    if file is None:
        raise InputError(
            f"{path} was saved by nerfstudio's viewer, in a frame of its own. Copy "
            f"{_DATAPARSER_NAME} from beside the config.yml of that nerfstudio run into "
            f'{path.parent}. If the poses are in the dataset\'s frame, remove "keyframes" instead.'
        )
    stored = read_json(file)
    with naming_file(file):
        rigid, scale = _rigid(stored, "transform"), _positive(stored, "scale")
    if source is None:
        return _Frame(rigid, scale)

    # The file also holds what was done to the poses before they were saved as the dataset.
    keys = {"applied_transform": np.eye(4).tolist(), "applied_scale": 1}
    if exists(source.parent / "colmap" / "sparse" / "0"):
        keys["applied_transform"] = _FORMER_APPLIED_TRANSFORM
    keys |= _given(source)
    with naming_file(source):
        applied = _rigid(keys, "applied_transform")
        return _Frame(rigid @ np.linalg.inv(applied), scale / _positive(keys, "applied_scale"))


def _instant_ngp_frame(path: Path, dataset: Path | None) -> _Frame:
    """That of the camera path file `path`, which the dataset's transforms.json decides."""
    source = _transforms_file(path, dataset)
    if source is None and dataset is not None:
        raise InputError(
            f"{path} is in the frame that instant-ngp makes of a transforms.json, but {dataset} "
            "has none. Train on the transforms.json that instant-ngp was given."
        )
    keys = {"scale": 0.33, "offset": 0.5} | (_given(source) if source else {})
    with naming_file(source or path):
        if "aabb" in keys:
            low, high = as_numbers(keys["aabb"], "aabb", (2, 3))
            scale = 1 / max(float(np.abs(high - low).max()), 1e-6)
            offset: NDArray[np.float64] = 0.5 - scale * (low + high) / 2
        else:
            shape = (3,) if isinstance(keys["offset"], list) else ()
            scale, offset = _positive(keys, "scale"), as_numbers(keys["offset"], "offset", shape)
    shift = np.eye(4)
    shift[:3, 3] = offset / scale
    return _Frame(_INSTANT_NGP_AXES @ shift, scale)


def _transforms_file(path: Path, dataset: Path | None) -> Path | None:
    """The dataset's, or else that of the folder where both programs save their paths."""
    if dataset is not None and exists(dataset):
        if dataset.is_dir():
            return find_transforms(dataset).get("train")
        return dataset if dataset.suffix.lower() == ".json" else None
    folder = path.parent.parent if path.parent.name == "camera_paths" else path.parent
    found = find_transforms(folder).get("train")
    if found is None and dataset is not None:
        raise InputError(
            f"The frame of {path} depends on the run's dataset, and {dataset} has been moved or "
            f"deleted. Put it back, or copy its transforms.json into {folder}."
        )
    return found


def _given(file: Path) -> dict[str, Any]:
    return {key: value for key, value in read_json(file).items() if value is not None}


def _rigid(keys: dict[str, Any], key: str) -> Pose:
    if (pose := parse_pose(keys.get(key), key, lambda _: None)) is None:
        raise InputError(f'"{key}" is missing, zero or not finite. Copy the file again.')
    return pose


def _positive(keys: dict[str, Any], key: str) -> float:
    if not 1e-30 < (number := as_number(keys.get(key), key)) < 1e30:
        raise InputError(f'"{key}" must be a positive number, not {number:g}.')
    return number
