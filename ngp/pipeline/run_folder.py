"""The folder that training writes: a checkpoint, the state to resume from, and a preview."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.nn.functional import adaptive_avg_pool2d

from ngp.errors import InputError, NgpWarning
from ngp.io.atomic import check_writable
from ngp.io.folder_lock import locked_folder
from ngp.io.images import write_image
from ngp.io.photos import Photos
from ngp.io.views import Views
from ngp.pipeline.checkpoint import CHECKPOINT_NAME, check_finite, save
from ngp.pipeline.pictures import photo_picture, thumbnail_camera
from ngp.pipeline.resume import STATE_NAME, State, load_state, save_state
from ngp.pipeline.trainer import Trainer

__all__ = ["POSED_NAME", "VIDEO_NAME", "RunWriter", "claim_run_folder", "stored_state"]

PREVIEW_NAME = "preview.png"
VIDEO_NAME = "orbit.mp4"
POSED_NAME = "scene"  # the dataset made from photos or a video without poses

_PREVIEW_SIDE = 320
_FIRST_SAVE_SECONDS = 5.0
_SAVE_SECONDS = 15.0
# On a slow disk the interval stretches, so that saving takes no more than this share of the time.
_SAVE_SHARE = 0.02


@contextmanager
def claim_run_folder(
    path: str | os.PathLike[str], dataset: Path, resume: bool, overwrite: bool
) -> Iterator[Path]:
    """Hold the folder, or raise `InputError` if it is not writable, in use or has a run to keep."""
    folder = Path(path).expanduser()
    if os.path.realpath(folder) == os.path.realpath(dataset):
        raise InputError(f"{folder} is the dataset's own folder. Give the run one of its own.")
    has_state = resume and os.path.lexists(folder / STATE_NAME)
    if not (overwrite or has_state):
        _check_free(folder, resume)
    with locked_folder(folder):
        for name in (STATE_NAME, CHECKPOINT_NAME, PREVIEW_NAME):
            check_writable(folder / name)
        yield folder


def stored_state(folder: Path) -> State | None:
    """What a claimed folder holds to resume from. A job that is merely started again has none."""
    if os.path.lexists(folder / STATE_NAME):
        return load_state(folder / STATE_NAME)
    warnings.warn(f"{folder} holds no run to resume, so a new one starts.", NgpWarning, 3)
    return None


def _check_free(folder: Path, resume: bool) -> None:
    allow = "with --overwrite (in Python: overwrite=True)."
    if any(os.path.lexists(folder / name) for name in (CHECKPOINT_NAME, STATE_NAME)):
        if resume:
            raise InputError(f"Cannot resume {folder}: it has no {STATE_NAME}. Start another run.")
        raise InputError(
            f"{folder} already holds a run. Choose another folder, go on with --resume, or replace "
            f"it {allow}"
        )
    if os.path.lexists(folder / PREVIEW_NAME):
        raise InputError(
            f"Training would replace {folder / PREVIEW_NAME}. Choose another folder, or allow it "
            f"{allow}"
        )


class RunWriter:
    """Saves a run into `folder`, with a picture of one view's photo beside its render.

    `about` is kept beside the trainer's state. Unless `resumed`, a state there is another run's.
    """

    def __init__(
        self, folder: Path, held_out: Views, trained: Photos, about: State, resumed: bool
    ) -> None:
        self.folder, self._about, self._owns_state = folder, about, resumed
        try:
            views = held_out.select([0]).load() if held_out else trained
        except InputError:  # A damaged photo that is not trained on need not stop training.
            views = trained
        self._camera = thumbnail_camera(views.cameras[0], _PREVIEW_SIDE)
        width, height = self._camera.sizes[0].tolist()
        photo = photo_picture(views.image(0), "white").permute(2, 0, 1)
        self._photo = adaptive_avg_pool2d(photo, (height, width)).permute(1, 2, 0)
        self._due = time.monotonic() + _FIRST_SAVE_SECONDS

    def save_if_due(self, trainer: Trainer) -> None:
        """Save if the last time was long enough ago. Otherwise this only reads the clock."""
        if time.monotonic() >= self._due:
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Replace the state, the checkpoint and the preview, each atomically."""
        began, scene, checkpoint = time.monotonic(), trainer.scene, self.folder / CHECKPOINT_NAME
        check_finite(scene, checkpoint)
        # The state is whole in itself and goes first, so no checkpoint is left without one. The
        # checkpoint is smaller, and may still fit on a disk where the state does not.
        try:
            save_state(self._about | {"trainer": trainer.state_dict()}, self.folder / STATE_NAME)
        except InputError:
            if not self._owns_state:  # Resuming from it would put the replaced run back.
                (self.folder / STATE_NAME).unlink(missing_ok=True)
            save(scene, checkpoint)
            raise
        self._owns_state = True
        save(scene, checkpoint)
        rendered = scene.render(self._camera, preview=True)[0].cpu()
        write_image(self.folder / PREVIEW_NAME, torch.cat([self._photo, rendered], dim=1))
        now = time.monotonic()
        self._due = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)
