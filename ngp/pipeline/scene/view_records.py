"""Which photos a run trained on and which it held out, and finding them again in its dataset.

A dataset may have lost, gained or changed photos since. Splitting it anew would then score views
that were trained on, so each view is looked up by its pose and its name.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.geometry import Cameras
from ngp.io.datasets.dataset import Dataset
from ngp.io.datasets.image_file import ImageFile
from ngp.io.datasets.views import Views, map_on_threads
from ngp.io.files.repairs import Repairs
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import (
    given_centers,
    has_refined_poses,
    held_out_cameras,
    load_as_trained,
)

Record = dict[str, Any]  # a view's `name`, and the checksums of its `files` and its `pixels`

_ROW_STRIDE = 4
_TOLERANCE = 1e-4  # of lenses, and of positions in radii of the subject
_ROUNDING = 1e-6  # A few units in the last place of float32.
# Distances between rotation matrices: 0.04 degrees, and 20, which is more than refinement turns.
_GIVEN_TWIST, _REFINED_TWIST = 1e-3, 0.5


def record_views(dataset: Dataset, photos: PhotoShare) -> dict[str, list[Record]]:
    """A record for each of a scene's training and held-out cameras, alike on all ranks."""

    def trained(index: int) -> Record:
        usable = None if photos.usable is None else photos.part(photos.usable, index).numpy()
        return _record(photos.files[index], _pixel_checksum(photos.image(index).numpy(), usable))

    def held_out(file: ImageFile) -> Record:
        # Decoding a test set that is larger than the training set would hold up the start.
        is_quick = len(dataset.test) <= len(dataset.train)
        return _record(file, _decoded_checksum(file) if is_quick else None)

    train = photos.all_gather(map_on_threads(trained, range(len(photos))))
    test = photos.ranks.broadcast(lambda: map_on_threads(held_out, dataset.test.files))
    return {"train": train, "test": test}


class FoundViews:
    """One split of a run's views, among the `views` that its dataset has now.

    Attributes:
        rows: The row in `views` of each view that is there, by its index in the split.
        moved: The indices of those whose pose is another.
    """

    def __init__(
        self, scene: SceneBase, split: str, views: Views, is_free: NDArray[np.bool_]
    ) -> None:
        """Find the views by their poses, among the rows that are free, which they then are not."""
        is_train = split == "train"
        self._cameras = scene.cameras if is_train else held_out_cameras(scene)
        # Up to format 2 there are no records, and poses alone identify the views.
        self._records = _records(scene, split, len(self._cameras))
        self._downscale = scene.provenance.get("downscale")  # A bare `Trainer` is not told it.
        self._names = np.array([_public_name(name) for name in views.names])
        self.views, self.rows, self.moved = views, dict[int, int](), set[int]()

        centers, rotations = views.cameras.centers, views.cameras.world_from_camera[:, :3, :3]
        largest_twist = _REFINED_TWIST if is_train and has_refined_poses(scene) else _GIVEN_TWIST
        for index, center in enumerate(given_centers(scene) if is_train else self._cameras.centers):
            twists = (rotations - self._cameras.world_from_camera[index, :3, :3]).norm(dim=(1, 2))
            is_near = (centers - center).norm(dim=1) <= _TOLERANCE * scene.bounds.radius
            if (fits := is_free & (is_near & (twists < largest_twist)).numpy()).any():
                is_named = self._names == self.name(index)
                self.rows[index] = int(np.where(fits, twists.numpy() - is_named, np.inf).argmin())
                is_free[self.rows[index]] = False

    def find_moved(self, is_free: NDArray[np.bool_]) -> None:
        """Find the views that are still missing by their names."""
        for index in self.missing:
            if (fits := is_free & (self._names == self.name(index))).any():
                self.rows[index] = int(fits.argmax())
                is_free[self.rows[index]] = False
                self.moved.add(index)

    def __len__(self) -> int:
        return len(self._cameras)

    @property
    def missing(self) -> list[int]:
        return [index for index in range(len(self)) if index not in self.rows]

    @property
    def is_of_the_run(self) -> bool:
        """Whether at least half of the views are there, with their poses."""
        return 2 * (len(self.rows) - len(self.moved)) >= len(self)

    def name(self, index: int) -> str:
        if self._records or index not in self.rows:
            return _name(self._records, index)
        return str(self._names[self.rows[index]])

    def changes(self) -> Iterator[tuple[int, str]]:
        """The index of each view that is not as it was in training, and what differs."""
        for index, row in sorted(self.rows.items()):
            if index in self.moved or not self._has_same_lens(index, row):
                yield index, "cameras"
            elif self._records and not self._is_same_photo(self._records[index], row):
                yield index, "photos"

    def has_photo_of(self, file: ImageFile) -> bool:
        """Whether `file` is one of these views' as it was in training, under whichever name."""
        checksum = _file_checksum(file)
        return any(record["files"] == checksum for record in self._records)

    def _has_same_lens(self, index: int, row: int) -> bool:
        was, now, file = self._cameras[index], self.views.cameras[row], self.views.files[row]
        by_focal_length = file.downscale * float(now.intrinsics[0, 0] / was.intrinsics[0, 0])
        ratio = file.downscale / (self._downscale or max(1, round(by_focal_length)))
        if ratio == 1 and not was.sizes.equal(now.sizes):
            return False
        return torch.allclose(_lens(was, 1), _lens(now, ratio), _TOLERANCE, _TOLERANCE)

    def _is_same_photo(self, record: Record, row: int) -> bool:
        # Decoders differ between versions, and files by their tags alone: either sum will do.
        file = replace(self.views.files[row], downscale=self._downscale or 1)
        if record["files"] == _file_checksum(file):
            return True
        return record["pixels"] is not None and record["pixels"] == _decoded_checksum(file)


