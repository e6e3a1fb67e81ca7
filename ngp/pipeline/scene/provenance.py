"""What a scene remembers of its dataset: how to load it again, and its held-out cameras."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.image_file import ImageFile
from ngp.io.datasets.views import Views
from ngp.io.paths import exists
from ngp.pipeline.scene.base import SceneBase

# Set for a run from before checkpoint format 3. Its field has learned the photos' stored numbers,
# so it is scored against those, and trains on with them.
IGNORES_PROFILES = "ignores_color_profiles"
ONLY_SUBJECT = "only_subject"
HAD_BACKDROP = "had_backdrop"  # until it was cropped

# By EXIF orientation, the clockwise quarter turns that put a picture's top at the top.
_QUARTER_TURNS = {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}


def describe_data(dataset: Dataset, trained: list[ImageFile]) -> dict[str, Any]:
    """Its part of `Scene.provenance`. `trained` are the training views that loaded."""
    cameras = dataset.test.cameras
    return {
        "quarter_turns": quarter_turns(trained),
        "dataset": str(dataset.source),
        "downscale": dataset.downscale,
        "holdout": dataset.holdout,
        "test_cameras": {
            field.name: getattr(cameras, field.name).tolist()
            for field in fields(cameras)
            if len(cameras)
        },
    }


def quarter_turns(files: list[ImageFile]) -> list[int] | int:
    """For `rolled`, to set upright the photos that are stored sideways."""
    turns = [_QUARTER_TURNS.get(file.orientation, 0) for file in files]
    return turns if any(turns) else 0


def note_given_poses(scene: SceneBase) -> None:
    """Record where the dataset puts the cameras, before refinement moves them."""
    scene.provenance["given_centers"] = scene.cameras.centers.tolist()


def has_refined_poses(scene: SceneBase) -> bool:
    return "given_centers" in scene.provenance


def is_only_subject(scene: SceneBase) -> bool:
    """Whether it leaves out the surroundings that its photos show."""
    return ONLY_SUBJECT in scene.provenance


def is_from_cut_outs(scene: SceneBase) -> bool:
    """Whether its photos show an object alone, with its exact outline."""
    has_backdrop = scene.backdrop or scene.provenance.get(HAD_BACKDROP)
    return not (scene.bounds.contracted or has_backdrop or is_only_subject(scene))


def given_centers(scene: SceneBase) -> Tensor:
    """[N, 3], where the dataset puts the scene's cameras."""
    centers = scene.cameras.centers
    return (
        centers.new_tensor(scene.provenance["given_centers"])
        if has_refined_poses(scene)
        else centers
    )


def held_out_cameras(scene: SceneBase) -> Cameras:
    """The cameras of the views that were kept out of training. There may be none."""
    stored = scene.provenance.get("test_cameras")
    return Cameras(**stored) if stored else Cameras.concatenate([])


def load_as_trained(scene: SceneBase, dataset: Dataset | str | os.PathLike[str] | None) -> Dataset:
    """`dataset` with its colours read as in training, and from a path also scaled and split so.

    By default it is the scene's own.
    """
    provenance, fix = scene.provenance, "Say where it is with --scene (in Python: dataset=...)."
    if dataset is None:
        if "dataset" not in provenance:
            raise InputError(f"This scene does not record where its dataset is. {fix}")
        dataset = Path(provenance["dataset"])
        if not exists(dataset):
            raise InputError(f"{dataset}, this run's dataset, has been moved or deleted. {fix}")
    if not isinstance(dataset, Dataset):
        downscale, holdout = provenance.get("downscale", 1), provenance.get("holdout")
        dataset = load_dataset(dataset, downscale=downscale, holdout=holdout)
    return ignoring_profiles(dataset) if provenance.get(IGNORES_PROFILES) else dataset


def ignoring_profiles(dataset: Dataset) -> Dataset:
    def as_stored(views: Views) -> Views:
        files = tuple(replace(file, ignores_profile=True) for file in views.files)
        return replace(views, files=files)

    train, test, val = map(as_stored, (dataset.train, dataset.test, dataset.val))
    return replace(dataset, train=train, test=test, val=val)
