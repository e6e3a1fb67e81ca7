"""What an interrupted run needs to go on, and the check that it is still the same run."""

import os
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
from ngp.geometry import Cameras
from ngp.io.datasets.dataset import Dataset
from ngp.io.paths import absolute_path, exists
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.ranks import current_ranks
from ngp.pipeline.distributed.replicas import SAME_DATASET, check_alike
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, is_run, load
from ngp.pipeline.run.input_paths import find_inputs
from ngp.pipeline.run.tensor_file import REPLACE_IT, TensorFormat
from ngp.pipeline.scene.provenance import IGNORES_PROFILES
from ngp.pipeline.scene.view_records import was_trained_with
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.trainer import Trainer

DEFAULT_SECONDS = 60.0
STATE_NAME = "resume.safetensors"

State = dict[str, Any]  # of tensors, JSON values, and more such dictionaries

_FORMAT = TensorFormat("fused-ngp-training", 2, "state", "training state", layout_checked_from=2)
_PIXEL_STRIDE = 61
_CAMERA_CHECKSUM = "checksum of the cameras"
_PIXEL_CHECKSUM = "checksum of the pixels"


class Run:
    """What a training run is started with, and must be resumed with.

    Attributes:
        folder: Where it is saved, if anywhere.
        settings: The arguments of `train` that cannot change later. None stands for the default.
        budget: Its `seconds` and `steps`.
        stored: The state that it goes on from, or None for a new run.
    """

    def __init__(
        self,
        folder: Path | None,
        settings: dict[str, Any],
        config: TrainConfig,
        budget: tuple[float | None, int | None],
        resume: bool,
    ) -> None:
        """With `resume`, what is None is taken from the state in `folder`, which is claimed."""
        self.folder, self.settings, self.budget = folder, settings, budget
        self.stored: State | None = None
        given = settings | _flat(config)
        how = {"seconds": budget[0], "steps": budget[1], "resume": resume, "saving": bool(folder)}
        check_alike(how | given, "Start each with the same arguments.")
        if folder and resume:
            self.stored = current_ranks().broadcast(lambda: _stored_state(folder))
        if self.stored:
            self._check_same(self.stored, given)
            self.settings = dict.fromkeys(settings) | self.stored["run"]
        if budget == (None, None):
            self.budget = self.stored["budget"] if self.stored else (DEFAULT_SECONDS, None)

    def note_photos(self, photos: PhotoShare) -> None:
        """Keep enough to know them again, and refuse to go on with others."""
        fingerprint = _fingerprint(photos)
        check_alike(fingerprint, SAME_DATASET)
        self.settings |= fingerprint
        if not self.stored:
            return
        # Each kind of processor rounds the poses in its own way as they are read.
        if fingerprint[_CAMERA_CHECKSUM] != self.stored["run"][_CAMERA_CHECKSUM] and (
            photos.ranks.broadcast(lambda: self._was_trained_with(photos.all_cameras))
        ):
            del fingerprint[_CAMERA_CHECKSUM]
        has_layers = photos.usable is not None or photos.depths is not None
        differs = fingerprint[_PIXEL_CHECKSUM] != self.stored["run"][_PIXEL_CHECKSUM]
        # The checksum covers pixels, masks and depths, and version 1 read the last two otherwise.
        if self._is_version_1 and differs and any(photos.ranks.all_gather_object(has_layers)):
            del fingerprint[_PIXEL_CHECKSUM]
            warnings.warn(
                f"{self.folder} goes on with masks or depth maps that an earlier release read "
                "differently, or with photos that have changed.",
                NgpWarning,
                stacklevel=5,
            )
        self._check_same(self.stored, fingerprint)

    @contextmanager
    def restoring(self) -> Iterator[State | None]:
        """Yields the trainer's state. In version 1, only its use shows an altered tensor's name."""
        try:
            yield self.stored and self.stored["trainer"]
        except (KeyError, RuntimeError) as error:
            is_name = isinstance(error, KeyError) or "state_dict" in str(error)
            if self.folder and self._is_version_1 and is_name:
                raise InputError(f"{self.folder / STATE_NAME} is damaged. {REPLACE_IT}") from error
            raise

    def note_trainer(self, trainer: Trainer) -> None:
        """Keep the settings that it has chosen where they were left open."""
        self.settings |= _flat(trainer.config)
        if self.stored and trainer.done:
            message = f"{self.folder} has used up its budget. To train on, give a larger total."
            warnings.warn(message, NgpWarning, stacklevel=5)
            self.budget = self.stored["budget"]  # A total that is too small must not replace it.

    def state_dict(self, trainer: Trainer) -> State:
        return {"run": self.settings, "budget": list(self.budget), "trainer": trainer.state_dict()}

    @property
    def _is_version_1(self) -> bool:
        return self.stored is not None and self.stored["format_version"] == 1

    def _was_trained_with(self, cameras: Cameras) -> bool:
        assert self.folder
        return is_run(self.folder) and was_trained_with(load(self.folder), cameras)

    def _check_same(self, stored: State, given: dict[str, Any]) -> None:
        changes = [
            f"{key} was {stored['run'].get(key)} and is now {value}"
            for key, value in given.items()
            if value is not None and value != stored["run"].get(key)
        ]
        if changes:
            raise InputError(
                f"Cannot resume {self.folder}: {'; '.join(changes)}. Give the same data and "
                "settings, or start another run."
            )


def dataset_of_run(
    run: Dataset | str | os.PathLike[str], out: str | os.PathLike[str] | None
) -> Path | None:
    """Where the dataset of the run folder `run` is. None if it is none, or `out` is another."""
    if isinstance(run, Dataset):
        return None
    folder = absolute_path(run)
    if out is not None and folder.resolve() != absolute_path(out).resolve():
        return None
    if not (os.path.isdir(folder) and (is_run(folder) or exists(folder / STATE_NAME))):
        return None
    found = find_inputs(folder / CHECKPOINT_NAME, {}).get("dataset")
    if not found and is_run(folder):
        found = load(folder).provenance.get("dataset")
    if not found or not exists(Path(found)):
        cause = f"its dataset is no longer at {found}" if found else "its dataset is not recorded"
        raise InputError(
            f"Cannot resume {run}: {cause}. Name both: ngp train SCENE --out RUN --resume."
        )
    return Path(found)


def _stored_state(folder: Path) -> State | None:
    """A job that is merely started again, with the same command, may have none yet."""
    if os.path.lexists(folder / STATE_NAME):
        return load_state(folder / STATE_NAME)
    warnings.warn(f"{folder} holds no run to resume, so a new one starts.", NgpWarning, 7)
    return None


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


def _fingerprint(share: PhotoShare) -> dict[str, Any]:
    """Enough of the training data to notice that it has changed, however many ranks share it."""
    cameras = share.all_cameras
    lenses = cameras.intrinsics, cameras.distortion, cameras.fisheye
    layers = [(share.pixels, 0), (share.usable, True), (share.depths, 0.0)]
    sampled = [part for layer in layers for part in _sampled(share, *layer)]
    return {
        "number of photos": len(cameras),
        _CAMERA_CHECKSUM: _checksum([cameras.world_from_camera, cameras.sizes, *lenses]),
        _PIXEL_CHECKSUM: share.ranks.broadcast(lambda: _checksum(sampled)),
    }


def _flat(config: TrainConfig) -> dict[str, Any]:
    settings = asdict(config)
    return {f"model.{key}": value for key, value in settings.pop("model").items()} | settings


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