def find_views(scene: SceneBase, dataset: Dataset) -> tuple[FoundViews, FoundViews]:
    """The scene's training and held-out views, in rows of the dataset's train, test and val."""
    views = Views.concatenate([dataset.train, dataset.test, dataset.val])
    is_free = np.ones(len(views), np.bool_)
    trained, held_out = (FoundViews(scene, split, views, is_free) for split in ("train", "test"))
    # Names count last, since a deleted photo's may have gone to the next one.
    trained.find_moved(is_free)
    held_out.find_moved(is_free)
    return trained, held_out


def views_to_score(scene: SceneBase, dataset: Dataset | str | os.PathLike[str] | None) -> Dataset:
    """`evaluate`'s dataset, with the views to score as `test`. What has changed is warned of."""
    is_loaded = isinstance(dataset, Dataset)
    dataset = load_as_trained(scene, dataset)
    trained, held_out = find_views(scene, dataset)
    if is_loaded and not trained.is_of_the_run:
        return dataset
    repairs = Repairs(dataset.source)
    rows = list(range(len(dataset.train), len(dataset.train) + len(dataset.test)))
    # A dataset may list an image for both training and scoring, which then has two rows.
    seen = set(trained.rows.values())
    is_same_split = dataset.holdout == scene.provenance.get("holdout")
    if is_same_split and dataset.holdout and (not is_loaded or seen.intersection(rows)):
        rows = [row for _, row in sorted(held_out.rows.items())]
        seen |= {
            held_out.rows[index]
            for index in held_out.moved
            if trained.has_photo_of(held_out.views.files[held_out.rows[index]])
        }
    for row in sorted(seen.intersection(rows)):
        what = "scored" if is_loaded else "did not score"
        repairs.note(f"{what} views that were trained on", trained.views.files[row].name)
    if not is_loaded:
        rows = [row for row in rows if row not in seen]
        for found, noun in ((trained, "training"), (held_out, "held-out")):
            for index in found.missing:
                repairs.note(f"{noun} views of this run are missing", found.name(index))
    for found, noun in ((trained, "training"), (held_out, "held-out")):
        for index, what in found.changes():
            if what == "cameras":
                note = f"does not have the {noun} cameras of this run, so scores may mean little"
            else:
                note = f"{noun} photos have changed since training, so scores may mean little"
            repairs.note(note, found.name(index))
    repairs.warn()
    if not rows and len(held_out):
        raise InputError(
            f"{dataset.source} has none of the views that this run held out. Put them back, or say "
            "where its dataset is with --scene (in Python: dataset=...)."
        )
    return replace(dataset, test=trained.views.select(rows))


def was_trained_with(scene: SceneBase, cameras: Cameras) -> bool:
    """Whether `cameras` are the scene's as its dataset gave them, but for rounding."""
    if not scene.cameras.sizes.equal(cameras.sizes):
        return False
    shifts = (cameras.centers - given_centers(scene)).norm(dim=1)
    twists = (cameras.world_from_camera - scene.cameras.world_from_camera)[:, :3, :3]
    largest_twist = _REFINED_TWIST if has_refined_poses(scene) else _ROUNDING
    return bool(
        shifts.max() <= _ROUNDING * scene.bounds.radius
        and twists.norm(dim=(1, 2)).max() <= largest_twist
        and torch.allclose(_lens(scene.cameras, 1), _lens(cameras, 1), _ROUNDING, _ROUNDING)
    )


def view_names(scene: SceneBase, split: str, n_views: int) -> list[str]:
    """What the checkpoint alone knows the views of "train" or "test" by."""
    records = _records(scene, split, n_views)
    return [_name(records, index) for index in range(n_views)]


def training_names(scene: SceneBase) -> list[str]:
    """The name of each of `scene.cameras`' photos, or its number where the run has no names."""
    records = _records(scene, "train", len(scene.cameras))
    return [_name(records, index) for index in range(len(scene.cameras))]


def _records(scene: SceneBase, split: str, n_views: int) -> list[Record]:
    records = scene.provenance.get("views", {}).get(split, [])
    return records if len(records) == n_views else []  # The caller may replace `scene.cameras`.


def _name(records: list[Record], index: int) -> str:
    return str(records[index]["name"]) if records else f"number {index + 1}"


def _record(file: ImageFile, pixels: str | None) -> Record:
    return {"name": _public_name(file.name), "files": _file_checksum(file), "pixels": pixels}


def _public_name(name: str) -> str:
    """Without the folders of an image that lies outside its dataset."""
    is_outside = PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts
    return PurePosixPath(name).name if is_outside else name


def _lens(camera: Cameras, scale: float) -> torch.Tensor:
    parts = camera.intrinsics * scale, camera.distortion, camera.fisheye
    return torch.cat([part.flatten().double() for part in parts])


def _file_checksum(file: ImageFile) -> str:
    """Of the image and its masks. Scores and meshes do not depend on depth maps."""
    crc = file.stops  # It depends on the other photos, and changes the pixels.
    for path in replace(file, depth=None).paths:
        with suppress(OSError):
            crc = zlib.crc32(path.read_bytes(), crc)
    return f"{crc:08x}"


def _decoded_checksum(file: ImageFile) -> str | None:
    try:
        pixels, usable, _ = file.decode()
    except InputError:
        return None
    return _pixel_checksum(pixels, usable)


def _pixel_checksum(pixels: NDArray[np.uint8], usable: NDArray[np.bool_] | None) -> str:
    crc = zlib.crc32(pixels[::_ROW_STRIDE].tobytes())
    if usable is not None and not usable.all():
        crc = zlib.crc32(usable[::_ROW_STRIDE].tobytes(), crc)
    return f"{crc:08x}"
