"""pytorch3d.renderer.mesh.renderer."""

from contextlib import nullcontext
from typing import Any, Self

import torch

from ngp.compat.pytorch3d.common import Device
from ngp.compat.pytorch3d.renderer.mesh.rasterizer import pose_of
from ngp.compat.pytorch3d.renderer.properties import TensorProperties
from ngp.compat.pytorch3d.structures import Meshes

__all__ = ["MeshRenderer", "MeshRendererWithFragments"]


class MeshRenderer(torch.nn.Module):
    def __init__(self, rasterizer: torch.nn.Module, shader: torch.nn.Module) -> None:
        super().__init__()
        self.rasterizer, self.shader = rasterizer, shader

    def to(self, device: Device) -> Self:  # type: ignore[override]
        self.rasterizer.to(device)
        self.shader.to(device)
        return self

    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Any:
        return self._render(meshes_world, kwargs)[0]

    def _render(self, meshes: Meshes, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """A program's own shader finds the cameras where this call's R and T put them."""
        cameras: Any = kwargs.get("cameras", getattr(self.rasterizer, "cameras", None))
        is_ours = isinstance(cameras, TensorProperties)
        with cameras._standing_in(pose_of(kwargs)) if is_ours else nullcontext():
            fragments = self.rasterizer(meshes, **kwargs)
            return self.shader(fragments, meshes, **kwargs), fragments


class MeshRendererWithFragments(MeshRenderer):
    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Any:
        return self._render(meshes_world, kwargs)
