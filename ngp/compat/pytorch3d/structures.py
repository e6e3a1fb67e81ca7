"""pytorch3d.structures."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.lists import Lists, Tensors, as_items, padded
from ngp.errors import InputError
from ngp.maths.shading import direction
from ngp.mesh import Material, Mesh
from ngp.mesh.topology import Topology

if TYPE_CHECKING:
    from ngp.compat.pytorch3d.renderer.mesh.rasterizer import Fragments
    from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesBase

__all__ = ["Meshes", "join_meshes_as_batch"]


class Meshes(Lists):
    """The methods that end in "_" change this object, but not the tensors that it was given."""

    _names = ("_verts", "_faces", "_normals")

    def __init__(
        self,
        verts: Tensors,
        faces: Tensors,
        textures: "TexturesBase | None" = None,
        *,
        verts_normals: Tensors | None = None,
    ) -> None:
        self._verts = as_items("verts", verts, 2)
        if not isinstance(self._verts, Tensor):
            self._verts = [x if len(x) else x.reshape(0, 3) for x in self._verts]
        self._faces = [_unpadded(x) for x in as_items("faces", faces, 2)]
        self._normals = (
            None if verts_normals is None else as_items("verts_normals", verts_normals, 2)
        )
        self.textures = textures
        for name, items in (
            ("faces", self._faces),
            ("textures", textures),
            ("verts_normals", self._normals),
        ):
            if items is not None and len(items) != len(self):
                raise InputError(f"got {len(self)} sets of verts, but {len(items)} of {name}")

    def native(self, material: Material | None = None) -> list[Mesh]:
        """For `ngp.mesh`: bare, or with the textures on `material`. Copies stay one mesh."""
        textures = self.textures if material else None
        if material and textures is None:
            raise InputError("Meshes does not have textures: set its .textures")
        if textures is not None and len(textures) != len(self):
            raise InputError(f"got {len(self)} meshes, but {len(textures)} textures")
        found: dict[Any, Mesh] = {}
        keys = []
        for k, (verts, faces) in enumerate(zip(self._verts, self._faces, strict=True)):
            normals = None if self._normals is None else self._normals[k]
            keys.append(
                key := (id(verts), id(faces), id(normals), textures and textures.identity(k))
            )
            if key not in found:
                looks = (
                    textures.looks(k, len(verts), len(faces), material)
                    if textures and material
                    else {}
                )
                found[key] = Mesh(
                    verts,
                    faces,
                    normals=None if normals is None else normals[: len(verts)],
                    **looks,
                )
        return [found[key] for key in keys]

    def isempty(self) -> bool:
        return not any(map(len, self._faces))

    def verts_list(self) -> list[Tensor]:
        return list(self._verts)

    def faces_list(self) -> list[Tensor]:
        return list(self._faces)

    def verts_normals_list(self) -> list[Tensor]:
        return [mesh.vertex_normals() for mesh in self.native()]

    def faces_normals_list(self) -> list[Tensor]:
        return [direction(normals) for normals in self._doubled_areas()]

    def verts_packed(self) -> Tensor:
        return self._verts[0] if len(self) == 1 else torch.cat(self.verts_list())

    def faces_packed(self) -> Tensor:
        return self._packed_rows(self._faces)

    def edges_packed(self) -> Tensor:
        return self._packed_rows(
            [Topology.of(x.faces, len(x.vertices)).edges for x in self.native()]
        )

    def verts_normals_packed(self) -> Tensor:
        return torch.cat(self.verts_normals_list())

    def faces_normals_packed(self) -> Tensor:
        return torch.cat(self.faces_normals_list())

    def faces_areas_packed(self) -> Tensor:
        return torch.cat(self._doubled_areas()).norm(dim=1) / 2

    def verts_padded(self) -> Tensor:
        return self._padded("_verts")

    def faces_padded(self) -> Tensor:
        return padded(self._faces, -1)

    def verts_normals_padded(self) -> Tensor:
        return padded(self.verts_normals_list())

    def num_verts_per_mesh(self) -> Tensor:
        return torch.tensor(list(map(len, self._verts)), device=self.device)

    def num_faces_per_mesh(self) -> Tensor:
        return torch.tensor(list(map(len, self._faces)), device=self.device)

    def mesh_to_verts_packed_first_idx(self) -> Tensor:
        return self.num_verts_per_mesh().cumsum(0) - self.num_verts_per_mesh()

    def mesh_to_faces_packed_first_idx(self) -> Tensor:
        return self.num_faces_per_mesh().cumsum(0) - self.num_faces_per_mesh()

    def get_mesh_verts_faces(self, index: int) -> tuple[Tensor, Tensor]:
        return self._verts[index], self._faces[index]

    def get_bounding_boxes(self) -> Tensor:
        return torch.stack([torch.stack([x.amin(0), x.amax(0)], dim=1) for x in self._verts])

    def offset_verts_(self, vert_offsets_packed: Tensor) -> Self:
        offsets, counts = vert_offsets_packed, list(map(len, self._verts))
        if offsets.shape == (3,):
            self._verts = [x + offsets for x in self._verts]
        elif offsets.shape == (sum(counts), 3):
            self._verts = [x + y for x, y in zip(self._verts, offsets.split(counts), strict=True)]
            self._normals = None
        else:
            raise InputError(
                f"offsets must have shape [3] or [{sum(counts)}, 3], got {list(offsets.shape)}"
            )
        return self

    def scale_verts_(self, scale: float | Tensor) -> Self:
        scales = torch.as_tensor(scale, device=self.device).flatten().expand(len(self))
        self._verts = [x * factor for x, factor in zip(self._verts, scales, strict=True)]
        return self

    def offset_verts(self, vert_offsets_packed: Tensor) -> Self:
        return copy(self).offset_verts_(vert_offsets_packed)

    def scale_verts(self, scale: float | Tensor) -> Self:
        return copy(self).scale_verts_(scale)

    def update_padded(self, new_verts_padded: Tensor) -> Self:
        other, given = copy(self), as_items("new_verts_padded", new_verts_padded, 2)
        other._verts = [new[: len(old)] for new, old in zip(given, self._verts, strict=True)]
        other._normals = None
        return other

    def sample_textures(self, fragments: "Fragments") -> Tensor:
        if self.textures is None:
            raise InputError("Meshes does not have textures: set its .textures")
        return self.textures.sample_on(self, fragments)

    def _with_lists(self, change: Callable[[Tensors], Tensors]) -> Self:
        other = super()._with_lists(change)
        other.textures = None if self.textures is None else self.textures._with_lists(change)
        return other

    def _packed_rows(self, indices: list[Tensor]) -> Tensor:
        firsts = accumulate(map(len, self._verts), initial=0)
        return torch.cat([x + first for x, first in zip(indices, firsts, strict=False)])

    def _doubled_areas(self) -> list[Tensor]:
        corners = (mesh.vertices[mesh.faces].unbind(1) for mesh in self.native())
        return [torch.linalg.cross(b - a, c - a) for a, b, c in corners]


def join_meshes_as_batch(meshes: Sequence[Meshes], include_textures: bool = True) -> Meshes:
    textures = [x.textures for x in meshes if include_textures and x.textures is not None]
    if textures and len(textures) != len(meshes):
        raise InputError("either all of the meshes or none must have textures")
    return Meshes(
        [verts for x in meshes for verts in x.verts_list()],
        [faces for x in meshes for faces in x.faces_list()],
        textures[0].join_batch(textures[1:]) if textures else None,
    )


def _unpadded(faces: Tensor) -> Tensor:
    """The same tensor if it can be, since what is known of its edges goes with it."""
    faces = faces.long() if len(faces) else faces.long().reshape(0, 3)
    return faces[(faces != -1).any(1)] if len(faces) and faces.min() < 0 else faces
