"""A COLMAP project, restated as the content of a transforms.json."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ngp.errors import InputError
from ngp.io.datasets.colmap_files import (
    CameraRecord,
    ImageRecord,
    read_cameras,
    read_images,
    read_points,
)
from ngp.io.datasets.masks import is_side_name
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.repairs import Repairs
from ngp.io.paths import PHOTO_FOLDER, PathResolver, exists, visible_names

# Where a project's models are, the likelier first. Other places count only if these have none.
_USUAL_PLACES = (".", "sparse", "colmap/sparse")
_MODEL_FOLDER = re.compile(r".*(sparse|colmap).*|(un)?distorted|dense|models?|te?xt|\d+", re.I)
_DEEPEST_MODEL = 3
# image_undistorter writes new images there, beside a model for them.
_UNDISTORTED_FOLDERS = ("dense", "undistorted")


def find_models(scene: Path, *, anywhere: bool = True) -> list[Path]:
    """The model folders in a project's folder, or that folder itself if it is one."""
    for place in (scene / name for name in _USUAL_PLACES):
        inner = visible_names(place) if place.name == "sparse" else []
        if models := list(filter(_is_model, [place, *(place / name for name in inner)])):
            return models
    level = [scene]
    for _ in range(_DEEPEST_MODEL if anywhere else 0):
        level = [
            folder / name
            for folder in level
            for name in visible_names(folder)
            # Numbers name the models of one project, but also the projects of a collection.
            if _MODEL_FOLDER.fullmatch(name)
            and not (name.isdecimal() and _is_project(folder / name))
        ]
        if models := list(filter(_is_model, level)):
            return models
    return []


def read_colmap(scene: Path, models: list[Path], repairs: Repairs) -> Transforms:
    """The one of `models` that has the most images."""
    images_of = {model: read_images(_required(model, "images")) for model in models}
    model = max(models, key=lambda model: len(images_of[model]))
    if len(models) > 1:
        repairs.note(f"took the largest of {len(models)} COLMAP models", model.name)
    if not (images := images_of[model]):
        raise InputError(f"{_required(model, 'images')} lists no image. Estimate the poses again.")
    cameras = {camera.id: _keys(camera) for camera in read_cameras(_required(model, "cameras"))}

    frames = []
    for image in images:
        if image.camera_id not in cameras:
            raise InputError(
                f"{model}: {image.name} has camera {image.camera_id}, which "
                f"{_required(model, 'cameras').name} lacks. Use the files of one model."
            )
        frame = {"file_path": image.name, "transform_matrix": _camera_from_world(image)}
        frames.append(frame | cameras[image.camera_id])

    document = {"pose_convention": "opencv_world_to_camera", "frames": frames}
    points_file = _file(model, "points3D")
    points = read_points(points_file) if points_file else None
    resolver = _locate_images(scene, model, [image.name for image in images], repairs)
    return Transforms(model, document, repairs, resolver=resolver, points=points)


def _is_model(folder: Path) -> bool:
    """Even a damaged one, whose photos must not pass for a capture without poses."""
    return any(_file(folder, stem) for stem in ("cameras", "points3D"))


def _is_project(folder: Path) -> bool:
    return any(exists(folder / name) for name in ("images", "sparse", "colmap"))


def _file(model: Path, stem: str) -> Path | None:
    return next(filter(exists, (model / f"{stem}.bin", model / f"{stem}.txt")), None)


def _required(model: Path, stem: str) -> Path:
    if file := _file(model, stem):
        return file
    raise InputError(f"{model} has no {stem}.bin or {stem}.txt. Copy the whole COLMAP model.")


def _locate_images(scene: Path, model: Path, names: list[str], repairs: Repairs) -> PathResolver:
    """A resolver for the project's folder: `scene`, unless that is the model's or on the way."""
    projects = [scene]
    while (projects[-1] == model or _MODEL_FOLDER.fullmatch(projects[-1].name)) and (
        len(projects) <= _DEEPEST_MODEL
    ):
        projects.append(projects[-1].parent)
    undistorted = [
        x for x in model.parents if x.name in _UNDISTORTED_FOLDERS and scene in x.parents
    ]
    for project in (*undistorted, *projects):
        # Above `scene`, other folders may hold another project's photos under the same names.
        inner = [x for x in visible_names(project) if project == scene and (project / x).is_dir()]
        inner.sort(key=lambda name: not PHOTO_FOLDER.fullmatch(name))
        homes = ["images", "", *(name for name in inner if not is_side_name(name))]
        if (resolver := PathResolver(project, repairs)).locate_images(names, homes):
            return resolver
    return PathResolver(projects[-1], repairs)


def _keys(camera: CameraRecord) -> dict[str, Any]:
    lens = {"fl_x" if key == "f" else key: value for key, value in camera.parameters.items()}
    return {"camera_model": camera.model, "w": camera.width, "h": camera.height, **lens}


def _camera_from_world(image: ImageRecord) -> list[list[float]] | None:
    from scipy.spatial.transform import Rotation

    (w, *xyz), translation = image.pose[:4], image.pose[4:]
    if not 1e-6 < np.abs(image.pose[:4]).max() < 1e6:
        return None
    return np.column_stack([Rotation.from_quat([*xyz, w]).as_matrix(), translation]).tolist()
