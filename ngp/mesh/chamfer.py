"""Distances between sets of points, and points on a mesh to measure them with."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.points import nearest_neighbors
from ngp.mesh.mesh import Mesh, face_areas
from ngp.ops.checks import as_input, check_integer


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared distance from `a` [P, D] to the nearest of `b` [Q, D], plus the reverse.

    Both get gradients.
    """
    a = as_input("a", a, (None, None), a)
    b = as_input("b", b, (None, a.shape[1]), a)
    there, back = a - b[nearest_points(a, b)], b - a[nearest_points(b, a)]
    return there.square().sum(1).mean() + back.square().sum(1).mean()


def nearest_points(queries: Tensor, points: Tensor) -> Tensor:
    """For each of `queries` [P, D], the row of the nearest of `points` [Q, D]."""
    if not (len(queries) and len(points)):
        raise InputError("got a set without points, and neither may be empty")
    return nearest_neighbors(queries, points)[:, 0]


def sample_surface(
    mesh: Mesh, n_points: int, *, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Points [n_points, 3] spread evenly by area, with gradients, and the faces of those."""
    faces, weights = sample_faces(mesh, n_points, generator)
    return (mesh.vertices[mesh.faces[faces].long()] * weights[..., None]).sum(1), faces


def sample_faces(
    mesh: Mesh, n_points: int, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """The faces of points that are spread evenly by area, and their barycentrics [n_points, 3]."""
    check_integer("n_points", n_points, 0, 2**31 - 1)
    running_area = face_areas(mesh).nan_to_num(0, 0).cumsum(0)
    if not len(running_area) or running_area[-1] == 0:
        raise InputError(f"{mesh} has no area to take points from")
    pick, u, v = torch.rand(
        3, n_points, generator=generator, dtype=torch.float64, device=running_area.device
    )
    faces = torch.searchsorted(running_area, pick * running_area[-1], right=True)
    weights = torch.stack([1 - u.sqrt(), u.sqrt() * (1 - v), u.sqrt() * v], dim=1)
    return faces, weights.to(mesh.vertices)
