"""The cost of bundle adjustment: where a camera images a point, against where it was seen."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.lie import SE3, SO3, Vector
from ngp.maths.lens import distort, distortion_jacobian
from ngp.solver.checks import check_elements
from ngp.solver.cost import Cost, Weight
from ngp.solver.losses import Loss
from ngp.solver.variables import Selection

# A point behind its camera is projected as if it lay this far ahead, so it costs much but not inf.
_MIN_DEPTH = 1e-6


class Reprojection(Cost):
    """r = projected pixel - `pixels`, in the conventions of `ngp.Cameras`.

    Args:
        world_from_camera: SE3 variables.
        points: Vector(3) variables, in the world.
        pixels: [B, M, 2], the observations.
        intrinsics: [B, M, 4], (fx, fy, cx, cy).
        distortion: [B, M, 6], (k1, k2, k3, k4, p1, p2).
    """

    def __init__(
        self,
        world_from_camera: Selection,
        points: Selection,
        pixels: Tensor,
        intrinsics: Tensor,
        distortion: Tensor | None = None,
        *,
        weight: Weight = None,
        loss: Loss | None = None,
    ) -> None:
        if (groups := (world_from_camera.group, points.group)) != (SE3, Vector(3)):
            raise InputError(f"{self} takes SE3 poses and Vector(3) points, got {groups}")
        data = {"pixels": pixels, "intrinsics": intrinsics}
        if distortion is not None:
            data["distortion"] = distortion
        for (name, tensor), width in zip(data.items(), (2, 4, 6), strict=False):
            check_elements(name, Vector(width), tensor, ("B", "M"))
        super().__init__([world_from_camera, points], data, weight=weight, loss=loss)
        self.pixels, self.intrinsics, self.distortion = pixels, intrinsics, distortion

    def residual(self, *elements: Tensor) -> Tensor:
        local = _in_camera(*elements)
        return self._miss(local[..., :2] / local[..., 2:].clamp_min(_MIN_DEPTH))

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        pose, point = elements
        local = _in_camera(pose, point)
        depth = local[..., 2:].clamp_min(_MIN_DEPTH)
        xy = local[..., :2] / depth
        by_depth = torch.where(local[..., 2:] > _MIN_DEPTH, -xy, 0)
        across = torch.eye(2).to(xy).expand(*xy.shape, 2)
        by_local = torch.cat([across, by_depth[..., None]], dim=-1) / depth[..., None]
        if self.distortion is not None:
            by_local = distortion_jacobian(xy, self.distortion.double()) @ by_local
        by_local = self.intrinsics[..., :2, None] * by_local
        parts = [-by_local, by_local @ SO3.hat(local), by_local @ pose[..., :3].mT]
        return self._miss(xy), torch.cat(parts, dim=-1)

    def _miss(self, xy: Tensor) -> Tensor:
        if self.distortion is not None:
            xy = distort(xy, self.distortion.double())
        return xy * self.intrinsics[..., :2] + self.intrinsics[..., 2:] - self.pixels


def _in_camera(world_from_camera: Tensor, point: Tensor) -> Tensor:
    offset = point - world_from_camera[..., 3]
    return (offset[..., None] * world_from_camera[..., :3]).sum(dim=-2)
