"""What an interrupted run needs to go on, and the check that it is still the same run."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.run.tensor_file import REPLACE_IT, TensorFormat
from ngp.pipeline.scene.provenance import IGNORES_PROFILES
from ngp.pipeline.training.config import TrainConfig

__all__ = [
    "STATE_NAME",
    "State",
    "check_same",
    "check_same_photos",
    "flat_settings",
    "load_state",
    "photo_marks",
    "restoring",
    "save_state",
]

STATE_NAME = "resume.safetensors"

State = dict[str, Any]  # of tensors, JSON values, and more such dictionaries

_FORMAT = TensorFormat("fused-ngp-training", 2, "state", "training state", layout_checked_from=2)
_PIXEL_STRIDE = 61
_PIXEL_MARK = "checksum of the pixels"


def save_state(state: State, file: Path) -> None:
    tensors: dict[str, Tensor] = {}

    def without_tensors(node: State, prefix: str) -> State:
        tensors.update({prefix + key: x for key, x in node.items() if isinstance(x, Tensor)})
        return {
            key: without_tensors(x, f"{prefix}{key}/") if isinstance(x, dict) else x
            for key, x in node.items()
            if not isinstance(x, Tensor)
        }

    header = without_tensors(state, "")
    _FORMAT.write(file, tensors, header)


def load_state(file: Path) -> State:
    tensors, state, version = _FORMAT.read(file)
    if version == 1:
        state["run"][IGNORES_PROFILES] = True
    for name, tensor in tensors.items():
        *parents, key = name.split("/")
        node = state
        for parent in parents:
            if parent not in node:
                raise InputError(f"{file} is damaged: it has a tensor {name}. {REPLACE_IT}")
            node = node[parent]
        node[key] = tensor
    return state | {"format_version": version}


@contextmanager
def restoring(folder: Path | None, state: State | None) -> Iterator[None]:
    """The block that takes up `state`. In version 1, only that shows an altered tensor's name."""
    try:
        yield
    except (KeyError, RuntimeError) as error:
        is_name = isinstance(error, KeyError) or "state_dict" in str(error)
        if folder and state and state["format_version"] == 1 and is_name:
            raise InputError(f"{folder / STATE_NAME} is damaged. {REPLACE_IT}") from error
        raise


def photo_marks(share: PhotoShare) -> dict[str, Any]:
    """Enough of the training data to notice that it has changed, however many ranks share it."""
    cameras = share.all_cameras
    lenses = cameras.intrinsics, cameras.distortion, cameras.fisheye
    layers = [(share.pixels, 0), (share.usable, True), (share.depths, 0.0)]
    sampled = [part for layer in layers for part in _sampled(share, *layer)]
    return {
        "number of photos": len(cameras),
        "checksum of the cameras": _checksum([cameras.world_from_camera, cameras.sizes, *lenses]),
        _PIXEL_MARK: share.ranks.broadcast(lambda: _checksum(sampled)),
    }


def flat_settings(config: TrainConfig) -> dict[str, Any]:
    settings = asdict(config)
    return {f"model.{key}": value for key, value in settings.pop("model").items()} | settings


def check_same(folder: Path, stored: dict[str, Any], given: dict[str, Any]) -> None:
    """Refuse to resume if a `given` value, other than None, differs from the `stored` one."""
    changes = [
        f"{key} was {stored.get(key)} and is now {value}"
        for key, value in given.items()
        if value is not None and value != stored.get(key)
    ]
    if changes:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(changes)}. Give the same data and settings, or "
            "start another run."
        )


def check_same_photos(folder: Path, state: State, share: PhotoShare, marks: dict[str, Any]) -> None:
    """`check_same` for the `marks` of the photos."""
    has_layers = any(
        share.ranks.all_gather_object(share.usable is not None or share.depths is not None)
    )
    differs = marks[_PIXEL_MARK] != state["run"][_PIXEL_MARK]
    # One checksum covers pixels, masks and depths, and version 1 read the last two by other rules.
    if state["format_version"] == 1 and has_layers and differs:
        marks = marks | {_PIXEL_MARK: None}
        warnings.warn(
            f"{folder} goes on with masks or depth maps that an earlier release read differently, "
            "or with photos that have changed.",
            NgpWarning,
            stacklevel=4,
        )
    check_same(folder, state["run"], marks)


def _sampled(share: PhotoShare, layer: Tensor | None, blank: float) -> list[Tensor]:
    """On the first rank, a value for every so many pixels of all photos, if any has the `layer`.

    The photos of a rank without it count as `blank`, as they would in a single process.
    """
    if not any(share.ranks.all_gather_object(layer is not None)):
        return []
    if layer is None:
        layer = torch.tensor(blank).expand(len(share.pixels))
    counts = share.all_cameras.sizes.prod(dim=1)
    phases = (counts - counts.cumsum(0))[share.is_own] % _PIXEL_STRIDE
    by_photo = zip(layer.split(counts[share.is_own].tolist()), phases.tolist(), strict=True)
    by_rank = share.ranks.gather_object([part[k::_PIXEL_STRIDE].clone() for part, k in by_photo])
    return share.in_order(by_rank) if by_rank else []


def _checksum(tensors: list[Tensor]) -> str:
    crc = 0
    for tensor in tensors:
        crc = zlib.crc32(tensor.detach().contiguous().numpy().data, crc)
    return f"{crc:08x}"
