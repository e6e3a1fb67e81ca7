"""A whole training run: its folder, its photos, its trainer, and the loop of steps and saves."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError
from ngp.geometry.coverage import warn_of_gap
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.layouts import NeedsPosesError
from ngp.io.paths import absolute_path
from ngp.ops.core.backend import current_backend
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.ranks import (
    current_ranks,
    single_process,
    together,
    warn_of_idle_cores,
)
from ngp.pipeline.interrupts import Terminated, deferred_interrupts
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME
from ngp.pipeline.run.curves import check_tensorboard
from ngp.pipeline.run.folder import POSED_NAME, RunWriter, claim_run_folder
from ngp.pipeline.run.input_paths import find_inputs
from ngp.pipeline.run.resume import (
    Run,
    dataset_of_run,
)
from ngp.pipeline.scene.provenance import IGNORES_PROFILES, describe_data, ignoring_profiles
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import record_views
from ngp.pipeline.sfm.pose_estimation import estimate_poses
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.config_file import read_config
from ngp.pipeline.training.trainer import Trainer

_STEPS_PER_POLL = 8  # Several ranks ask each other only this often whether to stop or to save.


@together()
def train(
    dataset: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    downscale: int | None = None,
    holdout: int | None = None,
    config: TrainConfig | str | os.PathLike[str] | None = None,
    device: torch.device | str = "cpu",
    seed: int | None = None,
    refine_poses: bool = False,
    subject: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    progress: bool = True,
    on_step: Callable[[Trainer], None] | None = None,
) -> Scene:
    """Fit a radiance field to the dataset's training views.

    Under torchrun, or in a process group, all ranks must call it alike. They share the photos and
    each step's rays, the first one writes and prints, and each returns the same scene.

    Args:
        dataset: From `load_dataset`, or a path. Photos or a video without poses get them from
            `estimate_poses`, which keeps its result in `out`. With `resume`, a run folder stands
            for its own dataset and for `out`.
        out: The run folder, which is saved now and then, at the end, and on Ctrl-C or SIGTERM.
            By default nothing is written.
        seconds: Time for training, without loading and saving. Schedules stretch to it. With
            neither this nor `steps`, it is 60.
        steps: Optimizer steps. Given alone on a CPU, the same `seed` gives the same weights.
            Given with `seconds`, the first limit reached ends the run.
        downscale, holdout: For a path, as in `load_dataset`. Huge photos shrink by default.
        config: Settings, or the name of a preset, or a TOML file.
        device: "cpu", "cuda" or "cuda:N". The scene that is returned is there too.
        seed: For the initial weights and the choice of rays. By default 0.
        refine_poses: Correct the training cameras' poses along with the field.
        subject: Learn and keep only the thing that the photos circle, as in `Scene.subject`.
        resume: Go on with the run in `out`. `seconds` and `steps` are then its totals, and all that
            is not given stays as it was.
        overwrite: Replace a run that `out` already holds.
        tensorboard: Write training curves into `out`/logs. It needs the extra `logs`.
        progress: Report progress on stderr.
        on_step: Called on the training thread after each step, outside the time budget. It may
            render `trainer.scene`. If it raises `KeyboardInterrupt`, the run is saved as on Ctrl-C.
            Each rank calls its own, inside `single_process`.

    Raises:
        InputError: Before training, if an argument, the dataset or the folder cannot be used.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, once the step is finished and the run is saved.
    """
    _check_numbers(seconds, steps, seed)
    if resume:
        dataset, out = _what_to_resume(dataset, out, overwrite)
    folder = None if out is None else Path(out).expanduser()
    device = current_ranks().own_device(device)
    if tensorboard:
        check_tensorboard(folder)
    config_file = Path(config).expanduser() if isinstance(config, str | os.PathLike) else None
    if not isinstance(config, TrainConfig):
        config = TrainConfig() if config is None else read_config(TrainConfig, config)
    if isinstance(dataset, Dataset):
        if downscale is not None or holdout is not None:
            raise InputError("This dataset is loaded. Give downscale and holdout to load_dataset.")
        downscale, holdout = dataset.downscale, dataset.holdout
    source = dataset.source if isinstance(dataset, Dataset) else Path(dataset).expanduser()
    settings = {
        "downscale": downscale,
        "holdout": holdout,
        "seed": seed,
        "refine_poses": refine_poses or None,
        "subject": subject or None,
    }

    with claim_run_folder(folder, source, config_file, resume, overwrite):
        run = Run(folder, settings, config, (seconds, steps), resume)
        with current_ranks().pooled_warnings():
            if not isinstance(dataset, Dataset):
                dataset = _posed_dataset(source, run, overwrite, progress)
            if run.settings.get(IGNORES_PROFILES):
                dataset = ignoring_profiles(dataset)
            photos = PhotoShare.load(dataset.train)
            trainer = _make_trainer(run, dataset, photos, config, device)
        trainer.scene.provenance |= _provenance(run, source, dataset, photos, trainer.config)
        warn_of_gap(trainer.scene.upright_cameras)
        with closing(RunWriter(run, trainer, dataset.test, photos, tensorboard)) as writer:
            interrupt = _step_until_done(trainer, writer, progress, on_step)
    if interrupt:
        saved = f"Saved step {trainer.n_steps} in {folder}. Go on with --resume."
        raise interrupt(saved if folder else "")
    return trainer.scene


def _check_numbers(seconds: float | None, steps: int | None, seed: int | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"seconds must be positive and finite, not {seconds}.")
    if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps}.")
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed}.")


def _what_to_resume(
    dataset: Dataset | str | os.PathLike[str], out: str | os.PathLike[str] | None, overwrite: bool
) -> tuple[Dataset | str | os.PathLike[str], str | os.PathLike[str]]:
    """The dataset and the run folder. A run folder given as `dataset` stands for both."""
    if own_dataset := current_ranks().broadcast(lambda: dataset_of_run(dataset, out)):
        assert not isinstance(dataset, Dataset)
        dataset, out = own_dataset, dataset
    if overwrite or out is None:
        raise InputError("To resume, give the run's folder, and do not ask to overwrite it.")
    return dataset, out


def _posed_dataset(source: Path, run: Run, overwrite: bool, progress: bool) -> Dataset:
    """The dataset at `source`, or one that is made in the run's folder from its photos or video."""
    split = {key: run.settings[key] for key in ("downscale", "holdout")}
    try:
        return load_dataset(source, **split)
    except NeedsPosesError as error:
        if current_ranks().size > 1:
            raise InputError(
                f"{source} has no poses yet, and finding them is a job for one process. Run "
                "`ngp poses` first, and train on its result."
            ) from error
        if run.folder is None:
            raise InputError(f"{source} has no poses yet. Give out, to keep them in.") from error
    posed = estimate_poses(source, run.folder / POSED_NAME, overwrite=overwrite, progress=progress)
    say(str(posed), enabled=progress)
    return load_dataset(posed.folder, **split)


