"""pytorch3d.renderer.lighting and materials.

Points and normals are [N, ..., 3], and the other arguments have one row, or one for each of the N.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.compat.pytorch3d.common import Device, is_stock
from ngp.compat.pytorch3d.renderer.properties import (
    TensorProperties,
    convert_to_tensors_and_broadcast,
    format_tensor,
)
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.mesh import AmbientLight, DirectionalLight, Material, PointLight
from ngp.mesh.renderer.lights import Light

__all__ = ["AmbientLights", "DirectionalLights", "Materials", "PointLights", "diffuse", "specular"]

_COLORS = ("ambient_color", "diffuse_color", "specular_color")


def diffuse(normals: Tensor, color: Any, direction: Any) -> Tensor:
    normals, color, direction = _aligned(normals, color, direction)
    return color * _dot(_unit(normals), _unit(direction)).relu()


def specular(
    points: Tensor,
    normals: Tensor,
    direction: Any,
    color: Any,
    camera_position: Any,
    shininess: Any,
) -> Tensor:
    if points.shape != normals.shape:
        shapes = f"{list(points.shape)} and {list(normals.shape)}"
        raise InputError(f"points and normals must have the same shape, got {shapes}")
    shininess = format_tensor(shininess, device=points.device)[..., None]
    points, direction, color, eyes, shininess = _aligned(
        points, direction, color, camera_position, shininess
    )
    normals, direction = _unit(normals), _unit(direction)
    facing = _dot(normals, direction)
    cosine = _dot(_unit(eyes - points), 2 * facing * normals - direction)
    shines = (facing > 0) & (cosine > 0)
    return color * torch.where(shines, cosine, 1) ** shininess * shines


class _Lights(TensorProperties):
    def __init__(self, device: Device, **members: Any) -> None:
        super().__init__(device=device, **members)
        for name in members:
            if (shape := getattr(self, name).shape)[-1] != 3:
                raise InputError(f"{name} must have shape [N, 3], got {list(shape)}")


class PointLights(_Lights):
    def __init__(
        self,
        ambient_color: Any = ((0.5, 0.5, 0.5),),
        diffuse_color: Any = ((0.3, 0.3, 0.3),),
        specular_color: Any = ((0.2, 0.2, 0.2),),
        location: Any = ((0, 1, 0),),
        device: Device = "cpu",
    ) -> None:
        colors = dict(zip(_COLORS, (ambient_color, diffuse_color, specular_color), strict=True))
        super().__init__(device, location=location, **colors)

    def reshape_location(self, points: Tensor) -> Tensor:
        return _against(points, format_tensor(self.location, device=points.device))

    def diffuse(self, normals: Tensor, points: Tensor) -> Tensor:
        return diffuse(normals, self.diffuse_color, self.reshape_location(points) - points)

    def specular(
        self, normals: Tensor, points: Tensor, camera_position: Any, shininess: Any
    ) -> Tensor:
        direction = self.reshape_location(points) - points
        return specular(points, normals, direction, self.specular_color, camera_position, shininess)

    def _native(self) -> Light | None:
        if not is_stock(self, "reshape_location"):
            return None
        return PointLight(self.location, *(getattr(self, name) for name in _COLORS))


class DirectionalLights(_Lights):
    def __init__(
        self,
        ambient_color: Any = ((0.5, 0.5, 0.5),),
        diffuse_color: Any = ((0.3, 0.3, 0.3),),
        specular_color: Any = ((0.2, 0.2, 0.2),),
        direction: Any = ((0, 1, 0),),
        device: Device = "cpu",
    ) -> None:
        colors = dict(zip(_COLORS, (ambient_color, diffuse_color, specular_color), strict=True))
        super().__init__(device, direction=direction, **colors)

    def diffuse(self, normals: Tensor, points: Tensor | None = None) -> Tensor:
        return diffuse(normals, self.diffuse_color, self.direction)

    def specular(
        self, normals: Tensor, points: Tensor, camera_position: Any, shininess: Any
    ) -> Tensor:
        color = self.specular_color
        return specular(points, normals, self.direction, color, camera_position, shininess)

    def _native(self) -> Light | None:
        return DirectionalLight(self.direction, *(getattr(self, name) for name in _COLORS))


class AmbientLights(TensorProperties):
    """The colour may have any number of channels."""

    def __init__(self, *, ambient_color: Any = None, device: Device = "cpu") -> None:
        color = ((1, 1, 1),) if ambient_color is None else ambient_color
        super().__init__(device=device, ambient_color=color)

    def diffuse(self, normals: Tensor, points: Tensor) -> Tensor:
        return points.new_zeros(*points.shape[:-1], self.read("ambient_color", {}).shape[-1])

    def specular(
        self, normals: Tensor, points: Tensor, camera_position: Any, shininess: Any
    ) -> Tensor:
        return AmbientLights.diffuse(self, normals, points)

    def _native(self) -> Light | None:
        color = self.read("ambient_color", {})
        return AmbientLight(color) if color.shape[-1] == 3 else None


class Materials(TensorProperties):
    def __init__(
        self,
        ambient_color: Any = ((1, 1, 1),),
        diffuse_color: Any = ((1, 1, 1),),
        specular_color: Any = ((1, 1, 1),),
        shininess: Any = 64,
        device: Device = "cpu",
    ) -> None:
        colors = dict(zip(_COLORS, (ambient_color, diffuse_color, specular_color), strict=True))
        super().__init__(device=device, shininess=shininess, **colors)
        if len(channels := {getattr(self, name).shape[-1] for name in _COLORS}) > 1:
            raise InputError(f"the colours must have one number of channels, got {channels}")
        if self.shininess.ndim != 1:
            raise InputError(f"shininess must have shape [N], got {list(self.shininess.shape)}")


def fused_lighting(lights: Any, materials: Any) -> tuple[Light, Material] | None:
    """The same for `ngp.mesh`, unless a program's own code or other channels than RGB take part."""
    colors = [as_float64(name, getattr(materials, name)) for name in _COLORS]
    if not is_stock(lights, "diffuse", "specular") or any(
        x.shape[-1:] not in ((), (3,)) for x in colors
    ):
        return None
    light, (ambient, matte, glossy) = lights._native(), colors
    return light and (light, Material(1.0, None, ambient, matte, glossy, materials.shininess))


def illumination(
    points: Tensor, normals: Tensor, lights: Any, eyes: Tensor, materials: Any
) -> tuple[Tensor, Tensor]:
    """By the lights' own methods: what multiplies the albedo, and the highlight that is added."""
    ambient, matte, glossy, glow = (
        _against(points, format_tensor(x, device=points.device))
        for x in (*(getattr(materials, name) for name in _COLORS), lights.ambient_color)
    )
    light = ambient * glow + matte * lights.diffuse(normals=normals, points=points)
    highlight = lights.specular(
        normals=normals, points=points, camera_position=eyes, shininess=materials.shininess
    )
    return light, glossy * highlight


def _aligned(points: Tensor, *members: Any) -> list[Tensor]:
    points, *others = convert_to_tensors_and_broadcast(points, *members, device=points.device)
    return [points, *(_against(points, x) for x in others)]


def _against(points: Tensor, rows: Tensor) -> Tensor:
    """`rows` [N, C] with the axes that broadcast it to `points` [N, ..., 3]."""
    if rows.ndim == points.ndim:
        return rows
    return rows.reshape(-1, *[1] * (points.ndim - 2), rows.shape[-1])


def _unit(vectors: Tensor) -> Tensor:
    return normalize(vectors * 1.0, dim=-1, eps=1e-6)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
