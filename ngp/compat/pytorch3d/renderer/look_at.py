"""Poses of cameras that face a point. All are differentiable."""

from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.properties import Device
from ngp.geometry.arrays import as_float64
from ngp.geometry.cameras import facing


def camera_position_from_spherical_angles(
    distance: Any, elevation: Any, azimuth: Any, degrees: bool = True, device: Device = "cpu"
) -> Tensor:
    return _on_sphere(distance, elevation, azimuth, degrees, device).float()


def look_at_rotation(
    camera_position: Any, at: Any = ((0, 0, 0),), up: Any = ((0, 1, 0),), device: Device = "cpu"
) -> Tensor:
    """R [N, 3, 3]. A camera that looks along `up` still gets a rotation."""
    eyes, target, up = (
        _points(name, x, device)
        for name, x in (("camera_position", camera_position), ("at", at), ("up", up))
    )
    return (
        facing(*torch.broadcast_tensors(target - eyes, up)) * eyes.new_tensor([-1, -1, 1])
    ).float()


def look_at_view_transform(
    dist: Any = 1.0,
    elev: Any = 0.0,
    azim: Any = 0.0,
    degrees: bool = True,
    eye: Any = None,
    at: Any = ((0, 0, 0),),
    up: Any = ((0, 1, 0),),
    device: Device = "cpu",
) -> tuple[Tensor, Tensor]:
    if eye is None:
        eye = _points("at", at, device) + _on_sphere(dist, elev, azim, degrees, device)
    rotations = look_at_rotation(eye, at, up, device)
    return rotations, -(_points("eye", eye, device)[:, None] @ rotations.double())[:, 0].float()


def _points(name: str, values: Any, device: Device) -> Tensor:
    return as_float64(name, values).to(device).reshape(-1, 3)


def _on_sphere(
    distance: Any, elevation: Any, azimuth: Any, degrees: bool, device: Device
) -> Tensor:
    given = {"distance": distance, "elevation": elevation, "azimuth": azimuth}
    radius, up, around = torch.broadcast_tensors(
        *(as_float64(name, x).to(device).flatten() for name, x in given.items())
    )
    if degrees:
        up, around = up.deg2rad(), around.deg2rad()
    # Rounded as in the original, which misses a pole by enough for the azimuth to set the roll.
    up = up.float().double()
    return radius[:, None] * torch.stack(
        [up.cos() * around.sin(), up.sin(), up.cos() * around.cos()], dim=1
    )