def _make_trainer(
    run: Run, dataset: Dataset, photos: PhotoShare, config: TrainConfig, device: torch.device
) -> Trainer:
    """A new one, or one that goes on from the run's stored state."""
    run.settings |= {"downscale": dataset.downscale, "seed": int(run.settings["seed"] or 0)}
    run.note_photos(photos)
    with run.restoring() as state:
        trainer = Trainer(
            photos,
            points=dataset.points,
            seconds=run.budget[0],
            steps=run.budget[1],
            config=config,
            seed=run.settings["seed"],
            device=device,
            refine_poses=bool(run.settings["refine_poses"]),
            subject=bool(run.settings["subject"]),
            state=state,
        )
    run.note_trainer(trainer)
    if device.type == "cpu":
        warn_of_idle_cores()
    return trainer


def _provenance(
    run: Run, source: Path, dataset: Dataset, photos: PhotoShare, config: TrainConfig
) -> dict[str, Any]:
    provenance = describe_data(dataset, photos.all_gather(list(photos.files)))
    provenance |= {"seed": run.settings["seed"], "config": asdict(config)}
    provenance["views"] = record_views(dataset, photos)
    if run.settings.get(IGNORES_PROFILES):
        provenance[IGNORES_PROFILES] = True
    if dataset.source != absolute_path(source):
        provenance["capture"] = str(absolute_path(source))
    elif run.folder and run.stored:
        provenance = find_inputs(run.folder / CHECKPOINT_NAME, {}) | provenance
    return provenance


def _step_until_done(
    trainer: Trainer, writer: RunWriter, progress: bool, on_step: Callable[[Trainer], None] | None
) -> type[KeyboardInterrupt] | None:
    """Train, and save now and then and at the end. Returns what interrupted it, if anything did."""

    def status() -> str:
        return f"step {trainer.n_steps}, PSNR {trainer.psnr:.2f} dB"

    ranks = current_ranks()
    label = f"Training on {current_backend(trainer.scene.device)}"
    label += f", {ranks.size} processes" if ranks.size > 1 else ""
    with deferred_interrupts(relayed=ranks.size > 1) as interrupts:
        with ProgressBar(label, status, enabled=progress) as bar:
            while not trainer.done:
                if ranks.size == 1 or trainer.n_steps % _STEPS_PER_POLL == 0:
                    stops, saves = ranks.all_gather_numbers(len(interrupts), writer.is_due)
                    if any(stops):
                        break
                    if any(saves):
                        writer.save()
                trainer.step()
                bar.update(trainer.progress)
                writer.note_step()
                try:
                    if on_step:
                        with single_process():
                            on_step(trainer)
                except KeyboardInterrupt as interrupt:
                    interrupts.append(type(interrupt))
        writer.save()
        stops, ends = ranks.all_gather_numbers(len(interrupts), Terminated in interrupts)
    if not any(stops):
        return None
    return interrupts[0] if interrupts else Terminated if any(ends) else KeyboardInterrupt
