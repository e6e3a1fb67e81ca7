"""Cameras' poses: facing a point, turned on the spot, or as a transform. All are differentiable."""

from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.common import Device, batch_size, broadcast_rows
from ngp.compat.pytorch3d.transforms import Transform3d
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.geometry.cameras import facing
from ngp.ops.checks import check_floats

IDENTITY = (((1, 0, 0), (0, 1, 0), (0, 0, 1)),)
ORIGIN = ((0, 0, 0),)


def get_world_to_view_transform(R: Any = IDENTITY, T: Any = ORIGIN) -> Transform3d:
    R, T = as_float64("R", R), as_float64("T", T)
    check_floats("R", R, (None, 3, 3))
    check_floats("T", T, (None, 3))
    matrix = R.new_zeros(batch_size({"R": R, "T": T}), 4, 4, dtype=torch.float32)
    matrix[:, :3, :3], matrix[:, 3, :3], matrix[:, 3, 3] = R, T, 1
    return Transform3d(matrix=matrix)


def camera_position_from_spherical_angles(
    distance: Any, elevation: Any, azimuth: Any, degrees: bool = True, device: Device = "cpu"
) -> Tensor:
    return _on_sphere(distance, elevation, azimuth, degrees).to(device, torch.float32)


def look_at_rotation(
    camera_position: Any, at: Any = ORIGIN, up: Any = ((0, 1, 0),), device: Device = "cpu"
) -> Tensor:
    """R [N, 3, 3]. A camera that looks along `up` still gets a rotation."""
    given = {"camera_position": camera_position, "at": at, "up": up}
    eyes, target, up = broadcast_rows(**{name: _points(name, x) for name, x in given.items()})
    return (facing(target - eyes, up) * eyes.new_tensor([-1, -1, 1])).to(device, torch.float32)


def look_at_view_transform(
    dist: Any = 1.0,
    elev: Any = 0.0,
    azim: Any = 0.0,
    degrees: bool = True,
    eye: Any = None,
    at: Any = ORIGIN,
    up: Any = ((0, 1, 0),),
    device: Device = "cpu",
) -> tuple[Tensor, Tensor]:
    if eye is None:
        at, away = broadcast_rows(at=_points("at", at), dist=_on_sphere(dist, elev, azim, degrees))
        eye = at + away
    R = look_at_rotation(eye, at, up, device)
    return R, -(_points("eye", eye).to(R.device)[:, None] @ R.double())[:, 0].float()


def camera_to_eye_at_up(world_to_view_transform: Transform3d) -> tuple[Tensor, Tensor, Tensor]:
    _, up, forward, eye = world_to_view_transform.inverse().get_matrix()[..., :3].unbind(1)
    return eye, eye + forward, up


def rotate_on_spot(R: Tensor, T: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """The pose after a turn about the camera's own centre, given in its own axes."""
    R, T, rotation = (x[None] if x.ndim < n else x for x, n in ((R, 3), (T, 2), (rotation, 3)))
    check_floats("R", R, (None, 3, 3))
    check_floats("T", T, (None, 3))
    check_floats("rotation", rotation, (None, 3, 3))
    return R @ rotation.mT, (T[:, None] @ rotation.mT)[:, 0]


def _points(name: str, values: Any) -> Tensor:
    points = as_float64(name, values)
    if points.shape[-1:] != (3,):
        raise InputError(f"{name} must have shape [N, 3], got {list(points.shape)}")
    return points.reshape(-1, 3)


def _on_sphere(distance: Any, elevation: Any, azimuth: Any, degrees: bool) -> Tensor:
    radius, up, around = map(
        Tensor.flatten, broadcast_rows(distance=distance, elevation=elevation, azimuth=azimuth)
    )
    if degrees:
        up, around = up.deg2rad(), around.deg2rad()
    # Rounded as in the original, which misses a pole by enough for the azimuth to set the roll.
    up = up.float().double()
    return radius[:, None] * torch.stack(
        [up.cos() * around.sin(), up.sin(), up.cos() * around.cos()], dim=1
    )
