"""A scene's training photos, found again on disk."""

import math
import os
import warnings

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras
from ngp.io.dataset import Dataset
from ngp.io.photos import Photos
from ngp.io.views import Views
from ngp.pipeline.provenance import given_centers, load_as_trained
from ngp.pipeline.scene import Scene

_LARGEST_TWIST = 0.5  # 20 degrees, which is more than refinement turns a camera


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
            self._views = Views.concatenate([found.train, found.test])
            self._rows = _rows(scene, self._views.cameras)
            if 2 * len(self._rows) < len(scene.cameras):
                raise InputError(f"{found.source} does not have the training cameras of this run.")
            self.dataset = found
        except InputError as error:
            if dataset is not None:
                raise
            _warn(f"The mesh takes after the field's renders, for lack of photos. {error}")

    def __str__(self) -> str:
        return "the field's renders" if self.dataset is None else "photos"

    def load(self, index: int) -> Photos | None:
        if self.dataset is None or index not in self._rows:
            return None
        try:
            return self._views.select([self._rows[index]]).load()
        except InputError as error:
            _warn(f"The field's render stands in for a photo. {error}")
            return None

    def load_if_masked(self, index: int) -> Photos | None:
        if self.dataset is None or index not in self._rows:
            return None
        file = self._views.files[self._rows[index]]
        return self.load(index) if file.mask or file.inverted_mask else None


def _rows(scene: Scene, listed: Cameras) -> dict[int, int]:
    """The row in `listed` of each of the scene's cameras that is there. Poses identify them."""
    rows, turns = {}, listed.world_from_camera[:, :3, :3]
    for index, center in enumerate(given_centers(scene)):
        twists = (turns - scene.cameras.world_from_camera[index, :3, :3]).norm(dim=(1, 2))
        twists[(listed.centers - center).norm(dim=1) > 1e-4 * scene.bounds.radius] = math.inf
        if twists.min() < _LARGEST_TWIST:
            rows[index] = int(twists.argmin())
    return rows


def _warn(message: str) -> None:
    warnings.warn(message, NgpWarning, stacklevel=4)
