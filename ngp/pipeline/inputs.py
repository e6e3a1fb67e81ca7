"""The files that a scene was made from, which no command may replace."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ngp.errors import InputError, NgpWarning
from ngp.io.capture import find_capture
from ngp.io.dataset import Dataset, load_dataset
from ngp.io.json_file import read_json
from ngp.io.layouts import find_transforms
from ngp.io.paths import normalize_path
from ngp.pipeline.pose_estimation import is_posed_from
from ngp.pipeline.scene import Scene

__all__ = ["dataset_files", "scene_inputs"]

_MODEL_FILES = ("*.npy", "cameras.*", "images.*", "points3D.*", "sparse*/**/*", "colmap/**/*")


def scene_inputs(
    scene: Scene, out: Path, dataset: Dataset | str | os.PathLike[str] | None = None
) -> Iterator[Path]:
    """For `claim_file(out, ...)`: the scene's dataset, wherever it is said to be, and its footage.

    Footage that has moved is known by its content, so it is found only as `out` itself.
    """
    if capture := scene.provenance.get("capture"):
        with suppress(InputError):
            yield from find_capture(Path(capture))
    for source in (dataset, scene.provenance.get("dataset")):
        if source is not None:
            yield from dataset_files(source)
            folder = source.source if isinstance(source, Dataset) else Path(source).expanduser()
            if is_posed_from(folder, out):
                yield out


def dataset_files(dataset: Dataset | str | os.PathLike[str]) -> Iterator[Path]:
    """Its poses, points, images, masks and depth maps, as far as they can be found."""
    source = dataset.source if isinstance(dataset, Dataset) else Path(dataset).expanduser()
    yield source
    for pattern in _MODEL_FILES:
        yield from source.glob(pattern)
    with suppress(InputError):
        for file in find_transforms(source).values() if source.is_dir() else [source]:
            yield file
            if file.suffix.lower() == ".json" and (points := read_json(file).get("ply_file_path")):
                yield file.parent / normalize_path(str(points))
        for image in _loaded(dataset).views.files:
            yield from image.paths


def _loaded(dataset: Dataset | str | os.PathLike[str]) -> Dataset:
    with warnings.catch_warnings(action="ignore", category=NgpWarning):
        return dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
