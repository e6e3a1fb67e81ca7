"""Fewer faces for the same shape, by quadric errors. Lengths are in the cells of a voxel grid."""

import torch

from ngp.mesh.extraction.cleaning import manifold, with_faces, without_crumbs
from ngp.mesh.extraction.marching_cubes import row_major
from ngp.mesh.mesh import Mesh, face_areas

_MOST_TRIES = 6


def decimated(mesh: Mesh, n_faces: int) -> Mesh:
    """The bare, manifold `mesh` with at most `n_faces`, and manifold still."""
    from fast_simplification import simplify

    wanted = n_faces
    for _ in range(_MOST_TRIES):
        if len(mesh.faces) <= n_faces:
            return mesh
        vertices, faces = simplify(mesh.vertices.numpy(), mesh.faces.int().numpy(), None, wanted)
        # A collapse may pinch a thin part, and mending that takes a few faces.
        mesh = Mesh(torch.from_numpy(vertices).float(), torch.from_numpy(faces).long())
        mesh = without_crumbs(manifold(mesh))
        wanted = max(4, wanted - 2 * (len(mesh.faces) - n_faces))
    if len(mesh.faces) > n_faces:  # No edge is left that could go without turning a face over.
        mesh = without_crumbs(manifold(with_faces(mesh, face_areas(mesh).topk(n_faces).indices)))
    return mesh


def clustered(mesh: Mesh, side: float) -> Mesh:
    """A quick stand-in to draw, with one vertex for each cube of this `side`."""
    cubes = ((mesh.vertices - mesh.vertices.amin(0)) / side).long()
    _, owners, counts = row_major(cubes, cubes.amax(0) + 1).unique(True, True, True)
    sums = mesh.vertices.new_zeros(len(counts), 3).index_add_(0, owners, mesh.vertices)
    faces = owners[mesh.faces]
    return Mesh(sums / counts[:, None], faces[(faces != faces.roll(1, 1)).all(1)])
