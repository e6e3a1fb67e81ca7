"""A scene's training photos, found again on disk."""

import os
import warnings
from dataclasses import replace

from ngp.errors import InputError, NgpWarning
from ngp.io.datasets.dataset import Dataset
from ngp.io.datasets.photos import Photos
from ngp.io.files.repairs import Repairs
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import load_as_trained
from ngp.pipeline.scene.view_records import find_views


class TrainingPhotos:
    """Loads the photo of any of `scene.cameras`, if there is one.

    A `dataset` that is given must fit the scene. Of the scene's own, photos that are gone or have
    changed are left out, with a warning.

    Attributes:
        dataset: The dataset, with the scene's held-out views as `test`, or None.
    """

    def __init__(self, scene: SceneBase, dataset: Dataset | str | os.PathLike[str] | None) -> None:
        self.dataset: Dataset | None = None
        if dataset is None and not scene.provenance.keys() & {"dataset", "views"}:
            return
        try:
            self._find(scene, load_as_trained(scene, dataset), is_given=dataset is not None)
        except InputError as error:
            if dataset is not None:
                raise
            _warn(f"The field's renders stand in for the photos. {error}")

    def _find(self, scene: SceneBase, dataset: Dataset, is_given: bool) -> None:
        trained, held_out = find_views(scene, dataset)
        if not trained.is_of_the_run:
            raise InputError(f"{dataset.source} does not have the training cameras of this run.")
        self._views, self._rows = trained.views, dict(trained.rows)
        repairs, stand_in = Repairs(dataset.source), "the field's renders stand in for"
        for index in trained.missing:
            repairs.note(f"{stand_in} missing photos", trained.name(index))
        for index, what in trained.changes():
            subject = "photos that" if what == "photos" else "photos whose cameras"
            changed, name = f"{subject} have changed since training", trained.name(index)
            if is_given and index not in trained.moved:
                repairs.note(f"used {changed}", name)
                continue
            del self._rows[index]
            fix = "" if index in trained.moved else " (to use them, give the dataset as --scene)"
            repairs.note(f"{stand_in} {changed}{fix}", name)
        repairs.warn()
        rows = (row for i, row in sorted(held_out.rows.items()) if i not in held_out.moved)
        self.dataset = replace(dataset, test=self._views.select(rows))

    def __str__(self) -> str:
        return "photos" if self.dataset and self._rows else "the field's renders"

    def __contains__(self, index: int) -> bool:
        return self.dataset is not None and index in self._rows

    def load(self, index: int) -> Photos | None:
        if index not in self:
            return None
        try:
            return self._views.select([self._rows[index]]).load()
        except InputError as error:
            _warn(f"The field's render stands in for a photo. {error}")
            return None


def _warn(message: str) -> None:
    warnings.warn(message, NgpWarning, stacklevel=4)
