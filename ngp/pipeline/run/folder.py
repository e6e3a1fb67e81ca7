"""The folder that training writes: a checkpoint, a state to resume from, results, a preview."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import torch

from ngp.errors import InputError
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import Views
from ngp.io.files.atomic import FileInUseError, check_writable, remove_partial_files
from ngp.io.files.outputs import check_not_inputs, claim_folder
from ngp.io.images.codec import write_image
from ngp.pipeline.distributed.ranks import current_ranks, own_rank
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, check_finite, save
from ngp.pipeline.run.curves import Curves, event_files
from ngp.pipeline.run.input_paths import INPUTS_NAME
from ngp.pipeline.run.inputs import dataset_files
from ngp.pipeline.run.results import RESULTS_NAME, read_results, write_results
from ngp.pipeline.run.resume import STATE_NAME, Run, State, save_state
from ngp.pipeline.scene.pictures import photo_picture, shrunk, thumbnail_camera
from ngp.pipeline.training.trainer import Trainer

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
    folder: Path | None, dataset: Path, config: Path | None, resume: bool, overwrite: bool
) -> Iterator[None]:
    """Hold the folder, or raise `InputError` if it is not writable, in use or has files to keep."""
    if folder is None or own_rank():
        yield
        return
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
        yield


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
    """Saves a run that has a folder, with a picture of one view's photo beside its render.

    All ranks make one and call it alike. Only the first one's writes.
    """

    def __init__(
        self, run: Run, trainer: Trainer, held_out: Views, trained: Photos, tensorboard: bool
    ) -> None:
        self._run, self._trainer, self._curves, self._due = run, trainer, None, math.inf
        self._folder = None if own_rank() else run.folder
        if self._folder is None:
            return
        # Unless the run is resumed, a state and curves that are there are another run's.
        self._owns_state = run.stored is not None
        self._replaced_curves = [] if run.stored else event_files(self._folder)
        try:
            views = held_out.select([0]).load() if held_out else trained
        except InputError:  # A damaged photo that is not trained on need not stop training.
            views = trained
        self._camera = thumbnail_camera(views.cameras[0], _PREVIEW_SIDE)
        self._photo = shrunk(photo_picture(views.image(0), "white"), self._camera)
        self._curves = Curves(self._folder, trainer) if tensorboard else None
        self._due = time.monotonic() + _FIRST_SAVE_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether the last save was long enough ago."""
        return time.monotonic() >= self._due

    def note_step(self) -> None:
        if self._curves:
            self._curves.note_step(self._trainer)

    def save(self) -> None:
        """Replace each file atomically."""
        if self._run.folder is None:
            return
        began, state = time.monotonic(), self._run.state_dict(self._trainer)
        if self._folder:
            self._write(self._folder, state)
            now = time.monotonic()
            self._due = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)
        current_ranks().barrier()

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    def _write(self, folder: Path, state: State) -> None:
        scene, checkpoint = self._trainer.scene, folder / CHECKPOINT_NAME
        check_finite(scene, checkpoint)
        # The state is whole in itself and goes first, so no checkpoint is left without one. The
        # checkpoint is smaller, and may still fit on a disk where the state does not.
        try:
            save_state(state, folder / STATE_NAME)
        except InputError:
            if not self._owns_state:  # Resuming from it would put the replaced run back.
                (folder / STATE_NAME).unlink(missing_ok=True)
            save(scene, checkpoint)
            raise
        self._owns_state = True
        save(scene, checkpoint)
        write_results(folder, self._trainer, self._run.budget)
        rendered = scene.render(self._camera, preview=True)[0].cpu()
        preview = torch.cat([self._photo, rendered], dim=1)
        with suppress(FileInUseError):  # Looking at the preview must not end the training.
            write_image(folder / PREVIEW_NAME, preview)
        while self._replaced_curves:
            self._replaced_curves.pop().unlink(missing_ok=True)
        if self._curves:
            self._curves.note_save(self._trainer, preview)
