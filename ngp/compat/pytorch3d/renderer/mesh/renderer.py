"""pytorch3d.renderer.mesh.renderer."""

from typing import Any, Self

import torch

from ngp.compat.pytorch3d.structures import Meshes

__all__ = ["MeshRenderer", "MeshRendererWithFragments"]


class MeshRenderer(torch.nn.Module):
    def __init__(self, rasterizer: torch.nn.Module, shader: torch.nn.Module) -> None:
        super().__init__()
        self.rasterizer, self.shader = rasterizer, shader

    def to(self, device: torch.device | str) -> Self:  # type: ignore[override]
        self.rasterizer.to(device)
        self.shader.to(device)
        return self

    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Any:
        return self.shader(self.rasterizer(meshes_world, **kwargs), meshes_world, **kwargs)


class MeshRendererWithFragments(MeshRenderer):
    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Any:
        fragments = self.rasterizer(meshes_world, **kwargs)
        return self.shader(fragments, meshes_world, **kwargs), fragments
