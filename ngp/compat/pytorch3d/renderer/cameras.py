"""pytorch3d.renderer.cameras. A method's keyword arguments stand in for members.

A point goes from the world to the view, is projected, and then goes to NDC if it is not there yet.
The rasterizer asks for those three transforms, so a subclass may replace any of them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.common import Device, broadcast_rows
from ngp.compat.pytorch3d.renderer.poses import (
    IDENTITY,
    ORIGIN,
    camera_position_from_spherical_angles,
    get_world_to_view_transform,
    look_at_rotation,
    look_at_view_transform,
)
from ngp.compat.pytorch3d.renderer.properties import TensorProperties
from ngp.compat.pytorch3d.transforms import Transform3d
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.ops.checks import check_floats

__all__ = [
    "CamerasBase",
    "FoVOrthographicCameras",
    "FoVPerspectiveCameras",
    "OpenGLOrthographicCameras",
    "OpenGLPerspectiveCameras",
    "OrthographicCameras",
    "PerspectiveCameras",
    "SfMOrthographicCameras",
    "SfMPerspectiveCameras",
    "camera_position_from_spherical_angles",
    "get_ndc_to_screen_transform",
    "get_screen_to_ndc_transform",
    "get_world_to_view_transform",
    "join_cameras_as_batch",
    "look_at_rotation",
    "look_at_view_transform",
    "try_get_projection_transform",
]

Overrides = Mapping[str, Any]


class CamerasBase(TensorProperties):
    def __getitem__(self, index: Any) -> Self:
        n, kind = len(self), getattr(index, "dtype", None)
        if getattr(kind, "is_floating_point", False) or isinstance(index, float):
            raise InputError(f"cameras are indexed by integers or a mask, got {kind or float}")
        if kind == torch.bool and index.shape != (n,):
            raise InputError(f"a mask of shape {list(index.shape)} does not match cameras [{n}]")
        return self._rows(index)

    def is_perspective(self) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must define is_perspective")

    def in_ndc(self) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must define in_ndc")

    def get_projection_transform(self, **kwargs: Any) -> Transform3d:
        raise NotImplementedError(f"{type(self).__name__} defines no projection matrix")

    def get_znear(self) -> Any:
        return getattr(self, "znear", None)

    def get_image_size(self) -> Any:
        return getattr(self, "image_size", None)

    def get_camera_center(self, **kwargs: Any) -> Tensor:
        view = self.get_world_to_view_transform(**kwargs).get_matrix()
        inverse, is_singular = torch.linalg.inv_ex(view.double())
        if is_singular.any():
            raise InputError("a camera's R must have an inverse")
        return inverse[:, 3, :3].to(view)

    def get_world_to_view_transform(self, **kwargs: Any) -> Transform3d:
        return get_world_to_view_transform(self.read("R", kwargs), self.read("T", kwargs))

    def get_full_projection_transform(self, **kwargs: Any) -> Transform3d:
        view = self.get_world_to_view_transform(**kwargs)
        return view.compose(self.get_projection_transform(**kwargs))

    def get_ndc_camera_transform(self, **kwargs: Any) -> Transform3d:
        if self.in_ndc():
            return Transform3d(device=self.device)
        return get_screen_to_ndc_transform(self, False, self._image_size(kwargs))

    def transform_points(self, points: Tensor, eps: float | None = None, **kwargs: Any) -> Tensor:
        return self.get_full_projection_transform(**kwargs).transform_points(points, eps)

    def transform_points_ndc(
        self, points: Tensor, eps: float | None = None, **kwargs: Any
    ) -> Tensor:
        to_ndc = self.get_ndc_camera_transform(**kwargs)
        transform = self.get_full_projection_transform(**kwargs).compose(to_ndc)
        return transform.transform_points(points, eps)

    def transform_points_screen(
        self, points: Tensor, eps: float | None = None, with_xyflip: bool = True, **kwargs: Any
    ) -> Tensor:
        to_screen = get_ndc_to_screen_transform(self, with_xyflip, self._image_size(kwargs))
        return to_screen.transform_points(self.transform_points_ndc(points, eps, **kwargs))

    def _image_size(self, overrides: Overrides) -> Any:
        return overrides.get("image_size", self.get_image_size())

    def _unproject(
        self, xy_depth: Tensor, projection: Transform3d, to_world: bool, overrides: Overrides
    ) -> Tensor:
        """The points of the given depth that land on the given x and y, whatever the matrix."""
        matrix = projection.get_matrix().to(xy_depth)
        matrix = matrix[0] if xy_depth.ndim == 2 and len(matrix) == 1 else matrix[:, None]
        xy, depth = xy_depth.split([2, 1], dim=-1)
        # A view point (X, Y, Z) must give X a + Y b + Z c + d = 0, along both axes of the picture.
        a, b, c, d = (matrix[..., :2] - matrix[..., 3:] * xy[..., None, :]).unbind(-2)
        rest = -(depth * c + d)
        solved = torch.cat([_wedge(rest, b), _wedge(a, rest)], dim=-1) / _wedge(a, b)
        points = torch.cat([solved, depth.expand_as(solved[..., :1])], dim=-1)
        if not to_world:
            return points
        return self.get_world_to_view_transform(**overrides).inverse().transform_points(points)


class _MatrixCameras(CamerasBase):
    """Their projection is `K` if they have one, which acts on columns."""

    _perspective = True
    _in_ndc = True

    def is_perspective(self) -> bool:
        return self._perspective

    def in_ndc(self) -> bool:
        return self._in_ndc

    def get_projection_transform(self, **kwargs: Any) -> Transform3d:
        if kwargs.get("K", self.K) is None:
            return Transform3d(matrix=self._own_matrix(kwargs).mT)
        check_floats("K", K := self.read("K", kwargs), (None, 4, 4))
        return Transform3d(matrix=K.float().mT)

    def _own_matrix(self, overrides: Overrides) -> Tensor:
        raise NotImplementedError

    def _matrix_of(self, scales: Sequence[Tensor], offsets: Sequence[Tensor]) -> Tensor:
        """K [N, 4, 4], from the scale and the offset along x, y and depth, each [N]."""
        (fx, fy, fz), (px, py, pz), o = scales, offsets, torch.zeros_like(scales[0])
        if self._perspective:
            rows = fx, o, px, o, o, fy, py, o, o, o, fz, pz, o, o, o + 1, o
        else:
            rows = fx, o, o, px, o, fy, o, py, o, o, fz, pz, o, o, o, o + 1
        return torch.stack(rows, dim=1).view(-1, 4, 4).to(self.device, torch.float32)


class _FocalCameras(_MatrixCameras):
    def __init__(
        self,
        focal_length: Any = 1.0,
        principal_point: Any = ((0.0, 0.0),),
        R: Any = IDENTITY,
        T: Any = ORIGIN,
        K: Any = None,
        device: Device = "cpu",
        in_ndc: bool = True,
        image_size: Any = None,
    ) -> None:
        lens = {"focal_length": focal_length, "principal_point": principal_point, "K": K}
        super().__init__(device=device, R=R, T=T, image_size=image_size, _in_ndc=in_ndc, **lens)
        if image_size is not None and (self.image_size < 1).any():
            raise InputError(f"image_size must be positive, got {self.image_size.tolist()}")
        if "focal_length" not in self._lists and self.focal_length.shape[1:] != (2,):
            pairs = self.focal_length.reshape(-1, 1).expand(-1, 2)
            self._replace(
                "focal_length", pairs if isinstance(focal_length, Tensor) else pairs.clone()
            )

    def get_principal_point(self, **kwargs: Any) -> Tensor:
        matrix = self.get_projection_transform(**kwargs).get_matrix()
        return matrix[:, 2 if self._perspective else 3, :2]

    def get_ndc_camera_transform(self, **kwargs: Any) -> Transform3d:
        to_ndc = super().get_ndc_camera_transform(**kwargs)
        if self.in_ndc():
            return to_ndc
        # The principal point counts from the top left, though x points left and y up.
        return _on_picture(1, -2 * self.get_principal_point(**kwargs)).compose(to_ndc)

    def unproject_points(
        self,
        xy_depth: Tensor,
        world_coordinates: bool = True,
        from_ndc: bool = False,
        **kwargs: Any,
    ) -> Tensor:
        projection = self.get_projection_transform(**kwargs)
        if from_ndc:
            projection = projection.compose(self.get_ndc_camera_transform(**kwargs))
        return self._unproject(xy_depth, projection, world_coordinates, kwargs)

    def _own_matrix(self, overrides: Overrides) -> Tensor:
        given = {name: self.read(name, overrides) for name in ("focal_length", "principal_point")}
        focal, center = (x.reshape(len(x), -1) for x in broadcast_rows(**given))
        inverts = torch.full_like(focal[:, 0], self._perspective)
        scales = focal[:, 0], focal[:, -1], 1 - inverts
        return self._matrix_of(scales, (center[:, 0], center[:, 1], inverts))


class PerspectiveCameras(_FocalCameras):
    pass


class OrthographicCameras(_FocalCameras):
    _perspective = False


class _FoVCameras(_MatrixCameras):
    def unproject_points(
        self,
        xy_depth: Tensor,
        world_coordinates: bool = True,
        scaled_depth_input: bool = False,
        **kwargs: Any,
    ) -> Tensor:
        projection = self.get_projection_transform(**kwargs)
        if not scaled_depth_input:
            return self._unproject(xy_depth, projection, world_coordinates, kwargs)
        if world_coordinates:
            projection = self.get_full_projection_transform(**kwargs)
        inverse = projection.to(self.device, dtype=torch.float64).inverse()
        return inverse.transform_points(xy_depth.double()).to(xy_depth)


class FoVPerspectiveCameras(_FoVCameras):
    def __init__(
        self,
        znear: Any = 1.0,
        zfar: Any = 100.0,
        aspect_ratio: Any = 1.0,
        fov: Any = 60.0,
        degrees: bool = True,
        R: Any = IDENTITY,
        T: Any = ORIGIN,
        K: Any = None,
        device: Device = "cpu",
    ) -> None:
        lens = {"znear": znear, "zfar": zfar, "aspect_ratio": aspect_ratio, "fov": fov, "K": K}
        super().__init__(device=device, R=R, T=T, degrees=bool(degrees), **lens)

    def compute_projection_matrix(
        self, znear: Any, zfar: Any, fov: Any, aspect_ratio: Any, degrees: bool
    ) -> Tensor:
        given = broadcast_rows(znear=znear, zfar=zfar, fov=fov, aspect_ratio=aspect_ratio)
        near, far, fov, aspect = map(Tensor.flatten, given)
        focal, depth = 1 / ((fov.deg2rad() if degrees else fov) / 2).tan(), far / (far - near)
        zero = torch.zeros_like(focal)
        return self._matrix_of((focal / aspect, focal, depth), (zero, zero, -near * depth))

    def _own_matrix(self, overrides: Overrides) -> Tensor:
        names = "znear", "zfar", "fov", "aspect_ratio", "degrees"
        return self.compute_projection_matrix(*(overrides.get(x, getattr(self, x)) for x in names))


class FoVOrthographicCameras(_FoVCameras):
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
        R: Any = IDENTITY,
        T: Any = ORIGIN,
        K: Any = None,
        device: Device = "cpu",
    ) -> None:
        limits = {"max_y": max_y, "min_y": min_y, "max_x": max_x, "min_x": min_x}
        super().__init__(
            device=device, znear=znear, zfar=zfar, scale_xyz=scale_xyz, R=R, T=T, K=K, **limits
        )

    def compute_projection_matrix(
        self, znear: Any, zfar: Any, max_x: Any, min_x: Any, max_y: Any, min_y: Any, scale_xyz: Any
    ) -> Tensor:
        limits = {"max_x": max_x, "min_x": min_x, "max_y": max_y, "min_y": min_y}
        near, far, scales, x1, x0, y1, y0 = broadcast_rows(
            znear=znear, zfar=zfar, scale_xyz=scale_xyz, **limits
        )
        sx, sy, sz = scales.unbind(1)
        return self._matrix_of(
            (2 * sx / (x1 - x0), 2 * sy / (y1 - y0), sz / (far - near)),
            ((x1 + x0) / (x0 - x1), (y1 + y0) / (y0 - y1), near / (near - far)),
        )

    def _own_matrix(self, overrides: Overrides) -> Tensor:
        names = "znear", "zfar", "max_x", "min_x", "max_y", "min_y", "scale_xyz"
        return self.compute_projection_matrix(*(overrides.get(x, getattr(self, x)) for x in names))


# The original's older names, which its tutorials use. Programs tell them from the newer ones.
def OpenGLPerspectiveCameras(*args: Any, **kwargs: Any) -> FoVPerspectiveCameras:
    return FoVPerspectiveCameras(*args, **kwargs)


def OpenGLOrthographicCameras(
    znear: Any = 1.0,
    zfar: Any = 100.0,
    top: Any = 1.0,
    bottom: Any = -1.0,
    left: Any = -1.0,
    right: Any = 1.0,
    *args: Any,
    **kwargs: Any,
) -> FoVOrthographicCameras:
    return FoVOrthographicCameras(znear, zfar, top, bottom, right, left, *args, **kwargs)


def SfMPerspectiveCameras(*args: Any, **kwargs: Any) -> PerspectiveCameras:
    return PerspectiveCameras(*args, **kwargs)


def SfMOrthographicCameras(*args: Any, **kwargs: Any) -> OrthographicCameras:
    return OrthographicCameras(*args, **kwargs)


def join_cameras_as_batch(cameras_list: Sequence[CamerasBase]) -> CamerasBase:
    first, parts = cameras_list[0], [x._rows(slice(None)) for x in cameras_list]
    for name, read in {"type": type, "device": lambda x: x.device}.items():
        if any(read(x) != read(first) for x in parts):
            raise InputError(f"cameras to be joined must all have the same {name}")
    for name in ("_in_ndc", "degrees"):
        if len({getattr(x, name, None) for x in parts}) > 1:
            raise InputError(f"cameras to be joined must all have the same {name.lstrip('_')}")
    members, joined = [x._tensors() for x in parts], first._copy()
    for name in set().union(*members):
        if not all(name in x for x in members):
            raise InputError(f"either all of the cameras or none must have {name}")
        joined._replace(name, torch.cat([x[name] for x in members]))
    return joined


def get_ndc_to_screen_transform(
    cameras: CamerasBase, with_xyflip: bool = False, image_size: Any = None
) -> Transform3d:
    """With the flip, x then points right and y down, from the top left corner."""
    halves, sign = _half_sizes(cameras, image_size), -1 if with_xyflip else 1
    return _on_picture(sign * halves.amin(1, keepdim=True), -sign * halves)


def get_screen_to_ndc_transform(
    cameras: CamerasBase, with_xyflip: bool = False, image_size: Any = None
) -> Transform3d:
    halves, sign = _half_sizes(cameras, image_size), -1 if with_xyflip else 1
    unit = halves.amin(1, keepdim=True)
    return _on_picture(sign / unit, halves / unit)


def try_get_projection_transform(cameras: Any, cameras_kwargs: Overrides) -> Transform3d | None:
    try:
        return cameras.get_projection_transform(**cameras_kwargs)
    except NotImplementedError:
        return None


def _half_sizes(cameras: CamerasBase, image_size: Any) -> Tensor:
    """[N, 2], half the width and half the height."""
    if image_size is None:
        raise InputError("pixel coordinates need an image_size, as ((height, width),)")
    sizes = as_float64("image_size", image_size).to(cameras.device).reshape(-1, 2).flip(1)
    return (sizes.expand(len(cameras) or 1, 2) if len(sizes) == 1 else sizes) / 2


def _on_picture(scales: Tensor | float, offsets: Tensor) -> Transform3d:
    """Scales x and y, and then adds `offsets` [N, 2]."""
    diagonal = pad(scales * torch.ones_like(offsets), (0, 2), value=1).diag_embed()
    return Transform3d(matrix=(diagonal + pad(offsets[:, None], (0, 2, 3, 0))).float())


def _wedge(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]
