"""Choosing the cameras to render: a trajectory, the held-out views or a file."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from ngp.errors import InputError, NgpWarning
from ngp.geometry.bounds import find_focus, find_strays
from ngp.geometry.cameras import Cameras
from ngp.io.camera_path import TimedCameras, read_camera_path
from ngp.io.files.limits import check_n_frames
from ngp.ops.checks import check_integer
from ngp.pipeline.evaluation.scoring import aligned_camera
from ngp.pipeline.scene.provenance import has_refined_poses, held_out_cameras, load_as_trained
from ngp.pipeline.scene.rendering import MAX_SIDE
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import find_views
from ngp.pipeline.video.trajectories import commonest_size, interpolate, orbit

_FARTHEST_ORBIT = 100


def camera_path(
    scene: Scene,
    path: str | os.PathLike[str] = "orbit",
    *,
    n_frames: int | None = None,
    size: tuple[int, int] | None = None,
    orbit_height: float | None = None,
    orbit_distance: float | None = None,
) -> Cameras:
    """Cameras for `scene.render` or `write_frames`, in the dataset's frame.

    Args:
        scene: A trained scene.
        path: "orbit" circles the subject, or swings to and fro if the photos cover only an arc;
            "interpolate" flies along the photos; "test" gives the held-out cameras, as `evaluate`
            places them; anything else is a file for `ngp.io.read_camera_path`.
        n_frames: The length of a trajectory, also through keyframes. Of "test" or a list of
            cameras, how many to keep from the start.
        size: The frames' width and height, by default the photos' as trained or the file's. The
            vertical field of view stays, so another shape shows more or less at the sides.
        orbit_height: The orbit's angle above the horizon in degrees, by default the photos'.
        orbit_distance: The orbit's distance, as a factor on the photos'.
    """
    check_n_frames(n_frames)
    _check_orbit(path, orbit_height, orbit_distance)
    if size is not None:
        if len(size) != 2:
            raise InputError(f"size must be a width and a height, got {size}")
        for name, side in zip(("width", "height"), size, strict=True):
            check_integer(f"The frames' {name}", side, 1, MAX_SIDE)
    if path in ("orbit", "interpolate"):
        # Aiming where the photos aim, not at the middle of an object's cube, keeps their framing.
        focus = scene.bounds.center if scene.bounds.contracted else find_focus(scene.cameras)[0]
        usual = scene.upright_cameras[~find_strays(scene.cameras.centers)]
        if path == "orbit":
            cameras = orbit(usual, focus, n_frames, orbit_height, orbit_distance)
        else:
            cameras = interpolate(usual, focus, n_frames)
    elif path == "test":
        cameras = held_out_cameras(scene)
        if not len(cameras):
            raise InputError(
                "This run has no held-out views. Choose another path, or train with --holdout 8."
            )
        if has_refined_poses(scene):
            cameras = _placed(scene, cameras[:n_frames])
    elif Path(path).expanduser().exists():
        width, height = commonest_size(scene.upright_cameras).tolist()
        dataset = scene.provenance.get("dataset")
        cameras = read_camera_path(path, dataset=dataset, n_frames=n_frames, size=(width, height))
    else:
        raise InputError(f"{path}: no such path. Give orbit, interpolate, test or a JSON file.")
    if n_frames is not None and n_frames > len(cameras):
        message = f"{path} has only {len(cameras)} cameras, fewer than the {n_frames} asked for."
        warnings.warn(message, NgpWarning, stacklevel=2)
    return cameras[:n_frames] if size is None else _reframed(cameras[:n_frames], *size)


def _check_orbit(path: object, height: float | None, distance: float | None) -> None:
    if path != "orbit" and (height, distance) != (None, None):
        raise InputError(f"Only an orbit has a height and a distance, and the path is {path}.")
    if height is not None and not -90 <= height <= 90:
        raise InputError(f"The orbit's height must be from -90 to 90 degrees, not {height}.")
    if distance is not None and not 0 < distance <= _FARTHEST_ORBIT:
        raise InputError(
            "The orbit's distance is a factor on the photos', above 0 and up to "
            f"{_FARTHEST_ORBIT}, not {distance}."
        )


def _reframed(cameras: Cameras, width: int, height: int) -> Cameras:
    scale = height / cameras.sizes[:, 1:].double()
    intrinsics = scale * cameras.intrinsics
    intrinsics[:, 2:3] += (width - scale * cameras.sizes[:, :1]) / 2
    reframed = replace(cameras.resized(width, height), intrinsics=intrinsics)
    return TimedCameras.of(reframed, cameras.fps) if isinstance(cameras, TimedCameras) else reframed


def _placed(scene: Scene, given: Cameras) -> Cameras:
    """The first held-out cameras, each moved to where its photo fits the refined scene."""
    try:
        _, found = find_views(scene, load_as_trained(scene, None))
        views, rows, cameras = found.views, found.rows, list(given)
        for i in rows.keys() & range(len(given)):
            cameras[i] = aligned_camera(scene, views.image(rows[i]), given[i], views.names[rows[i]])
        return Cameras.concatenate(cameras)
    except InputError as error:
        message = (
            f"Without their photos, the held-out cameras miss the refined scene a little. {error}"
        )
        warnings.warn(message, NgpWarning, stacklevel=3)
        return given
