"""The checkpoint: one safetensors file that holds all that a scene needs to render."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.errors import GpuError, InputError, TrainingError
from ngp.fields import FieldConfig, RadianceField
from ngp.geometry import Bounds, Cameras
from ngp.nn import FusedMLP, HashGrid
from ngp.ops.core.backend import checked_device
from ngp.pipeline.distributed.ranks import current_ranks
from ngp.pipeline.run.erasures import read_erased
from ngp.pipeline.run.input_paths import PATH_KEYS, find_inputs, write_inputs
from ngp.pipeline.run.tensor_file import REPLACE_IT, TensorFormat
from ngp.pipeline.scene.backdrop import Backdrop, BackdropConfig
from ngp.pipeline.scene.provenance import IGNORES_PROFILES
from ngp.pipeline.scene.scene import Scene

CHECKPOINT_NAME = "checkpoint.safetensors"
FORMAT_VERSION = 3

_FORMAT = TensorFormat("fused-ngp", FORMAT_VERSION, "scene", "checkpoint", layout_checked_from=3)

_PARTS = ("grid", "sample_mlp", "ray_mlp")
_GRID_KEYS = ("n_dims", "n_features", "log2_table_size", "resolutions", "n_active_levels")
_CAMERA_TENSORS = ("world_from_camera", "intrinsics", "sizes", "distortion", "fisheye")
_PLACEHOLDER = FieldConfig(n_levels=1, log2_table_size=4)  # Its parts give way to the stored ones.


def save(scene: Scene, path: str | os.PathLike[str]) -> Path:
    """Write `scene` atomically to a .safetensors file, or into a run folder; return the file.

    The file names no folder of this machine. Where the dataset is goes into NAME.inputs.json
    beside it.

    Raises:
        TrainingError: Its weights are not finite. An earlier file stays as it is.
    """
    check_finite(scene, path)
    file = checkpoint_file(path)
    tensors, header = to_state(scene)
    header["provenance"] = {k: v for k, v in scene.provenance.items() if k not in PATH_KEYS}
    _FORMAT.write(file, tensors, header)
    write_inputs(file, scene.provenance)
    return file


def check_finite(scene: Scene, path: str | os.PathLike[str]) -> None:
    models = filter(None, [scene.field, scene.backdrop])
    if not all(weights.isfinite().all() for model in models for weights in model.parameters()):
        raise TrainingError(
            f"The weights are not finite, so {path} was not written. "
            "Train again with a lower learning_rate."
        )


def load(path: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> Scene:
    """Read a scene from a run folder or a checkpoint file. The dataset is not needed.

    `device` is where it will render, wherever it was trained. What was erased from the run in the
    viewer is left out.

    Raises:
        InputError: There is no checkpoint, or it is damaged, foreign or of a newer format.
    """
    scene = load_with_version(path, checked_device(device))[0]
    return scene.erased(*read_erased(checkpoint_file(path), scene))


def load_on_each_rank(run: Path, device: str) -> Scene:
    """Only the first rank reads `run`, so the others need not have it on their disks."""
    ranks = current_ranks()
    if ranks.size == 1:
        return load(run, device=device)

    def read() -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, header = to_state(load(run))
        return {name: tensor.detach() for name, tensor in tensors.items()}, header

    return from_state(*ranks.broadcast(read), ranks.own_device(device))


def load_with_version(path: str | os.PathLike[str], device: torch.device) -> tuple[Scene, int]:
    file = checkpoint_file(path)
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
    file = checkpoint_file(path)
    return file.suffix == ".safetensors" and os.path.isfile(file)


def to_state(scene: Scene) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the JSON values that a checkpoint holds."""
    field = scene.field
    table, sample_weights, ray_weights = field.weights()
    tensors = {
        "grid.table": table,
        "sample_mlp.weights": sample_weights,
        "ray_mlp.weights": ray_weights,
        "occupancy.occupied": _packed(field.occupancy.occupied),
        "occupancy.forbidden": _packed(field.occupancy.forbidden),
        **{f"cameras.{name}": getattr(scene.cameras, name) for name in _CAMERA_TENSORS},
    }
    if scene.gains is not None:
        tensors["gains"] = scene.gains
    header = {
        "field": asdict(field.config),
        # A user may have replaced a part by one that the config does not describe.
        "grid": {key: getattr(field.grid.shape, key) for key in _GRID_KEYS},
        **{name: getattr(field, name).shape._asdict() for name in _PARTS[1:]},
        "occupancy_resolution": field.occupancy.resolution,
        "march_step": float(field.step),
        "near": float(field.near),
        "center": scene.bounds.center.tolist(),
        "radius": scene.bounds.radius,
        "contracted": scene.bounds.contracted,
        "step": scene.step,
        "seconds": scene.seconds,
        "provenance": scene.provenance,
    }
    if scene.backdrop:
        tensors |= dict(scene.backdrop.named_parameters("backdrop"))
        header["backdrop"] = asdict(scene.backdrop.config)
    return tensors, header


