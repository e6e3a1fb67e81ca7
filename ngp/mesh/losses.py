"""Losses that keep a mesh regular. Of several meshes, each gives the mean over the meshes.

Points are columns here, [3, ...], since torch is several times slower along a short last axis.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ngp.mesh.mesh import Mesh, as_meshes
from ngp.mesh.topology import Topology
from ngp.ops.checks import check_choice, compute_dtype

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
