"""A web page that holds splats and draws them, with no other file and no network."""

import math
import os
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras
from ngp.geometry.upright import upright_axes
from ngp.io.files.atomic import write_atomically
from ngp.io.splats import spz
from ngp.io.splats.splat_file import storable
from ngp.splats import Splats

_FARTHEST = 2000.0  # radii. One stray splat beyond that would cost all others their precision.
_NEAREST_PIVOT = 0.25


class StagedSplats(NamedTuple):
    """What renderer.js takes. On its stage z is up, and the subject has radius 1 at the origin."""

    spz: str  # in base64
    file_from_stage: list[list[float]]


def staged(splats: Splats, bounds: Bounds, up: Tensor, name: object) -> StagedSplats:
    """Moving and scaling lets SPZ hold a scene in any units. Turning is left to the camera."""
    splats = storable(splats, name)
    splats = splats.replace(
        positions=bounds.normalize(splats.positions),
        log_scales=splats.log_scales - math.log(bounds.radius),
    )
    if not (is_near := splats.positions.abs().amax(dim=1) < _FARTHEST).all():
        splats = storable(splats[is_near], f"{name}, in the frame of this run")
    file_from_stage = torch.from_numpy(spz.FLIP_AXES)[:, None] * upright_axes(up)
    return StagedSplats(b64encode(spz.encode(splats, name)).decode(), file_from_stage.tolist())


def script(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def write_page(
    path: str | os.PathLike[str],
    splats: Splats,
    camera: Cameras,
    *,
    bounds: Bounds,
    up: Tensor,
    pivot: Tensor,
    title: str,
    background: Sequence[float] = (1, 1, 1),
) -> None:
    """It opens on the view of one `camera`, and orbits where that passes `pivot` [3]."""
    import jinja2

    stage, axes = staged(splats, bounds, up, path), upright_axes(up)
    eye = bounds.normalize(camera.centers[0]) @ axes
    forward = camera.world_from_camera[0, :3, 2] @ axes
    distance = max(float((bounds.normalize(pivot) @ axes - eye) @ forward), _NEAREST_PIVOT)
    x, y, z = forward.tolist()
    first_view = {
        "pivot": (eye + distance * forward).tolist(),
        "distance": distance,
        "yaw": math.atan2(y, x),
        "pitch": math.atan2(z, math.hypot(x, y)),
        "tangent": float((camera.sizes[0] / camera.intrinsics[0, :2]).min() / 2),
    }
    template = jinja2.Template(script("page.html"), autoescape=True)
    page = template.render(
        title=title,
        scene={
            "file_from_stage": stage.file_from_stage,
            "first_view": first_view,
            "background": list(background),
        },
        spz=stage.spz,
        renderer=script("renderer.js"),
        orbit=script("orbit.js"),
    )
    write_atomically(Path(path).expanduser(), page.encode(errors="replace"))
