"""Distances between sets of points, and points on a mesh to measure them with."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.mesh.mesh import Mesh, face_areas
from ngp.ops.checks import as_input, check_integer

_PAIRS_AT_ONCE = 1 << 26


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared distance from `a` [P, D] to the nearest of `b` [Q, D], plus the reverse.

    Both get gradients.
    """
    a = as_input("a", a, (None, None), a)
    b = as_input("b", b, (None, a.shape[1]), a)
    there, back = a - b[nearest_points(a, b)], b - a[nearest_points(b, a)]
    return there.square().sum(1).mean() + back.square().sum(1).mean()


def nearest_points(queries: Tensor, points: Tensor, norm: int = 2) -> Tensor:
    """For each of `queries` [P, D], the row of the nearest of `points` [Q, D]."""
    queries, points = queries.detach(), points.detach()
    if not (len(queries) and len(points) and queries.isfinite().all() and points.isfinite().all()):
        raise InputError("both sets of points must be finite, and neither may be empty")
    if points.is_cpu:
        from scipy.spatial import KDTree

        tree = KDTree(points.numpy(), balanced_tree=False)
        return torch.from_numpy(
            tree.query(queries.numpy(), p=norm, workers=torch.get_num_threads())[1]
        )
    # Centred, because cdist expands the square, and far from the origin its terms cancel.
    queries, points = queries - points.mean(0), points - points.mean(0)
    parts = queries.split(max(1, _PAIRS_AT_ONCE // len(points)))
    return torch.cat([torch.cdist(part, points, norm).argmin(1) for part in parts])


def sample_surface(
    mesh: Mesh, n_points: int, *, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Points [n_points, 3] spread evenly by area, with gradients, and the faces of those."""
    check_integer("n_points", n_points, 0, 2**31 - 1)
    corners = mesh.vertices[mesh.faces.long()]
    running_area = face_areas(mesh).nan_to_num(0, 0).cumsum(0)
    if not len(running_area) or running_area[-1] == 0:
        raise InputError(f"{mesh} has no area to take points from")
    pick, u, v = torch.rand(
        3, n_points, generator=generator, dtype=torch.float64, device=corners.device
    )
    faces = torch.searchsorted(running_area, pick * running_area[-1], right=True)
    weights = torch.stack([1 - u.sqrt(), u.sqrt() * (1 - v), u.sqrt() * v], dim=1).to(corners)
    return (corners[faces] * weights[..., None]).sum(1), faces