def from_state(tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device) -> Scene:
    """The inverse of `to_state`."""
    parts = (*_PARTS, "occupancy", "cameras", "gains", "backdrop")
    if unknown := [name for name in tensors if name.partition(".")[0] not in parts]:
        raise ValueError(f"it has the unknown tensor {unknown[0]}")
    side = header["occupancy_resolution"]
    field = RadianceField(
        _PLACEHOLDER,
        contracted=header["contracted"],
        occupancy_resolution=side,
        step=header["march_step"],
        near=header["near"],
        generator=torch.Generator(),
    )
    field.config = FieldConfig(**header["field"])
    field.grid = _grid(header["grid"], tensors["grid.table"].dtype)
    field.sample_mlp = _mlp(header["sample_mlp"], tensors["sample_mlp.weights"].dtype)
    field.ray_mlp = _mlp(header["ray_mlp"], tensors["ray_mlp.weights"].dtype)
    weights = {name: tensors[name] for name, _ in field.named_parameters()}
    field.load_state_dict(weights, strict=False)
    masks = (_unpacked(tensors[f"occupancy.{name}"], side) for name in ("occupied", "forbidden"))
    field.to(device).occupancy.restore(*(mask.to(device) for mask in masks))
    return Scene(
        field,
        Bounds(header["center"], header["radius"], contracted=header["contracted"]),
        Cameras(
            **{
                name.removeprefix("cameras."): x
                for name, x in tensors.items()
                if name.startswith("cameras.")
            }
        ),
        step=int(header["step"]),
        seconds=float(header["seconds"]),
        provenance=dict(header["provenance"]),
        gains=tensors.get("gains"),
        backdrop=_backdrop(header["backdrop"], tensors).to(device)
        if "backdrop" in header
        else None,
    )


def _backdrop(config: dict[str, Any], tensors: dict[str, Tensor]) -> Backdrop:
    backdrop = Backdrop(BackdropConfig(**config), torch.Generator())
    backdrop.load_state_dict({name: tensors[f"backdrop.{name}"] for name in backdrop.state_dict()})
    return backdrop


def _packed(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.packbits(mask.cpu().numpy()))


def _unpacked(bits: Tensor, side: int) -> Tensor:
    return torch.from_numpy(np.unpackbits(bits.numpy())).view(torch.bool).view(side, side, side)


def _grid(shape: dict[str, Any], dtype: torch.dtype) -> HashGrid:
    resolutions = tuple(shape["resolutions"])
    grid = HashGrid(
        shape["n_dims"],
        n_levels=len(resolutions),
        n_features=shape["n_features"],
        log2_table_size=shape["log2_table_size"],
        base_resolution=resolutions[0],
        finest_resolution=resolutions[-1],
        dtype=dtype,
        sparse_gradient=True,
        generator=torch.Generator(),
    )
    if grid.shape.resolutions != resolutions:
        raise ValueError(f"its levels, {resolutions}, do not grow geometrically")
    grid.n_active_levels = shape["n_active_levels"]
    return grid


def _mlp(shape: dict[str, Any], dtype: torch.dtype) -> FusedMLP:
    options = {"bias" if key == "has_biases" else key: value for key, value in shape.items()}
    return FusedMLP(**options, dtype=dtype, generator=torch.Generator())


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    is_file = os.path.isfile(path) or (path.suffix == ".safetensors" and not os.path.isdir(path))
    return path if is_file else path / CHECKPOINT_NAME
