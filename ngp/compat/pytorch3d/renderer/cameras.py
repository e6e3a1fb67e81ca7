"""pytorch3d.renderer.cameras. A method's keyword arguments stand in for members."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.look_at import (
    camera_position_from_spherical_angles,
    look_at_rotation,
    look_at_view_transform,
)
from ngp.compat.pytorch3d.renderer.properties import Device, Properties
from ngp.compat.pytorch3d.transforms import Rotate, Transform3d, Translate
from ngp.errors import InputError
from ngp.mesh.projection import Viewpoints
from ngp.ops.checks import check_floats

__all__ = [
    "CamerasBase",
    "FoVOrthographicCameras",
    "FoVPerspectiveCameras",
    "OrthographicCameras",
    "PerspectiveCameras",
    "camera_position_from_spherical_angles",
    "look_at_rotation",
    "look_at_view_transform",
]

Overrides = Mapping[str, Any]

_R = (((1, 0, 0), (0, 1, 0), (0, 0, 1)),)
_T = ((0, 0, 0),)


class CamerasBase(Properties):
    _perspective = True
    _in_ndc = True

    def is_perspective(self) -> bool:
        return self._perspective

    def in_ndc(self) -> bool:
        return self._in_ndc

    def get_znear(self) -> Any:
        return getattr(self, "znear", None)

    def get_camera_center(self, **kwargs: Any) -> Tensor:
        return self._eyes_and_rotations(kwargs)[0].float()

    def get_world_to_view_transform(self, **kwargs: Any) -> Transform3d:
        return Rotate(self.read("R", kwargs)).compose(Translate(self.read("T", kwargs)))

    def transform_points(self, points: Tensor, eps: float | None = None, **kwargs: Any) -> Tensor:
        return self.get_full_projection_transform(**kwargs).transform_points(points, eps)

    def transform_points_ndc(
        self, points: Tensor, eps: float | None = None, **kwargs: Any
    ) -> Tensor:
        return self._through(self._lens(kwargs), kwargs).transform_points(points, eps)

    def get_full_projection_transform(self, **kwargs: Any) -> Transform3d:
        return self._through(self._given_lens(kwargs), kwargs)

    def _through(self, lens: Tensor, kwargs: Overrides) -> Transform3d:
        fx, fy, px, py = lens.unbind(1)
        scale, offset = self._depth_row(kwargs)
        fx, fy, px, py, scale, offset, o = torch.broadcast_tensors(
            fx, fy, px, py, scale, offset, fx.new_zeros(1)
        )
        if self._perspective:
            rows = fx, o, px, o, o, fy, py, o, o, o, scale, offset, o, o, o + 1, o
        else:
            rows = fx, o, o, px, o, fy, o, py, o, o, scale, offset, o, o, o, o + 1
        projection = Transform3d(matrix=torch.stack(rows, dim=1).view(-1, 4, 4).mT.float())
        return self.get_world_to_view_transform(**kwargs).compose(projection)

    def transform_points_screen(
        self, points: Tensor, eps: float | None = None, with_xyflip: bool = True, **kwargs: Any
    ) -> Tensor:
        size, ndc = self._size(kwargs).to(points), self.transform_points_ndc(points, eps, **kwargs)
        size = size[0] if ndc.ndim == 2 else size[:, None]
        xy = (size - ndc[..., :2] * size.amin(-1, keepdim=True)) / 2
        return torch.cat([xy if with_xyflip else -xy, ndc[..., 2:]], dim=-1)

    def viewpoints(self, width: int, height: int, overrides: Overrides) -> Viewpoints:
        eyes, rotations = self._eyes_and_rotations(overrides)
        half = min(width, height) / 2
        scales, offsets = eyes.new_tensor(
            [[half, half, -half, -half], [0, 0, width / 2, height / 2]]
        )
        intrinsics, axes = (
            self._lens(overrides) * scales + offsets,
            rotations * eyes.new_tensor([-1, -1, 1]),
        )
        n = max(len(eyes), len(intrinsics))
        return Viewpoints(eyes.expand(n, 3), axes, intrinsics, width, height, self._perspective)

    def _eyes_and_rotations(self, overrides: Overrides) -> tuple[Tensor, Tensor]:
        rotations, shifts = self.read("R", overrides), self.read("T", overrides)
        check_floats("R", rotations, (None, 3, 3))
        check_floats("T", shifts, (None, 3))
        inverses, singular = torch.linalg.inv_ex(rotations)
        eyes = -(shifts[:, None] @ inverses)[:, 0]
        if singular.any() or not eyes.isfinite().all():
            raise InputError("a camera's R and T must be finite, and R must have an inverse")
        return eyes, rotations

    def _given_lens(self, overrides: Overrides) -> Tensor:
        """[1 or N, 4] (fx, fy, px, py)."""
        if overrides.get("K", self.K) is None:
            return torch.stack(torch.broadcast_tensors(*self._own_lens(overrides)), dim=1)
        matrices, column = self.read("K", overrides), 2 if self._perspective else 3
        if matrices[:, [0, 1], [1, 0]].any():
            raise InputError("A K with skew is not part of fused-ngp's front end for pytorch3d.")
        return matrices[:, [0, 1, 0, 1], [0, 1, column, column]]

    def _lens(self, overrides: Overrides) -> Tensor:
        """The same in NDC."""
        lens = self._given_lens(overrides)
        if self._in_ndc:
            return lens
        size = self._size(overrides)
        parts = torch.broadcast_tensors(2 * lens[:, :2], size - 2 * lens[:, 2:])
        return torch.cat(parts, dim=1) / size.amin(1, keepdim=True)

    def _size(self, overrides: Overrides) -> Tensor:
        """[1 or N, 2] (width, height)."""
        if overrides.get("image_size", getattr(self, "image_size", None)) is None:
            raise InputError("pixel coordinates need an image_size, as ((height, width),)")
        return self.read("image_size", overrides).reshape(-1, 2).flip(1)

    def _own_lens(self, overrides: Overrides) -> tuple[Tensor, ...]:
        focal, center = (
            self.read("focal_length", overrides),
            self.read("principal_point", overrides),
        )
        focal = focal.reshape(len(focal), -1)
        return focal[:, 0], focal[:, -1], center[:, 0], center[:, 1]

    def _depth_row(self, overrides: Overrides) -> tuple[Tensor, Tensor]:
        """The third row of the projection is (0, 0, scale, offset)."""
        one = torch.ones(1, dtype=torch.float64, device=self.device)
        return (0 * one, one) if self._perspective else (one, 0 * one)


class _FocalCameras(CamerasBase):
    def __init__(
        self,
        focal_length: Any = 1.0,
        principal_point: Any = ((0.0, 0.0),),
        R: Any = _R,
        T: Any = _T,
        K: Any = None,
        device: Device = "cpu",
        in_ndc: bool = True,
        image_size: Any = None,
    ) -> None:
        super().__init__(
            device,
            focal_length=focal_length,
            principal_point=principal_point,
            R=R,
            T=T,
            K=K,
            image_size=image_size,
        )
        self._in_ndc = in_ndc


class PerspectiveCameras(_FocalCameras):
    pass


class OrthographicCameras(_FocalCameras):
    _perspective = False


class FoVPerspectiveCameras(CamerasBase):
    def __init__(
        self,
        znear: Any = 1.0,
        zfar: Any = 100.0,
        aspect_ratio: Any = 1.0,
        fov: Any = 60.0,
        degrees: bool = True,
        R: Any = _R,
        T: Any = _T,
        K: Any = None,
        device: Device = "cpu",
    ) -> None:
        super().__init__(
            device, znear=znear, zfar=zfar, aspect_ratio=aspect_ratio, fov=fov, R=R, T=T, K=K
        )
        self.degrees = degrees

    def _own_lens(self, overrides: Overrides) -> tuple[Tensor, ...]:
        fov = self.read("fov", overrides)
        focal = 1 / ((fov.deg2rad() if overrides.get("degrees", self.degrees) else fov) / 2).tan()
        return focal / self.read("aspect_ratio", overrides), focal, 0 * focal, 0 * focal

    def _depth_row(self, overrides: Overrides) -> tuple[Tensor, Tensor]:
        near, far = self.read("znear", overrides), self.read("zfar", overrides)
        return far / (far - near), -far * near / (far - near)


class FoVOrthographicCameras(CamerasBase):
    _perspective = False

    def __init__(
        self,
        znear: Any = 1.0,
        zfar: Any = 100.0,
        max_y: Any = 1.0,
        min_y: Any = -1.0,
        max_x: Any = 1.0,
        min_x: Any = -1.0,
        scale_xyz: Any = ((1.0, 1.0, 1.0),),
        R: Any = _R,
        T: Any = _T,
        K: Any = None,
        device: Device = "cpu",
    ) -> None:
        limits = {"max_y": max_y, "min_y": min_y, "max_x": max_x, "min_x": min_x}
        super().__init__(
            device, znear=znear, zfar=zfar, scale_xyz=scale_xyz, R=R, T=T, K=K, **limits
        )

    def _own_lens(self, overrides: Overrides) -> tuple[Tensor, ...]:
        x0, x1, y0, y1 = (
            self.read(name, overrides) for name in ("min_x", "max_x", "min_y", "max_y")
        )
        sx, sy, _ = self.read("scale_xyz", overrides).unbind(1)
        return 2 * sx / (x1 - x0), 2 * sy / (y1 - y0), (x1 + x0) / (x0 - x1), (y1 + y0) / (y0 - y1)

    def _depth_row(self, overrides: Overrides) -> tuple[Tensor, Tensor]:
        near, far = self.read("znear", overrides), self.read("zfar", overrides)
        return self.read("scale_xyz", overrides)[:, 2] / (far - near), near / (near - far)
