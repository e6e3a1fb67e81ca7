"""Choosing the cameras to render: a flight, the held-out views or a file."""

import os
import warnings
from pathlib import Path

from ngp.errors import InputError, NgpWarning
from ngp.geometry.bounds import find_focus, find_strays
from ngp.geometry.cameras import Cameras
from ngp.io.camera_path import read_camera_path
from ngp.io.limits import MAX_FRAMES
from ngp.pipeline.flights import interpolate, orbit
from ngp.pipeline.provenance import held_out_cameras
from ngp.pipeline.scene import Scene

__all__ = ["camera_path"]

_FLIGHTS = {"orbit": orbit, "interpolate": interpolate}


def camera_path(
    scene: Scene, path: str | os.PathLike[str] = "orbit", *, n_frames: int | None = None
) -> Cameras:
    """Cameras for `scene.render` or `write_frames`, in the dataset's frame. Needs no dataset.

    Args:
        scene: A trained scene.
        path: "orbit" circles the subject, or swings to and fro if the photos cover only an arc;
            "interpolate" flies along the photos; "test" gives the held-out cameras; anything else
            is a transforms.json or a nerfstudio camera path.
        n_frames: The length of a flight. Of "test" or a file, how many cameras to keep from the
            start.
    """
    if n_frames is not None and not 1 <= n_frames <= MAX_FRAMES:
        raise InputError(f"The number of frames must be from 1 to {MAX_FRAMES}, not {n_frames}.")
    if isinstance(path, str) and path in _FLIGHTS:
        # Aiming where the photos aim, not at the middle of an object's cube, keeps their framing.
        focus = scene.bounds.center if scene.bounds.contracted else find_focus(scene.cameras)[0]
        usual = scene.upright_cameras[~find_strays(scene.cameras.centers)]
        return _FLIGHTS[path](usual, focus, n_frames)

    if path == "test":
        cameras = held_out_cameras(scene)
        if not len(cameras):
            raise InputError(
                "This run has no held-out views. Choose another path, or train with --holdout 8."
            )
    elif Path(path).expanduser().exists():
        cameras = read_camera_path(path)
    else:
        raise InputError(f"{path}: no such path. Give orbit, interpolate, test or a JSON file.")
    if n_frames is not None and n_frames > len(cameras):
        message = f"{path} has only {len(cameras)} cameras, fewer than the {n_frames} asked for."
        warnings.warn(message, NgpWarning, stacklevel=2)
    return cameras[:n_frames]
