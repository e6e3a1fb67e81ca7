"""A COLMAP project, restated as the content of a transforms.json."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ngp.errors import InputError
from ngp.io.colmap_files import CameraRecord, ImageRecord, read_cameras, read_images, read_points
from ngp.io.paths import PathResolver, exists, list_folder
from ngp.io.repairs import Repairs
from ngp.io.transforms import Transforms

__all__ = ["find_models", "read_colmap"]

_MODEL_PLACES = (".", "sparse", "colmap/sparse")


def find_models(scene: Path) -> list[Path]:
    """The model folders in a project's folder, or that folder itself if it is one."""
    for place in (scene / name for name in _MODEL_PLACES):
        if _is_model(place):
            return [place]
        is_sparse = os.path.isdir(place) and (place != scene or scene.name == "sparse")
        if is_sparse and (models := [x for x in list_folder(place) if _is_model(x)]):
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

    root = _project_folder(scene, model)
    resolver = PathResolver(root, repairs)
    has_images, has_masks = (
        exists(root / name) or resolver.reduced_folders(name) for name in ("images", "masks")
    )
    # Names start with the folder if COLMAP was given the project's own as that of the images.
    named_in_full = all(x.name.startswith("images/") for x in images) and not exists(
        root / "images/images"
    )
    prefix = "images/" if has_images and not named_in_full else ""
    frames = []
    for image in images:
        if image.camera_id not in cameras:
            raise InputError(
                f"{model}: {image.name} has camera {image.camera_id}, which "
                f"{_required(model, 'cameras').name} lacks. Use the files of one model."
            )
        frame = {"file_path": prefix + image.name, "transform_matrix": _camera_from_world(image)}
        if has_masks and (mask := resolver.find_or_reduced(f"masks/{image.name}")):
            frame["mask_path"] = (
                resolver.name_of(mask[0]) if mask[1] == 1 else f"masks/{image.name}"
            )
            repairs.note("left out the pixels that are black in", "masks/")
        frames.append(frame | cameras[image.camera_id])

    document = {"pose_convention": "opencv_world_to_camera", "frames": frames}
    points_file = _file(model, "points3D")
    points = read_points(points_file) if points_file else None
    return Transforms(model, document, repairs, folder=root, points=points)


def _is_model(folder: Path) -> bool:
    """Even a damaged one, whose photos must not pass for a capture without poses."""
    return any(_file(folder, stem) for stem in ("cameras", "points3D"))


def _file(model: Path, stem: str) -> Path | None:
    return next(filter(exists, (model / f"{stem}.bin", model / f"{stem}.txt")), None)


def _required(model: Path, stem: str) -> Path:
    if file := _file(model, stem):
        return file
    raise InputError(f"{model} has no {stem}.bin or {stem}.txt. Copy the whole COLMAP model.")


def _project_folder(scene: Path, model: Path) -> Path:
    """Where the images are: `scene`, unless that was given as `sparse` or `sparse/0`."""
    for sparse in (model, model.parent):
        if sparse.name == "sparse" and scene.is_relative_to(sparse):
            is_nested = sparse.parent.name == "colmap" and not exists(sparse.parent / "images")
            return sparse.parents[is_nested]
    return scene


def _keys(camera: CameraRecord) -> dict[str, Any]:
    lens = {"fl_x" if key == "f" else key: value for key, value in camera.parameters.items()}
    return {"camera_model": camera.model, "w": camera.width, "h": camera.height, **lens}


def _camera_from_world(image: ImageRecord) -> list[list[float]] | None:
    from scipy.spatial.transform import Rotation

    (w, *xyz), translation = image.pose[:4], image.pose[4:]
    if not 1e-6 < np.abs(image.pose[:4]).max() < 1e6:
        return None
    return np.column_stack([Rotation.from_quat([*xyz, w]).as_matrix(), translation]).tolist()
