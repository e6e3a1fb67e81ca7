"""pytorch3d.ops."""

import torch
from torch import Tensor

from ngp.compat.pytorch3d.structures import Meshes
from ngp.mesh import sample_surface

__all__ = ["interpolate_face_attributes", "sample_points_from_meshes"]


def interpolate_face_attributes(
    pix_to_face: Tensor, barycentric_coords: Tensor, face_attributes: Tensor
) -> Tensor:
    """[N, H, W, K, D] from `face_attributes` [F, 3, D], and 0 in the empty layers."""
    hit = (pix_to_face >= 0).nonzero(as_tuple=True)
    values = (face_attributes[pix_to_face[hit]] * barycentric_coords[hit][..., None]).sum(1)
    return values.new_zeros(*pix_to_face.shape, values.shape[1]).index_put_(hit, values)


def sample_points_from_meshes(
    meshes: Meshes, num_samples: int = 10000, return_normals: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    points, faces = zip(
        *(sample_surface(mesh, num_samples) for mesh in meshes.native()), strict=True
    )
    if not return_normals:
        return torch.stack(points)
    normals = [x[rows] for x, rows in zip(meshes.faces_normals_list(), faces, strict=True)]
    return torch.stack(points), torch.stack(normals)
