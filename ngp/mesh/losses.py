"""Losses that keep a mesh regular, and the chamfer distance with points to measure it on.

Of several meshes, each of the former gives the mean over the meshes. Their points are columns,
[3, ...], since torch is several times slower along a short last axis.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.points import nearest_neighbors
from ngp.mesh.mesh import Mesh, as_meshes, face_areas
from ngp.mesh.topology import Topology
from ngp.ops.checks import as_input, check_choice, check_integer, compute_dtype

_TINY = 1e-30


def edge_loss(meshes: Mesh | Sequence[Mesh], target_length: float = 0.0) -> Tensor:
    """The mean over edges of (length - target_length)^2."""

    def terms(vertices: Tensor, topology: Topology) -> Tensor:
        a, b = _columns(vertices, topology.edges.T)
        return (_length(a - b) - target_length).square()

    return _mean(meshes, terms)


def laplacian_loss(
    meshes: Mesh | Sequence[Mesh], weights: Literal["uniform", "cotangent", "curvature"] = "uniform"
) -> Tensor:
    """The mean over vertices of the distance to a weighted mean of the neighbours.

    "curvature" divides the cotangent-weighted sum by four times the area of the faces around the
    vertex, and not by the sum of the weights. The weights get no gradients.
    """
    check_choice("weights", weights, ("uniform", "cotangent", "curvature"))
    return _mean(meshes, partial(_laplacian_lengths, weights))


def normal_consistency_loss(meshes: Mesh | Sequence[Mesh]) -> Tensor:
    """The mean of 1 - cos(fold) over pairs of faces that share an edge, however they wind."""

    def terms(vertices: Tensor, topology: Topology) -> Tensor:
        start, stop, *thirds = _columns(vertices, topology.hinges)
        one, other = (_cross(stop - start, third - start) for third in thirds)
        # A face without area has no normal, and must have no gradient either.
        first, second = (
            torch.where(x > 2 * _TINY**0.5, 1 / x, 0) for x in map(_length, (one, other))
        )
        return 1 + (one * other).sum(0) * first * second

    return _mean(meshes, terms)


def _laplacian_lengths(kind: str, vertices: Tensor, topology: Topology) -> Tensor:
    def onto_vertices(places: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:-1], vertices.shape[1]).index_add(
            -1, places.flatten(), values
        )

    ends, weights = topology.edges.T, vertices.new_ones(len(topology.edges))
    if kind != "uniform":
        corners = vertices.detach()[:, topology.corners]
        spokes = corners.roll(-1, 2) - corners, corners.roll(1, 2) - corners
        doubled_areas = _cross(*spokes).square().sum(0).sqrt().flatten()
        cotangents = torch.where(
            doubled_areas > 0, (spokes[0] * spokes[1]).sum(0).flatten() / doubled_areas, 0
        )
        weights = (0 * weights).index_add(0, topology.sides.flatten(), cotangents)
    if kind == "curvature":
        totals = onto_vertices(topology.corners, 2 * doubled_areas)
    else:
        totals = onto_vertices(ends, weights.repeat(2))
    a, b = _columns(vertices, ends)
    pulls = (b - a) * weights
    return _length(onto_vertices(ends, torch.cat([pulls, -pulls], dim=1))) * torch.where(
        totals > 0, 1 / totals, 0
    )


def _columns(vertices: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """[3, M] for each row of `indices` [K, M]."""
    return vertices.gather(1, indices.flatten().expand(3, -1)).view(3, *indices.shape).unbind(1)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return (a * b.roll(-1, 0) - b * a.roll(-1, 0)).roll(-1, 0)


def _length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(0).clamp_min(_TINY).sqrt()


def _mean(meshes: Mesh | Sequence[Mesh], terms: Callable[[Tensor, Topology], Tensor]) -> Tensor:
    def mean_of(mesh: Mesh) -> Tensor:
        vertices = mesh.vertices.to(compute_dtype(mesh.vertices)).T.contiguous()
        found = terms(vertices, Topology.of(mesh.faces, len(mesh.vertices)))
        return found.sum() / max(1, len(found))

    return torch.stack([mean_of(mesh) for mesh in as_meshes(meshes)]).mean()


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
