"""What a scene remembers of its dataset: how to load it again, and its held-out cameras."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry.cameras import Cameras
from ngp.io.dataset import Dataset, load_dataset
from ngp.io.photos import Photos
from ngp.io.views import Views
from ngp.pipeline.scene import Scene
from ngp.pipeline.train_config import TrainConfig

__all__ = [
    "describe_run",
    "given_centers",
    "has_refined_poses",
    "held_out_cameras",
    "load_as_trained",
    "note_given_poses",
    "reload_dataset",
]


# By EXIF orientation, the clockwise quarter turns that put a picture's top at the top.
_QUARTER_TURNS = {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}


def describe_run(
    dataset: Dataset, photos: Photos, config: TrainConfig, seed: int
) -> dict[str, Any]:
    """The plain values for `Scene.provenance`. `photos` are the training views that loaded."""
    cameras, turns = dataset.test.cameras, _quarter_turns(dataset.train, photos.cameras)
    return {
        "quarter_turns": turns if any(turns) else 0,
        "dataset": str(dataset.source),
        "downscale": dataset.downscale,
        "holdout": dataset.holdout,
        "seed": seed,
        "config": dataclasses.asdict(config),
        "test_cameras": {
            field.name: getattr(cameras, field.name).tolist()
            for field in dataclasses.fields(cameras)
            if len(cameras)
        },
    }


def _quarter_turns(views: Views, loaded: Cameras) -> list[int]:
    """For each of the `loaded` cameras. Damaged images have dropped out, so poses identify them."""
    listed, kept = (c.world_from_camera.flatten(1).tolist() for c in (views.cameras, loaded))
    file_at = dict(zip(map(tuple, listed), views.files, strict=True))
    return [_QUARTER_TURNS.get(file_at[tuple(pose)].orientation, 0) for pose in kept]


def note_given_poses(scene: Scene) -> None:
    """Record where the dataset puts the cameras, before refinement moves them."""
    scene.provenance["given_centers"] = scene.cameras.centers.tolist()


def has_refined_poses(scene: Scene) -> bool:
    return "given_centers" in scene.provenance


def given_centers(scene: Scene) -> Tensor:
    """[N, 3], where the dataset puts the scene's cameras."""
    centers = scene.cameras.centers
    return (
        centers.new_tensor(scene.provenance["given_centers"])
        if has_refined_poses(scene)
        else centers
    )


def held_out_cameras(scene: Scene) -> Cameras:
    """The cameras of the views that were kept out of training. There may be none."""
    fields = scene.provenance.get("test_cameras")
    return Cameras(**fields) if fields else Cameras.concatenate([])


def load_as_trained(scene: Scene, path: str | os.PathLike[str] | None) -> Dataset:
    """The dataset, scaled and split as it was for training, from `path` or from where it was."""
    fix = "Say where it is with --scene (in Python: dataset=...)."
    if path is None:
        if "dataset" not in scene.provenance:
            raise InputError(f"This scene does not record its dataset. {fix}")
        path = Path(scene.provenance["dataset"])
        if not path.exists():
            raise InputError(f"{path}, the dataset of this run, has been moved or deleted. {fix}")
    downscale, holdout = scene.provenance.get("downscale", 1), scene.provenance.get("holdout")
    return load_dataset(path, downscale=downscale, holdout=holdout)


def reload_dataset(scene: Scene, path: str | os.PathLike[str] | None = None) -> Dataset:
    """`load_as_trained`, with a warning if the dataset has other cameras."""
    dataset = load_as_trained(scene, path)
    trained, found = given_centers(scene), dataset.train.cameras.centers
    tolerance = 1e-4 * scene.bounds.radius
    if len(trained) != len(found) or not torch.allclose(trained, found, rtol=0, atol=tolerance):
        warnings.warn(
            f"{dataset.source} does not have the training cameras of this run. If it is another "
            "dataset, or its images have changed, the scores mean little.",
            NgpWarning,
            stacklevel=2,
        )
    return dataset
