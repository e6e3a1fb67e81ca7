"""Choosing the cameras to render: a trajectory, the held-out views or a file."""

import os
import warnings
from pathlib import Path

from ngp.errors import InputError, NgpWarning
from ngp.geometry.bounds import find_focus, find_strays
from ngp.geometry.cameras import Cameras
from ngp.io.camera_path import read_camera_path
from ngp.io.files.limits import check_n_frames
from ngp.pipeline.evaluation.scoring import aligned_camera
from ngp.pipeline.scene.provenance import has_refined_poses, held_out_cameras, load_as_trained
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import find_views
from ngp.pipeline.video.trajectories import commonest_size, interpolate, orbit

_TRAJECTORIES = {"orbit": orbit, "interpolate": interpolate}


def camera_path(
    scene: Scene, path: str | os.PathLike[str] = "orbit", *, n_frames: int | None = None
) -> Cameras:
    """Cameras for `scene.render` or `write_frames`, in the dataset's frame.

    Args:
        scene: A trained scene.
        path: "orbit" circles the subject, or swings to and fro if the photos cover only an arc;
            "interpolate" flies along the photos; "test" gives the held-out cameras, as `evaluate`
            places them; anything else is a file for `ngp.io.read_camera_path`.
        n_frames: The length of a trajectory, also through keyframes. Of "test" or a list of
            cameras, how many to keep from the start.
    """
    check_n_frames(n_frames)
    if isinstance(path, str) and path in _TRAJECTORIES:
        # Aiming where the photos aim, not at the middle of an object's cube, keeps their framing.
        focus = scene.bounds.center if scene.bounds.contracted else find_focus(scene.cameras)[0]
        usual = scene.upright_cameras[~find_strays(scene.cameras.centers)]
        return _TRAJECTORIES[path](usual, focus, n_frames)

    if path == "test":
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
    return cameras[:n_frames]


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
