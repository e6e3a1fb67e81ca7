"""The files that a scene was made from, which no command may replace."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ngp.errors import InputError, NgpWarning
from ngp.io.datasets.capture import find_capture
from ngp.io.datasets.colmap import find_models
from ngp.io.datasets.dataset import Dataset, load_dataset
from ngp.io.datasets.layouts import find_transforms
from ngp.io.datasets.llff import LLFF_NAME
from ngp.io.files.json_file import read_json
from ngp.io.files.outputs import check_not_inputs
from ngp.io.paths import list_folder, normalize_path
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.sfm.pose_estimation import is_posed_from

# Checkpoints, camera paths and settings, of which a scene keeps no record. A link may lead to one.
_UNRECORDED_SUFFIXES = (".safetensors", ".json", ".toml")


def scene_inputs(
    scene: Scene, out: Path, dataset: Dataset | str | os.PathLike[str] | None = None
) -> Iterator[Path]:
    """For `claim_file(out, ...)`: the scene's dataset, wherever it is said to be, and its footage.

    Footage that has moved is known by its content, so it is found only as `out` itself.
    """
    if (target := Path(os.path.realpath(out))).suffix.lower() in _UNRECORDED_SUFFIXES:
        yield target
    if capture := scene.provenance.get("capture"):
        yield from dataset_files(capture)
    for source in (dataset, scene.provenance.get("dataset")):
        if source is not None:
            yield from dataset_files(source)
            folder = source.source if isinstance(source, Dataset) else Path(source).expanduser()
            if is_posed_from(folder, target, capture and Path(capture).name):
                yield target


def may_replace(scene: Scene, file: Path) -> bool:
    """Whether `--overwrite` may replace `file`, which the user did not name."""
    try:
        check_not_inputs([file], scene_inputs(scene, file))
    except InputError:
        return False
    return file.is_file() and not file.is_symlink()


def dataset_files(dataset: Dataset | str | os.PathLike[str]) -> Iterator[Path]:
    """Its poses, points, images, masks and depth maps, or a capture's photos or video."""
    source = dataset.source if isinstance(dataset, Dataset) else Path(dataset).expanduser()
    yield from (source, source / LLFF_NAME)
    with suppress(InputError):
        yield from find_capture(source)
    with suppress(InputError):
        for model in find_models(source) if source.is_dir() else []:
            yield from (file for file in list_folder(model) if file.suffix in (".bin", ".txt"))
        for file in find_transforms(source).values() if source.is_dir() else [source]:
            yield file
            if file.suffix.lower() == ".json" and (points := read_json(file).get("ply_file_path")):
                yield file.parent / normalize_path(str(points))
        for image in _loaded(dataset).views.files:
            yield from image.paths


def _loaded(dataset: Dataset | str | os.PathLike[str]) -> Dataset:
    with warnings.catch_warnings(action="ignore", category=NgpWarning):
        return dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
