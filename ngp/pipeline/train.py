"""A whole training run: its checks, its folder and its photos, up to the loop."""

import math
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.layouts import NeedsPosesError
from ngp.io.paths import absolute_path, exists
from ngp.ops.core.backend import current_backend
from ngp.pipeline.distributed.collectives import Ranks
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.ranks import current_ranks, together
from ngp.pipeline.distributed.replicas import check_alike
from ngp.pipeline.progress import say
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, is_run, load
from ngp.pipeline.run.curves import Curves, check_tensorboard
from ngp.pipeline.run.folder import POSED_NAME, RunWriter, claim_run_folder, stored_state
from ngp.pipeline.run.input_paths import find_inputs
from ngp.pipeline.run.resume import (
    STATE_NAME,
    State,
    check_same,
    check_same_photos,
    flat_settings,
    photo_marks,
    restoring,
)
from ngp.pipeline.scene.provenance import IGNORES_PROFILES, describe_run, ignoring_profiles
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import record_views
from ngp.pipeline.sfm.pose_estimation import estimate_poses
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.config_file import read_config
from ngp.pipeline.training.trainer import Trainer
from ngp.pipeline.training_loop import run_to_the_end

__all__ = ["DEFAULT_SECONDS", "train"]

DEFAULT_SECONDS = 60.0

_SAME_DATASET = "Give each the same dataset."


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
    _check_settings(seconds, steps, seed)
    ranks = current_ranks()
    if own_dataset := ranks.broadcast(lambda: _dataset_of_run(dataset, out) if resume else None):
        assert not isinstance(dataset, Dataset)
        dataset, out = own_dataset, dataset
    if resume and (overwrite or out is None):
        raise InputError("To resume, give the run's folder, and do not ask to overwrite it.")
    if tensorboard and out is None:
        raise InputError("Training curves go into the run's folder. Give it as out.")
    device = ranks.own_device(device)
    if tensorboard and ranks.is_first:
        check_tensorboard()
    config_file = Path(config).expanduser() if isinstance(config, str | os.PathLike) else None
    if not isinstance(config, TrainConfig):
        config = TrainConfig() if config is None else read_config(TrainConfig, config)
    if isinstance(dataset, Dataset):
        if downscale is not None or holdout is not None:
            raise InputError("This dataset is loaded. Give downscale and holdout to load_dataset.")
        downscale, holdout = dataset.downscale, dataset.holdout
    source = dataset.source if isinstance(dataset, Dataset) else Path(dataset).expanduser()

    run: dict[str, Any] = {"downscale": downscale, "holdout": holdout, "seed": seed}
    run["refine_poses"] = refine_poses or None
    given = {"seconds": seconds, "steps": steps, "resume": resume, "saving": out is not None}
    check_alike(ranks, given | run | flat_settings(config), "Start each with the same arguments.")

    with ExitStack() as held:
        folder = None if out is None else Path(out).expanduser()
        if folder and ranks.is_first:
            held.enter_context(claim_run_folder(folder, source, config_file, resume, overwrite))
        state = ranks.broadcast(lambda: stored_state(folder) if folder and resume else None)
        if folder and state:
            check_same(folder, state["run"], run | flat_settings(config))
            run = dict(state["run"])
        if seconds is None and steps is None:
            seconds, steps = state["budget"] if state else (DEFAULT_SECONDS, None)

        with ranks.pooled_warnings():
            if not isinstance(dataset, Dataset):
                dataset = _load(source, folder, run, ranks, overwrite=overwrite, progress=progress)
            if run.get(IGNORES_PROFILES):
                dataset = ignoring_profiles(dataset)
            check_alike(ranks, {"number of photos": len(dataset.train)}, _SAME_DATASET)
            photos = PhotoShare.load(dataset.train, ranks)
            marks, seed = photo_marks(photos), int(run["seed"] or 0)
            check_alike(ranks, marks, _SAME_DATASET)
            if folder and state:
                check_same_photos(folder, state, photos, marks)
            with restoring(folder, state):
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
                warnings.warn(message, NgpWarning, stacklevel=3)
                seconds, steps = state["budget"]  # A total that is too small must not replace it.
            if ranks.size > 1 and device.type == "cpu":
                _warn_of_idle_cores()
        provenance = describe_run(dataset, photos.outlines(), trainer.config, seed)
        provenance["views"] = record_views(dataset, photos)
        if run.get(IGNORES_PROFILES):
            provenance[IGNORES_PROFILES] = True
        if dataset.source != absolute_path(source):
            provenance["capture"] = str(absolute_path(source))
        elif folder and state:
            provenance = find_inputs(folder / CHECKPOINT_NAME, {}) | provenance
        trainer.scene.provenance.update(provenance)

        writer, backend = None, current_backend(device)
        if folder and ranks.is_first:
            run |= {"downscale": dataset.downscale, "seed": seed, **marks}
            about: State = {"run": run | flat_settings(trainer.config), "budget": [seconds, steps]}
            budget = {"seconds": seconds, "steps": steps}
            facts = {"budget": budget, "backend": backend, "n_ranks": ranks.size}
            writer = RunWriter(folder, dataset.test, photos, about, facts, bool(state))
            if tensorboard:
                writer.curves = held.enter_context(closing(Curves(folder, trainer)))
        label = f"Training on {backend}" + (f", {ranks.size} processes" if ranks.size > 1 else "")
        run_to_the_end(trainer, ranks, folder, writer, label, progress, on_step)
    return trainer.scene


def _dataset_of_run(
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


def _load(
    source: Path,
    folder: Path | None,
    run: dict[str, Any],
    ranks: Ranks,
    *,
    overwrite: bool,
    progress: bool,
) -> Dataset:
    try:
        return load_dataset(source, downscale=run["downscale"], holdout=run["holdout"])
    except NeedsPosesError as error:
        if ranks.size > 1:
            raise InputError(
                f"{source} has no poses yet, and finding them is a job for one process. Run "
                "`ngp poses` first, and train on its result."
            ) from error
        if folder is None:
            raise InputError(f"{source} has no poses yet. Give out, to keep them in.") from error
    posed = estimate_poses(source, folder / POSED_NAME, overwrite=overwrite, progress=progress)
    say(str(posed), enabled=progress)
    return load_dataset(posed.folder, downscale=run["downscale"], holdout=run["holdout"])


def _warn_of_idle_cores() -> None:
    """Torchrun sets OMP_NUM_THREADS=1 where it is unset, which no worker can tell from a wish."""
    n_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    n_each = n_cores // int(os.environ.get("LOCAL_WORLD_SIZE", n_cores))
    if torch.get_num_threads() == 1 < n_each:
        warnings.warn(
            f"Each process has one thread, on a machine of {n_cores} cores. To use them all, set "
            f"OMP_NUM_THREADS={n_each} for torchrun.",
            NgpWarning,
            stacklevel=2,
        )


def _check_settings(seconds: float | None, steps: int | None, seed: int | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"seconds must be positive and finite, not {seconds}.")
    if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps}.")
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed}.")
