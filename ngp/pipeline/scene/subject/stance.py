"""A mesh, set upright on the origin."""

import torch
from torch import Tensor

from ngp.geometry.upright import upright_axes
from ngp.mesh import Mesh


def placed(mesh: Mesh, up: Tensor, height: float, y_up: bool) -> Mesh:
    """Turned so that `up` is z or y, `height` tall, and with the middle of its bottom at 0."""
    axes = upright_axes(up).to(mesh.vertices.device)
    vertices = mesh.vertices.double() @ axes
    low, high = vertices.aminmax(dim=0)
    origin = torch.cat([(low + high)[:2] / 2, low[2:]])
    x, y, z = ((vertices - origin) * (height / (high - low)[2])).float().unbind(1)
    return mesh.replace(vertices=torch.stack([x, z, -y] if y_up else [x, y, z], dim=1))
