"""pytorch3d.utils."""

import torch

from ngp.compat.pytorch3d.structures import Meshes
from ngp.mesh import icosphere

__all__ = ["ico_sphere"]


def ico_sphere(level: int = 0, device: torch.device | str | None = None) -> Meshes:
    sphere = icosphere(level).to(device or "cpu")
    return Meshes([sphere.vertices], [sphere.faces])
