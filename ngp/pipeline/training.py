"""A whole training run: checks, loading, the loop with its progress bar, and saving."""

import math
import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.dataset import Dataset, load_dataset
from ngp.io.layouts import NeedsPosesError
from ngp.ops.backend import checked_device, current_backend
from ngp.pipeline.config_file import read_config
from ngp.pipeline.interrupts import deferred_interrupts
from ngp.pipeline.pose_estimation import estimate_poses
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.provenance import describe_run
from ngp.pipeline.resume import State, check_same, flat_settings, photo_marks
from ngp.pipeline.run_folder import POSED_NAME, RunWriter, claim_run_folder, stored_state
from ngp.pipeline.scene import Scene
from ngp.pipeline.train_config import TrainConfig
from ngp.pipeline.trainer import Trainer

__all__ = ["DEFAULT_SECONDS", "train"]

DEFAULT_SECONDS = 60.0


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
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    on_step: Callable[[Trainer], None] | None = None,
) -> Scene:
    """Fit a radiance field to the dataset's training views.

    Args:
        dataset: From `load_dataset`, or a path. Photos or a video without poses get them from
            `estimate_poses`, which keeps its result in `out`.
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
        resume: Go on with the run in `out`. `seconds` and `steps` are then its totals, and all that
            is not given stays as it was.
        overwrite: Replace a run that `out` already holds.
        progress: Report progress on stderr.
        on_step: Called on the training thread after each step, outside the time budget. It may
            render `trainer.scene`. If it raises `KeyboardInterrupt`, the run is saved as on Ctrl-C.

    Raises:
        InputError: Before training, if an argument, the dataset or the folder cannot be used.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, once the step is finished and the run is saved.
    """
    _check_settings(seconds, steps, seed)
    if resume and (overwrite or out is None):
        raise InputError("To resume, give the run's folder as out, and do not ask to overwrite it.")
    device = checked_device(device)
    if not isinstance(config, TrainConfig):
        config = TrainConfig() if config is None else read_config(TrainConfig, config)
    if isinstance(dataset, Dataset):
        if downscale is not None or holdout is not None:
            raise InputError("This dataset is loaded. Give downscale and holdout to load_dataset.")
        downscale, holdout = dataset.downscale, dataset.holdout
    source = dataset.source if isinstance(dataset, Dataset) else Path(dataset).expanduser()

    claim = nullcontext() if out is None else claim_run_folder(out, source, resume, overwrite)
    with claim as folder:
        run: dict[str, Any] = {"downscale": downscale, "holdout": holdout, "seed": seed}
        run["refine_poses"] = refine_poses or None
        state = stored_state(folder) if folder and resume else None
        if folder and state:
            check_same(folder, state["run"], run | flat_settings(config))
            run = dict(state["run"])
        if seconds is None and steps is None:
            seconds, steps = state["budget"] if state else (DEFAULT_SECONDS, None)

        if not isinstance(dataset, Dataset):
            dataset = _load(source, folder, run, overwrite=overwrite, progress=progress)
        photos = dataset.train.load()
        marks, seed = photo_marks(photos), int(run["seed"] or 0)
        if folder and state:
            check_same(folder, state["run"], marks)
        trainer = Trainer(
            photos,
            points=dataset.points,
            seconds=seconds,
            steps=steps,
            config=config,
            seed=seed,
            device=device,
            refine_poses=bool(run["refine_poses"]),
            state=state and state["trainer"],
        )
        if state and trainer.done:
            message = f"{folder} has used up its budget. To train on, give a larger total."
            warnings.warn(message, NgpWarning, stacklevel=2)
            seconds, steps = state["budget"]  # A total that is too small must not replace it.
        trainer.scene.provenance.update(describe_run(dataset, photos, trainer.config, seed))
        run |= {"downscale": dataset.downscale, "seed": seed, **marks}
        about: State = {"run": run | flat_settings(trainer.config), "budget": [seconds, steps]}
        writer = (
            None if folder is None else RunWriter(folder, dataset.test, photos, about, bool(state))
        )
        _run(trainer, writer, f"Training on {current_backend(device)}", progress, on_step)
    return trainer.scene


def _load(
    source: Path, folder: Path | None, run: dict[str, Any], *, overwrite: bool, progress: bool
) -> Dataset:
    try:
        return load_dataset(source, downscale=run["downscale"], holdout=run["holdout"])
    except NeedsPosesError as error:
        if folder is None:
            raise InputError(f"{source} has no poses yet. Give out, to keep them in.") from error
    posed = estimate_poses(source, folder / POSED_NAME, overwrite=overwrite, progress=progress)
    say(str(posed), enabled=progress)
    return load_dataset(posed.folder, downscale=run["downscale"], holdout=run["holdout"])


def _run(
    trainer: Trainer,
    writer: RunWriter | None,
    label: str,
    progress: bool,
    on_step: Callable[[Trainer], None] | None,
) -> None:
    def status() -> str:
        return f"step {trainer.n_steps}, PSNR {trainer.psnr:.2f} dB"

    with deferred_interrupts() as interrupts:
        with ProgressBar(label, status, enabled=progress) as bar:
            while not trainer.done and not interrupts:
                if writer:
                    writer.save_if_due(trainer)
                trainer.step()
                bar.update(trainer.progress)
                try:
                    if on_step:
                        on_step(trainer)
                except KeyboardInterrupt as interrupt:
                    interrupts.append(type(interrupt))
        if writer:
            writer.save(trainer)
    if interrupts:
        saved = writer and f"Saved step {trainer.n_steps} in {writer.folder}. Go on with --resume."
        raise interrupts[0](saved or "")


def _check_settings(seconds: float | None, steps: int | None, seed: int | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"seconds must be positive and finite, not {seconds}.")
    if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps}.")
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed}.")
