"""The frames in which nerfstudio and instant-ngp save camera paths.

Each moves and scales a dataset as it loads it, and its paths do not say how.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.datasets.layouts import find_transforms
from ngp.io.datasets.poses import Pose, parse_pose
from ngp.io.files.json_file import as_number, as_numbers, naming_file, read_json
from ngp.io.paths import exists

__all__ = ["Frame", "instant_ngp_frame", "nerfstudio_frame"]

_DATAPARSER_NAME = "dataparser_transforms.json"
# What nerfstudio takes `applied_transform` to be if it is missing beside colmap/sparse/0.
_FORMER_APPLIED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
_INSTANT_NGP_AXES = np.eye(4)[[1, 2, 0, 3]]


@dataclass(frozen=True)
class Frame:
    """A point p of the dataset lies at `scale` * (`rigid` @ p) in this frame."""

    rigid: Pose
    scale: float

    def to_dataset(self, poses: Pose) -> Pose:
        """Camera-to-world `poses` [N, 4, 4] of this frame, in the dataset's."""
        unscaled = poses.copy()
        unscaled[:, :3, 3] /= self.scale
        return np.linalg.inv(self.rigid) @ unscaled


def nerfstudio_frame(path: Path, dataset: Path | None) -> Frame:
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
        return Frame(rigid, scale)

    # The file also holds what was done to the poses before they were saved as the dataset.
    keys = {"applied_transform": np.eye(4).tolist(), "applied_scale": 1}
    if exists(source.parent / "colmap" / "sparse" / "0"):
        keys["applied_transform"] = _FORMER_APPLIED_TRANSFORM
    keys |= _given(source)
    with naming_file(source):
        applied = _rigid(keys, "applied_transform")
        return Frame(rigid @ np.linalg.inv(applied), scale / _positive(keys, "applied_scale"))


def instant_ngp_frame(path: Path, dataset: Path | None) -> Frame:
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
    return Frame(_INSTANT_NGP_AXES @ shift, scale)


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
