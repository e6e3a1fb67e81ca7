"""A scene's splats as a web page that opens upright, on a good view."""

import math
import os
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras
from ngp.io.files.outputs import claim_file
from ngp.io.splats.page import write_page
from ngp.io.splats.splat_file import storable
from ngp.pipeline.run.inputs import scene_inputs
from ngp.pipeline.scene.editing import is_cropped, keeps
from ngp.pipeline.scene.provenance import is_only_subject
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.video.camera_paths import camera_path
from ngp.splats import Splats

PAGE_SUFFIX = ".html"

_STRAY_SHARE = 0.01  # of the splats, which the first view of a part need not show
_MARGIN = 1.2
_N_FRAMED = 100_000


def write_splat_page(
    scene: Scene, splats: Splats, out: str | os.PathLike[str], *, title: str | None = None
) -> None:
    """Write one HTML file that draws `splats` in a browser, offline, with orbit and touch.

    Args:
        scene: What the splats show. It tells which way is up and where the photos were taken, and
            what is cropped or erased from it is left out.
        splats: In the dataset's frame.
        out: The .html file. It names no folder of this machine.
        title: By default the file's name, without its ending.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != PAGE_SUFFIX:
        raise InputError(f"{out} is not the name of a web page: those end in .html.")
    with claim_file(path, scene_inputs(scene, path)):
        splats = storable(splats, path)
        splats = storable(splats[keeps(scene, splats.positions)], path)
        camera, pivot = first_camera(scene), scene.bounds.center
        if is_cropped(scene) or is_only_subject(scene):
            camera, pivot = _framing(camera, splats.positions)
        title = path.stem if title is None else title
        write_page(path, splats, camera, bounds=scene.bounds, up=scene.up, pivot=pivot, title=title)


def first_camera(scene: Scene) -> Cameras:
    """A level view from among the photos."""
    # That there is no subject to orbit is of no concern here.
    with warnings.catch_warnings(action="ignore", category=NgpWarning):
        return camera_path(scene, "orbit", n_frames=1)


def _framing(camera: Cameras, points: Tensor) -> tuple[Cameras, Tensor]:
    """`camera`, moved so that `points` fill its view, and their middle."""
    points = points[:: math.ceil(len(points) / _N_FRAMED)].double()
    shares = torch.tensor([_STRAY_SHARE, 1 - _STRAY_SHARE], dtype=torch.float64)
    middle = points.quantile(shares, dim=0).mean(dim=0)
    radius = (points - middle).norm(dim=1).quantile(1 - _STRAY_SHARE)
    half_angle = (camera.sizes[0] / camera.intrinsics[0, :2] / 2).min().atan()
    pose = camera.world_from_camera.clone()
    pose[0, :3, 3] = middle - _MARGIN * radius / half_angle.sin() * pose[0, :3, 2]
    return replace(camera, world_from_camera=pose), middle
