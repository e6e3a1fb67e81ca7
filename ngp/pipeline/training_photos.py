"""A scene's training photos, found again on disk."""

import os
import warnings

from ngp.errors import InputError, NgpWarning
from ngp.io.dataset import Dataset
from ngp.io.photos import Photos
from ngp.pipeline.provenance import given_centers, load_as_trained
from ngp.pipeline.scene import Scene


class TrainingPhotos:
    """Loads the photo of any of `scene.cameras`, if there is one.

    A `dataset` that is given must fit the scene. If the scene's own is gone or has changed, there
    is a warning and there are no photos.

    Attributes:
        dataset: The dataset, or None.
    """

    def __init__(self, scene: Scene, dataset: Dataset | str | os.PathLike[str] | None) -> None:
        self.dataset: Dataset | None = None
        if dataset is None and "dataset" not in scene.provenance:
            return
        try:
            found = dataset if isinstance(dataset, Dataset) else load_as_trained(scene, dataset)
            self._rows, self.dataset = _rows(scene, found), found
        except InputError as error:
            if dataset is not None:
                raise
            _warn(f"The mesh takes after the field's renders, for lack of photos. {error}")

    def __str__(self) -> str:
        return "the field's renders" if self.dataset is None else "photos"

    def load(self, index: int) -> Photos | None:
        if self.dataset is None:
            return None
        try:
            return self.dataset.train.select([self._rows[index]]).load()
        except InputError as error:
            _warn(f"The field's render stands in for a photo. {error}")
            return None


def _rows(scene: Scene, dataset: Dataset) -> list[int]:
    """Each camera's row among the training views. Training has left out those that were damaged."""
    listed, rows = iter(enumerate(dataset.train.cameras.centers)), []
    for center in given_centers(scene):
        same = (row for row, x in listed if (x - center).norm() <= 1e-4 * scene.bounds.radius)
        if (row := next(same, None)) is None:
            raise InputError(f"{dataset.source} does not have the training cameras of this run.")
        rows.append(row)
    return rows


def _warn(message: str) -> None:
    warnings.warn(message, NgpWarning, stacklevel=4)
