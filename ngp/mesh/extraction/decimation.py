"""Fewer faces for the same shape, by quadric errors. Lengths are in the cells of a voxel grid."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ngp.mesh.extraction.cleaning import with_faces
from ngp.mesh.mesh import Mesh, face_areas

# The decimator takes 300 bytes a face and keeps them, so a larger surface is thinned as it arrives.
_MOST_FACES = 1_400_000


def decimated(mesh: Mesh, n_faces: int) -> Mesh:
    """The bare `mesh` with at most `n_faces`."""
    mesh = _collapsed(mesh, n_faces, keep_borders=False)
    if len(mesh.faces) > n_faces:  # No edge is left that could go without turning a face over.
        mesh = with_faces(mesh, face_areas(mesh).topk(n_faces).indices)
    return mesh


def joined_slabs(slabs: Iterable[Mesh], n_faces: int) -> Mesh:
    """One mesh of the slabs of `isosurface`, which may be thinned but not near `n_faces`."""
    limit = max(_MOST_FACES, 4 * n_faces)
    mesh = Mesh(torch.empty(0, 3, dtype=torch.float32), torch.empty(0, 3, dtype=torch.int64))
    for slab in slabs:
        if len(mesh.faces) + len(slab.faces) > limit:
            mesh = _collapsed(mesh, 3 * limit // 5, keep_borders=True)
        vertices = torch.cat([mesh.vertices, slab.vertices])
        faces = _first_duplicates(vertices, slab.vertices[:, 0].min())[
            slab.faces + len(mesh.vertices)
        ]
        mesh = Mesh(vertices, torch.cat([mesh.faces, faces]))
    return with_faces(mesh, slice(None))


def _first_duplicates(vertices: Tensor, x: Tensor) -> Tensor:
    """[V]: each vertex's own row, or on the plane at `x` the first row that is equal to it."""
    rows = torch.arange(len(vertices))
    on_plane = rows[vertices[:, 0] == x]
    _, groups = vertices[on_plane].unique(dim=0, return_inverse=True)
    firsts = on_plane.scatter_reduce(0, groups, on_plane, "amin", include_self=False)
    return rows.index_put_((on_plane,), firsts[groups])


def _collapsed(mesh: Mesh, n_faces: int, *, keep_borders: bool) -> Mesh:
    if len(mesh.faces) <= n_faces:
        return mesh
    from fast_simplification import simplify

    vertices, faces = simplify(
        mesh.vertices.numpy(),
        mesh.faces.int().numpy(),
        target_count=n_faces,
        preserve_border=keep_borders,
    )
    return Mesh(torch.from_numpy(vertices).float(), torch.from_numpy(faces).long())
