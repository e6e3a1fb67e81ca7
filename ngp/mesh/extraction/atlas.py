"""Lays a mesh out flat in a texture."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ngp.mesh.mesh import Mesh

# xatlas's time grows faster than the faces, so it gets the mesh in compact parts of this many.
_PART_FACES = 1000
_OVERSHOOT = 1.25  # by which its atlas is wider than it was asked to be
_PADDING = 1  # texels, besides those that bilinear filtering reads


def unwrapped(mesh: Mesh, texture_size: int) -> Mesh:
    """The bare `mesh` with UVs, whose charts lie apart in a texture of `texture_size` a side."""
    import xatlas

    atlas, centers = xatlas.Atlas(), mesh.vertices[mesh.faces].mean(1)
    parts = list(_compact_parts(centers, torch.arange(len(centers))))
    for rows in parts:
        used, faces = mesh.faces[rows].unique(return_inverse=True)
        atlas.add_mesh(mesh.vertices[used].numpy(), faces.numpy().astype(np.uint32))
    packing = xatlas.PackOptions()
    packing.resolution, packing.padding = max(1, round(texture_size / _OVERSHOOT)), _PADDING
    atlas.generate(pack_options=packing)

    uvs, uv_faces, n_uvs = [], torch.empty_like(mesh.faces), 0
    for number, rows in enumerate(parts):
        _, corners, found = atlas[number]
        uv_faces[rows] = torch.from_numpy(corners.astype(np.int64)) + n_uvs
        uvs.append(torch.from_numpy(found))
        n_uvs += len(found)
    return mesh.replace(uvs=torch.cat(uvs), uv_faces=uv_faces)


def _compact_parts(centers: Tensor, rows: Tensor) -> Iterator[Tensor]:
    if len(rows) <= _PART_FACES:
        yield rows
        return
    own = centers[rows]
    for half in rows[own[:, own.std(0).argmax()].argsort(stable=True)].chunk(2):
        yield from _compact_parts(centers, half)
