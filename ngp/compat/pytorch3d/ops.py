"""pytorch3d.ops."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.renderer.fragments import Fragments
from ngp.compat.pytorch3d.structures.meshes import Meshes, doubled_areas, face_normals, laplacian
from ngp.errors import InputError
from ngp.geometry import nearest_neighbors
from ngp.mesh.losses import sample_faces
from ngp.mesh.topology import Topology, take
from ngp.ops.checks import check_choice, check_floats

__all__ = [
    "SubdivideMeshes",
    "interpolate_face_attributes",
    "knn_gather",
    "knn_points",
    "laplacian",
    "mesh_face_areas_normals",
    "sample_points_from_meshes",
]


class _KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> _KNN:
    """For each of `p1` [N, P, D], the K nearest of `p2`. What is past the lengths is 0.

    With norm 2, the distances are squared.
    """
    check_floats("p1", p1, (None, None, None))
    check_floats("p2", p2, (len(p1), None, p1.shape[2]))
    check_choice("norm", norm, (1, 2))
    sizes = checked_lengths("lengths1", lengths1, p1), checked_lengths("lengths2", lengths2, p2)
    idx = torch.zeros(*p1.shape[:2], K, dtype=torch.int64, device=p1.device)
    is_found = torch.zeros_like(idx, dtype=torch.bool)
    for item, (n, m) in enumerate(zip(*(x.tolist() for x in sizes), strict=True)):
        if k := min(K, m):
            idx[item, :n, :k] = nearest_neighbors(p1[item, :n], p2[item, :m], k, norm)
            is_found[item, :n, :k] = True
    neighbors = knn_gather(p2, idx, lengths2)
    gaps = torch.where(is_found[..., None], p1[:, :, None] - neighbors, 0)
    dists = (gaps.square() if norm == 2 else gaps.abs()).sum(3)
    return _KNN(dists, idx, neighbors if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """[N, P, K, C] from `x` [N, M, C]. An item shorter than K has zeros for those that it lacks."""
    if len(x) != len(idx):
        raise InputError(f"x and idx must have one batch size, got {len(x)} and {len(idx)}")
    x = x if x.shape[1] else pad(x, (0, 0, 0, 1))
    firsts = torch.arange(len(x), device=x.device)[:, None, None] * x.shape[1]
    rows = take(x.flatten(0, 1), idx + firsts)
    exists = (
        torch.arange(idx.shape[2], device=x.device)
        < checked_lengths("lengths", lengths, x)[:, None]
    )
    return rows if exists.all() else torch.where(exists[:, None, :, None], rows, 0)


def checked_lengths(name: str, lengths: Tensor | None, padded: Tensor) -> Tensor:
    n, width = padded.shape[:2]
    if lengths is None:
        return torch.full((n,), width, device=padded.device)
    if lengths.shape != (n,):
        raise InputError(f"{name} must have shape [{n}], got {list(lengths.shape)}")
    if ((lengths < 0) | (lengths > width)).any():
        raise InputError(f"{name} is negative or too long: each must be from 0 to {width}")
    return lengths.to(padded.device)


def interpolate_face_attributes(
    pix_to_face: Tensor, barycentric_coords: Tensor, face_attributes: Tensor
) -> Tensor:
    """[N, H, W, K, D] from `face_attributes` [F, 3, D], and 0 in the empty layers."""
    if face_attributes.ndim != 3 or face_attributes.shape[1] != 3:
        found = list(face_attributes.shape)
        raise InputError(f"face_attributes must have shape [F, 3, D], got {found}")
    check_floats("barycentric_coords", barycentric_coords, (*pix_to_face.shape, 3))
    hit = (pix_to_face >= 0).nonzero(as_tuple=True)
    values = (face_attributes[pix_to_face[hit]] * barycentric_coords[hit][..., None]).sum(1)
    return values.new_zeros(*pix_to_face.shape, values.shape[1]).index_put_(hit, values)


def mesh_face_areas_normals(verts: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    return doubled_areas(verts, faces).norm(dim=1) / 2, face_normals(verts, faces)


def sample_points_from_meshes(
    meshes: Meshes,
    num_samples: int = 10000,
    return_normals: bool = False,
    return_textures: bool = False,
) -> Any:
    """Points [N, num_samples, 3] spread evenly by area. An empty mesh gives zeros."""
    if meshes.isempty():
        raise InputError("the meshes are empty, so there is no face to take points from")
    if return_textures and meshes.textures is None:
        raise InputError("return_textures needs meshes with .textures")
    samples = []
    for mesh, first in zip(meshes.native(), meshes.mesh_to_faces_packed_first_idx(), strict=True):
        if not mesh.vertices.isfinite().all():
            raise InputError("the vertices must be finite, but some are nan or inf")
        if len(mesh.faces):
            faces, weights = sample_faces(mesh, num_samples)
            corners = mesh.faces[faces]
            points = (take(mesh.vertices, corners) * weights[..., None]).sum(1)
            normals = face_normals(mesh.vertices, corners) if return_normals else points
            samples.append((points, normals, faces + first, weights))
        else:
            zeros = mesh.vertices.new_zeros(num_samples, 3)
            samples.append((zeros, zeros, first.new_full((num_samples,), -1), zeros))
    points, normals, faces, weights = map(torch.stack, zip(*samples, strict=True))
    found = [points, normals] if return_normals else [points]
    if return_textures:
        faces, unused = faces[:, :, None, None], weights[:, :, None, None, 0]
        fragments = Fragments(faces, unused, weights[:, :, None, None], unused)
        found.append(meshes.sample_textures(fragments)[:, :, 0, 0])
    return tuple(found) if len(found) > 1 else points


class SubdivideMeshes(torch.nn.Module):
    """Splits each face into four, at the middles of its edges."""

    def __init__(self, meshes: Meshes | None = None) -> None:
        """`meshes` is not needed, since what is known of edges stays with a tensor of faces."""
        super().__init__()

    def forward(self, meshes: Meshes, feats: Tensor | None = None) -> Any:
        """`feats` has a row for each packed vertex, and gets one for each new vertex."""
        verts, faces, features = [], [], []
        for mesh, first in zip(
            meshes.native(), meshes.mesh_to_verts_packed_first_idx(), strict=True
        ):
            n = len(mesh.vertices)
            topology = Topology.of(mesh.faces, n)
            verts.append(_with_middles(mesh.vertices, topology.edges))
            # A face's corners, then the middles of the sides opposite them.
            six = torch.cat([mesh.faces, n + topology.sides], dim=1)
            quarters = six[:, [[0, 5, 4], [1, 3, 5], [2, 4, 3], [3, 4, 5]]]
            faces.append(quarters.transpose(0, 1).flatten(0, 1))
            if feats is not None:
                rows = feats.flatten(0, -2)[first : first + n]
                features.append(_with_middles(rows, topology.edges))
        if feats is None:
            return Meshes(verts, faces)
        return Meshes(verts, faces), (torch.stack if feats.ndim == 3 else torch.cat)(features)


def _with_middles(rows: Tensor, edges: Tensor) -> Tensor:
    return torch.cat([rows, take(rows, edges).mean(1)])
