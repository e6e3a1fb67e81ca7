"""The folder that training writes: a checkpoint, a state to resume from, results, a preview."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import Views
from ngp.io.files.atomic import check_writable, remove_partial_files
from ngp.io.files.outputs import check_not_inputs, claim_folder
from ngp.io.images.codec import write_image
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, check_finite, save
from ngp.pipeline.run.curves import Curves, event_files
from ngp.pipeline.run.input_paths import INPUTS_NAME
from ngp.pipeline.run.inputs import dataset_files
from ngp.pipeline.run.results import RESULTS_NAME, read_results, write_results
from ngp.pipeline.run.resume import STATE_NAME, State, load_state, save_state
from ngp.pipeline.scene.pictures import photo_picture, shrunk, thumbnail_camera
from ngp.pipeline.training.trainer import Trainer

__all__ = [
    "POSED_NAME",
    "PREVIEW_NAME",
    "VIDEO_NAME",
    "RunWriter",
    "claim_run_folder",
    "stored_state",
]

PREVIEW_NAME = "preview.png"
VIDEO_NAME = "orbit.mp4"
POSED_NAME = "scene"  # the dataset made from photos or a video without poses

_REPLACED_NAMES = STATE_NAME, CHECKPOINT_NAME, PREVIEW_NAME, RESULTS_NAME
_PREVIEW_SIDE = 320
_FIRST_SAVE_SECONDS = 5.0
_SAVE_SECONDS = 15.0
# On a slow disk the interval stretches, so that saving takes no more than this share of the time.
_SAVE_SHARE = 0.02


@contextmanager
def claim_run_folder(
    path: str | os.PathLike[str], dataset: Path, config: Path | None, resume: bool, overwrite: bool
) -> Iterator[Path]:
    """Hold the folder, or raise `InputError` if it is not writable, in use or has files to keep."""
    folder = Path(path).expanduser()
    if os.path.realpath(folder) == os.path.realpath(dataset):
        raise InputError(f"{folder} is the dataset's own folder. Give the run one of its own.")
    files = [folder / name for name in _REPLACED_NAMES]
    with claim_folder(folder):
        check_not_inputs(files, chain([config] if config else [], dataset_files(dataset)))
        if not overwrite:
            _check_nothing_is_lost(folder, resume)
        for file in (*files, folder / INPUTS_NAME):
            if overwrite and file.is_symlink() and file.exists():
                raise InputError(
                    f"{file} is a link, and {file.resolve()} is not this folder's to replace. "
                    "Remove the link, or choose another folder."
                )
            check_writable(file)
            remove_partial_files(file)
        yield folder


def stored_state(folder: Path) -> State | None:
    """What a claimed folder holds to resume from. A job that is merely started again has none."""
    if os.path.lexists(folder / STATE_NAME):
        return load_state(folder / STATE_NAME)
    warnings.warn(f"{folder} holds no run to resume, so a new one starts.", NgpWarning, 6)
    return None


def _check_nothing_is_lost(folder: Path, resume: bool) -> None:
    at_risk = [name for name in _REPLACED_NAMES if os.path.lexists(folder / name)]
    if resume and STATE_NAME in at_risk:
        at_risk = [name for name in at_risk if name == RESULTS_NAME]
    if read_results(folder):  # Ours, and of no use without their run.
        at_risk.remove(RESULTS_NAME)
    if not at_risk:
        return
    if at_risk[0] not in (STATE_NAME, CHECKPOINT_NAME):
        cause = f"Training would replace {folder / at_risk[0]}. Move that away"
    elif resume:
        raise InputError(f"Cannot resume {folder}: it has no {STATE_NAME}. Start another run.")
    else:
        cause = f"{folder} already holds a run. Go on with --resume"
    raise InputError(
        f"{cause}, choose another folder, or replace it with --overwrite (in Python: "
        "overwrite=True)."
    )


class RunWriter:
    """Saves a run into `folder`, with a picture of one view's photo beside its render.

    `about` is kept beside the trainer's state, and `facts` go into the results. Unless `resumed`,
    a state and curves that are there are another run's.
    """

    def __init__(
        self,
        folder: Path,
        held_out: Views,
        trained: Photos,
        about: State,
        facts: dict[str, Any],
        resumed: bool,
    ) -> None:
        self.folder, self._about, self._facts, self._owns_state = folder, about, facts, resumed
        self._replaced_curves = [] if resumed else event_files(folder)
        self.curves: Curves | None = None
        try:
            views = held_out.select([0]).load() if held_out else trained
        except InputError:  # A damaged photo that is not trained on need not stop training.
            views = trained
        self._camera = thumbnail_camera(views.cameras[0], _PREVIEW_SIDE)
        self._photo = shrunk(photo_picture(views.image(0), "white"), self._camera)
        self._due = time.monotonic() + _FIRST_SAVE_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether the last save was long enough ago."""
        return time.monotonic() >= self._due

    def save(self, trainer: Trainer, state: State, began: float) -> None:
        """Replace each file atomically. Gathering the trainer's `state` `began` at that time."""
        scene, checkpoint = trainer.scene, self.folder / CHECKPOINT_NAME
        check_finite(scene, checkpoint)
        # The state is whole in itself and goes first, so no checkpoint is left without one. The
        # checkpoint is smaller, and may still fit on a disk where the state does not.
        try:
            save_state(self._about | {"trainer": state}, self.folder / STATE_NAME)
        except InputError:
            if not self._owns_state:  # Resuming from it would put the replaced run back.
                (self.folder / STATE_NAME).unlink(missing_ok=True)
            save(scene, checkpoint)
            raise
        self._owns_state = True
        save(scene, checkpoint)
        write_results(self.folder, trainer, self._facts)
        rendered = scene.render(self._camera, preview=True)[0].cpu()
        preview = torch.cat([self._photo, rendered], dim=1)
        write_image(self.folder / PREVIEW_NAME, preview)
        while self._replaced_curves:
            self._replaced_curves.pop().unlink(missing_ok=True)
        if self.curves:
            self.curves.note_save(trainer, preview)
        now = time.monotonic()
        self._due = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)
