"""An LLFF folder, restated as the content of a transforms.json."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.datasets.image_file import read_array
from ngp.io.datasets.transforms import Transforms
from ngp.io.files.limits import MAX_IMAGES, N_POINTS_KEPT, check_count
from ngp.io.files.repairs import Repairs
from ngp.io.images.formats import IMAGE_SUFFIXES
from ngp.io.paths import PathResolver, exists, list_folder

LLFF_NAME = "poses_bounds.npy"


def read_llff(file: Path, repairs: Repairs) -> Transforms:
    """Each row of `file` is a 3 x 5 matrix and two depths, and belongs to an image by its rank."""
    stored = read_array(file)
    if stored.ndim != 2 or stored.shape[1] != 17 or not len(stored):
        raise InputError(f"{file} must hold [images, 17] numbers, not {list(stored.shape)}.")
    check_count(len(stored), f"rows of {file}", MAX_IMAGES)
    folder, images = _find_images(file.parent, repairs)
    if len(images) != len(stored):
        raise InputError(
            f"{file} has {len(stored)} poses, but {folder} has {len(images)} images. They are "
            "paired in order of name, so remove the images that have no pose."
        )

    with np.errstate(all="ignore"):
        rows = np.array(stored, np.float64)
        down, right, back, center, lens = rows[:, :15].reshape(-1, 3, 5).transpose(2, 0, 1)
        poses = np.stack([right, down, -back, center], axis=-1)
        points = _fill_views(poses, lens, rows[:, 15:])
    frames = [
        {"file_path": f"{folder.name}/{image.name}", "transform_matrix": pose}
        | {"h": height, "w": width, "fl_x": focal}
        for image, pose, (height, width, focal) in zip(
            images, poses.tolist(), lens.tolist(), strict=True
        )
    ]
    return Transforms(file, {"pose_convention": "opencv", "frames": frames}, repairs, points=points)


def _find_images(scene: Path, repairs: Repairs) -> tuple[Path, list[Path]]:
    reduced = PathResolver(scene, repairs).reduced_folders("images")
    for folder in (scene / name for _, name in [(1, "images"), *reduced]):
        entries = list_folder(folder) if exists(folder) else []
        if images := [entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES]:
            return folder, images
    raise InputError(f"{scene} has {LLFF_NAME}, but no images/ or images_N/ with its photos.")


def _fill_views(
    poses: NDArray[np.float64], lens: NDArray[np.float64], bounds: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Points that stand in for the sparse ones, of which only each view's depth range is stored.

    They are spread evenly over the picture and over inverse depth, as surfaces tend to be.
    """
    x, y, share = np.random.default_rng(0).random((3, N_POINTS_KEPT))
    views = np.arange(N_POINTS_KEPT) % len(poses)
    (height, width, focal), (near, far) = lens[views].T, bounds[views].T
    depth = np.where((near > 0) & (near < far), 1 / (share / near + (1 - share) / far), np.nan)
    local = [depth * (x - 0.5) * width / focal, depth * (y - 0.5) * height / focal, depth]
    return np.einsum("pij,jp->pi", poses[views], [*local, np.ones_like(depth)])
