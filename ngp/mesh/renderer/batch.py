"""A mesh for each image, as the arrays that the kernels read."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.mesh.mesh import Mesh, as_meshes
from ngp.mesh.topology import Topology
from ngp.ops.checks import compute_dtype
from ngp.ops.core.backend import is_native


class Batch:
    """Faces are numbered through the whole batch. What several images share is computed once.

    Attributes:
        like: An empty tensor with the device and the dtype of the pictures. That is float32, except
            for float64 vertices on the reference backend.
        first_faces: Each image's first face, then their number.
    """

    def __init__(self, meshes: Mesh | Sequence[Mesh], n_images: int = 1) -> None:
        given = as_meshes(meshes)
        if len(given) != n_images and 1 not in (len(given), n_images):
            raise InputError(
                f"got {len(given)} meshes and {n_images} cameras: give as many of each, or only one"
            )
        drawable = {mesh: _without_broken_faces(mesh) for mesh in dict.fromkeys(given)}
        self.meshes = [drawable[mesh] for mesh in given] * (n_images if len(given) == 1 else 1)
        self.like = given[0].vertices.new_empty(0, dtype=torch.float32)
        if not is_native(self.like):
            self.like = self.like.to(compute_dtype(given[0].vertices))
        self.first_faces = [0, *accumulate(len(mesh.faces) for mesh in self.meshes)]
        if max(self.first_faces[-1], self.n_slots * len(self)) >= 2**31:
            raise InputError(
                "a batch may have 2^31 - 1 faces and vertices. Render fewer images at once."
            )

    def __len__(self) -> int:
        return len(self.meshes)

    @cached_property
    def n_slots(self) -> int:
        """The vertices of each image, after padding."""
        return max(len(mesh.vertices) for mesh in self.meshes)

    @cached_property
    def corners(self) -> Tensor:
        """[F, 3] int32 rows of anything that has gone through `per_vertex`."""
        return self.joined(
            lambda mesh: Topology.of(mesh.faces, len(mesh.vertices)).corners,
            [self.n_slots] * len(self),
        )

    def each(self, read: Callable[[Mesh], Tensor]) -> list[Tensor]:
        found = {mesh: read(mesh) for mesh in dict.fromkeys(self.meshes)}
        return [found[mesh] for mesh in self.meshes]

    def joined(self, read: Callable[[Mesh], Tensor], n_rows: Sequence[int]) -> Tensor:
        """Each image's indices into its `n_rows`, as indices into all the images' rows."""
        parts = self.each(read)
        if len(parts) == 1:
            return parts[0]
        return torch.cat(
            [x + first for x, first in zip(parts, accumulate(n_rows, initial=0), strict=False)]
        )

    def per_vertex(self, read: Callable[[Mesh], Tensor]) -> Tensor:
        """[N, n_slots, C]. Padding repeats a vertex, and so leaves the range of depths alone."""
        parts = self.each(read)
        if all(part is parts[0] for part in parts):
            return parts[0].expand(len(parts), -1, -1)
        spare = max(parts, key=len)
        fillers = ((x if len(x) else spare)[:1].expand(self.n_slots - len(x), -1) for x in parts)
        pieces = [piece for pair in zip(parts, fillers, strict=True) for piece in pair]
        return torch.cat(pieces).view(len(parts), self.n_slots, spare.shape[1])

    def seen_from(self, eyes: Tensor) -> Tensor:
        """[N, n_slots, 3] vertices less `eyes` [N, 3], subtracted before any precision is lost."""
        vertices = self.per_vertex(lambda mesh: mesh.vertices.to(compute_dtype(mesh.vertices)))
        return (vertices - eyes.to(vertices)[:, None]).to(self.like)


def _without_broken_faces(mesh: Mesh) -> Mesh:
    """Shrinks faces with a vertex that is not finite to a point, so that gradients stay finite."""
    if mesh.vertices.detach().sum().isfinite():
        return mesh
    sound = mesh.vertices.isfinite().all(1, keepdim=True)
    faces = mesh.faces * sound[mesh.faces.long()].all(1)
    return mesh.replace(vertices=torch.where(sound, mesh.vertices, 0), faces=faces)
