"""The checkpoint: one safetensors file that holds all that a scene needs to render."""

import os
from pathlib import Path

import torch

from ngp.errors import GpuError, InputError, TrainingError
from ngp.ops.core.backend import checked_device
from ngp.pipeline.run.input_paths import PATH_KEYS, find_inputs, write_inputs
from ngp.pipeline.run.scene_state import from_state, to_state
from ngp.pipeline.run.tensor_file import REPLACE_IT, TensorFormat
from ngp.pipeline.scene.provenance import IGNORES_PROFILES
from ngp.pipeline.scene.scene import Scene

__all__ = [
    "CHECKPOINT_NAME",
    "FORMAT_VERSION",
    "check_finite",
    "is_run",
    "load",
    "load_with_version",
    "save",
]

CHECKPOINT_NAME = "checkpoint.safetensors"
FORMAT_VERSION = 3

_FORMAT = TensorFormat("fused-ngp", FORMAT_VERSION, "scene", "checkpoint", layout_checked_from=3)


def save(scene: Scene, path: str | os.PathLike[str]) -> Path:
    """Write `scene` atomically to a .safetensors file, or into a run folder; return the file.

    The file names no folder of this machine. Where the dataset is goes into NAME.inputs.json
    beside it.

    Raises:
        TrainingError: Its weights are not finite. An earlier file stays as it is.
    """
    check_finite(scene, path)
    file = _checkpoint_file(path)
    tensors, header = to_state(scene)
    header["provenance"] = {k: v for k, v in scene.provenance.items() if k not in PATH_KEYS}
    _FORMAT.write(file, tensors, header)
    write_inputs(file, scene.provenance)
    return file


def check_finite(scene: Scene, path: str | os.PathLike[str]) -> None:
    if not all(weights.isfinite().all() for weights in scene.field.weights()):
        raise TrainingError(
            f"The weights are not finite, so {path} was not written. "
            "Train again with a lower learning_rate."
        )


def load(path: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> Scene:
    """Read a scene from a run folder or a checkpoint file. The dataset is not needed.

    `device` is where it will render, wherever it was trained.

    Raises:
        InputError: There is no checkpoint, or it is damaged, foreign or of a newer format.
    """
    return load_with_version(path, checked_device(device))[0]


def load_with_version(path: str | os.PathLike[str], device: torch.device) -> tuple[Scene, int]:
    file = _checkpoint_file(path)
    if not os.path.isfile(file):
        raise InputError(
            f"{path} is not a run: {file} does not exist. Give the --out folder of `ngp train`."
        )
    tensors, header, version = _FORMAT.read(file)
    try:
        scene = from_state(tensors, header, device)
    except (GpuError, torch.OutOfMemoryError):
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{file} does not describe a scene ({error!r}). {REPLACE_IT}") from error
    if version < 3:
        scene.provenance[IGNORES_PROFILES] = True
    scene.provenance |= find_inputs(file, scene.provenance)
    return scene, version


def is_run(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is an existing checkpoint, or a folder that holds one."""
    file = _checkpoint_file(path)
    return file.suffix == ".safetensors" and os.path.isfile(file)


def _checkpoint_file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    is_file = os.path.isfile(path) or (path.suffix == ".safetensors" and not os.path.isdir(path))
    return path if is_file else path / CHECKPOINT_NAME
