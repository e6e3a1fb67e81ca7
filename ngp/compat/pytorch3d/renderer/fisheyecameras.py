"""pytorch3d.renderer.fisheyecameras: an equidistant lens, with three kinds of distortion."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.common import Device
from ngp.compat.pytorch3d.renderer.cameras import CamerasBase
from ngp.compat.pytorch3d.renderer.poses import IDENTITY, ORIGIN
from ngp.errors import InputError

__all__ = ["FishEyeCameras"]

_LENS = ("focal", "principal_point", "radial_params", "tangential_params", "thin_prism_params")
_N_NEWTON_STEPS = 40
_LONGEST_STEP = 0.05  # in radians. Past the edge of the view, the polynomials have other roots.


class FishEyeCameras(CamerasBase):
    """As in the original, points are in the view's frame unless `world_coordinates` is set.

    N cameras take points [P, 3], or [1 or N, P, 3]. The results have 1 for z.
    """

    def __init__(
        self,
        focal_length: Any = ((1.0,),),
        principal_point: Any = ((0.0, 0.0),),
        radial_params: Any = ((0.0,) * 6,),
        tangential_params: Any = ((0.0,) * 2,),
        thin_prism_params: Any = ((0.0,) * 4,),
        R: Any = IDENTITY,
        T: Any = ORIGIN,
        world_coordinates: bool = False,
        use_radial: bool = True,
        use_tangential: bool = True,
        use_thin_prism: bool = True,
        device: Device = "cpu",
        image_size: Any = None,
    ) -> None:
        given = focal_length, principal_point, radial_params, tangential_params, thin_prism_params
        lens = dict(zip(_LENS, given, strict=True))
        super().__init__(device=device, R=R, T=T, image_size=image_size, **lens)
        self.world_coordinates, self.use_radial = world_coordinates, use_radial
        self.use_tangential, self.use_thin_prism = use_tangential, use_thin_prism

    def in_ndc(self) -> bool:
        return True

    def is_perspective(self) -> bool:
        return False

    def transform_points(self, points: Tensor, eps: float | None = None, **kwargs: Any) -> Tensor:
        focal, center, *distortion = self._lens(points, kwargs)
        if self.world_coordinates:
            points = self.get_world_to_view_transform(**kwargs).transform_points(points, eps)
        local = points.to(focal)
        angles = _angles(local[..., :2] / local[..., 2:])
        return _at_unit_depth(focal * self._distort(angles, *distortion) + center, points)

    def unproject_points(self, xy_depth: Tensor, *_: Any, **kwargs: Any) -> Tensor:
        """Always in the view's frame. NaN where the lens images nothing."""
        focal, center, *distortion = self._lens(xy_depth, kwargs)
        target = (xy_depth[..., :2].to(focal) - center) / focal

        def newton_step(angles: Tensor) -> Tensor:
            with torch.no_grad():
                nudges = 1e-6 * torch.eye(2).to(angles)
                ends = [self._distort(angles + x, *distortion) for x in (*nudges, *-nudges)]
                slopes = (torch.stack(ends[:2], -1) - torch.stack(ends[2:], -1)) / 2e-6
            miss = target - self._distort(angles, *distortion)
            return torch.linalg.solve_ex(slopes, miss[..., None])[0][..., 0]

        with torch.no_grad():
            angles = _angles(target)
            for _step in range(_N_NEWTON_STEPS):
                step = newton_step(angles)
                angles += step / (step.norm(dim=-1, keepdim=True) / _LONGEST_STEP).clamp_min(1)
        step = newton_step(angles)  # At the root, this one step has the inverse's whole gradient.
        is_found = (step.norm(dim=-1) < 1e-6) & (angles.norm(dim=-1) < math.pi / 2)
        return _at_unit_depth(_slopes(angles + step).where(is_found[..., None], math.nan), xy_depth)

    def _lens(self, points: Tensor, overrides: dict[str, Any]) -> list[Tensor]:
        """The members, with the axes that broadcast them to `points`."""
        n = len(self)
        is_batch = points.ndim == 3 and (n == 1 or len(points) in (1, n))
        if points.shape[-1:] != (3,) or not (points.ndim == 2 or is_batch):
            raise InputError(f"points must be [P, 3] or [1 or {n}, P, 3], got {list(points.shape)}")
        given = overrides | {"focal": overrides.get("focal_length")}
        members = (self.read(name, given) for name in _LENS)
        return [x.flatten() if n == 1 else x.reshape(len(x), 1, -1) for x in members]

    def _distort(self, angles: Tensor, radial: Tensor, tangential: Tensor, prism: Tensor) -> Tensor:
        squared, gain = angles.square().sum(-1, keepdim=True), torch.zeros_like(angles)
        for coefficient in reversed(radial.split(1, -1)):
            gain = (gain + coefficient) * squared
        bent = angles * (1 + gain)
        squared = bent.square().sum(-1, keepdim=True)
        xy = bent if self.use_radial else _slopes(angles)
        if self.use_tangential:
            xy = xy + 2 * (bent * tangential).sum(-1, keepdim=True) * bent + squared * tangential
        if self.use_thin_prism:
            xy = xy + squared * (prism[..., ::2] + squared * prism[..., 1::2])
        return xy


def _angles(slopes: Tensor) -> Tensor:
    """From (x / z, y / z) to the vector along it whose length is the angle off the axis."""
    length = slopes.square().sum(-1, keepdim=True).clamp_min(1e-30).sqrt()
    return slopes * length.atan() / length


def _slopes(angles: Tensor) -> Tensor:
    length = angles.square().sum(-1, keepdim=True).clamp_min(1e-30).sqrt()
    return angles * length.tan() / length


def _at_unit_depth(xy: Tensor, like: Tensor) -> Tensor:
    return pad(xy, (0, 1), value=1).to(torch.promote_types(like.dtype, torch.float32))
