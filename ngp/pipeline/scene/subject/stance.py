"""How a subject stands: the plane that it rests on, and its mesh set upright on the origin."""

import math

import torch
from torch import Tensor

from ngp.geometry.floor import Plane
from ngp.geometry.upright import upright_axes
from ngp.mesh import Mesh
from ngp.pipeline.scene.base import SceneBase

_BASE = "subject_base"
_STEEPEST_FLOOR = math.radians(30)  # against the cameras' idea of up


def base_provenance(scene: SceneBase, base: Plane | None) -> dict[str, list[float]]:
    """Marks a scene as a subject, which rests on `base` in the normalised frame, or on nothing."""
    if base is None:
        return {_BASE: []}
    normal = base.normal.double()
    offset = normal @ scene.bounds.denormalize(base.offset * normal)
    return {_BASE: [*normal.tolist(), float(offset)]}


def is_subject(scene: SceneBase) -> bool:
    """Whether it was asked for its subject, even if it had no surroundings to lose."""
    return _BASE in scene.provenance


def base_of(scene: SceneBase) -> Plane | None:
    """The floor or wall that a subject was cut from, in the dataset's frame."""
    stored = scene.provenance.get(_BASE)
    return Plane(torch.tensor(stored[:3], dtype=torch.float64), stored[3]) if stored else None


def standing_up(scene: SceneBase, base_normal: Tensor | None) -> Tensor:
    """[3]: the normal of a mesh's flat base, or the cameras' up if that is a wall or missing."""
    if base_normal is not None and base_normal @ scene.up > math.cos(_STEEPEST_FLOOR):
        return base_normal
    return scene.up


def placed(mesh: Mesh, up: Tensor, height: float, y_up: bool) -> Mesh:
    """Turned so that `up` is z or y, `height` tall, and with the middle of its bottom at 0."""
    axes = upright_axes(up).to(mesh.vertices.device)
    vertices = mesh.vertices.double() @ axes
    low, high = vertices.aminmax(dim=0)
    origin = torch.cat([(low + high)[:2] / 2, low[2:]])
    x, y, z = ((vertices - origin) * (height / (high - low)[2])).float().unbind(1)
    return mesh.replace(vertices=torch.stack([x, z, -y] if y_up else [x, y, z], dim=1))
