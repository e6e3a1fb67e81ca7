"""pytorch3d.structures.meshes. Textures are any object with the methods of `TexturesBase`."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.common import Device, is_stock
from ngp.compat.pytorch3d.structures.batch import PointBatch, accessors
from ngp.compat.pytorch3d.structures.layouts import first_rows, list_to_padded, padded_rows
from ngp.compat.pytorch3d.structures.ragged import Layout, Ragged, Tensors
from ngp.errors import InputError
from ngp.mesh import Material, Mesh
from ngp.mesh.topology import Topology

__all__ = ["Meshes", "join_meshes_as_batch", "join_meshes_as_scene"]

_NORMALS = ("verts_normals", "faces_normals")


class _Faces(Ragged):
    """Padding is -1, and packed faces index the packed vertices."""

    first_verts: Sequence[int] = ()

    def assign(self, layout: Layout, given: Any, sizes: list[int] | None = None) -> None:
        super().assign(layout, given, sizes)
        if layout != "packed":  # A list, since what is known of a tensor's edges goes with it.
            super().assign("list", [_unpadded(x, layout == "padded") for x in self.items()])

    def split(self, layout: Layout, value: Any, sizes: list[int] | None) -> list[Tensor]:
        items = super().split(layout, value, sizes)
        return self._shifted(items, -1) if layout == "packed" else items

    def join(self, layout: Layout, items: list[Tensor]) -> Tensor:
        if layout == "padded" and items:
            return list_to_padded(items, pad_value=-1)
        return super().join(layout, self._shifted(items, 1) if layout == "packed" else items).long()

    def _shifted(self, items: list[Tensor], sign: int) -> list[Tensor]:
        pairs = zip(items, self.first_verts, strict=False)
        return [x + sign * first if first else x for x, first in pairs]


class Meshes(PointBatch):
    _INTERNAL_TENSORS = ()  # The caches that a subclass must take along when it makes a copy.

    verts_list, verts_padded, verts_packed = accessors("verts")
    faces_list, faces_padded, faces_packed = accessors("faces")
    verts_normals_list, verts_normals_padded, verts_normals_packed = accessors("verts_normals")
    faces_normals_list, faces_normals_padded, faces_normals_packed = accessors("faces_normals")

    def __init__(
        self,
        verts: Tensors,
        faces: Tensors,
        textures: Any = None,
        *,
        verts_normals: Tensors | None = None,
    ) -> None:
        self._computed: dict[str, Ragged] = {}  # normals that were lent, in case they are edited
        self._hold(
            Ragged("verts", verts, (3,)),
            _Faces("faces", faces, (3,)),
            None if verts_normals is None else Ragged("verts_normals", verts_normals, (3,)),
        )
        if (normals := self._members.get("verts_normals")) is not None:
            if normals.width() == self._V:
                normals.trim(self._first().sizes())
            if normals.sizes() != self._first().sizes():
                raise InputError("verts_normals must have a row for each vertex")
        self.textures = textures
        if textures is not None:
            self._checked_textures()

    def __copy__(self) -> Self:
        other = super().__copy__()
        other._computed = {}
        return other

    def __getitem__(self, index: Any) -> Self:
        return self._textured(super().__getitem__(index), lambda textures: textures[index])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "textures" and hasattr(value, "trim_to") and self._fits(value):
            value.trim_to(*(self._members[x].sizes() for x in ("verts", "faces")))
        if value is None and name.startswith(tuple(f"_{x}_" for x in _NORMALS)):
            self._forget_normals(name[1:].rpartition("_")[0])

    @property
    def _V(self) -> int:
        return self._first().width()

    @property
    def _F(self) -> int:
        return self._members["faces"].width()

    @property
    def valid(self) -> Tensor:
        return (self.num_verts_per_mesh() > 0) & (self.num_faces_per_mesh() > 0)

    def native(self, material: Material | None = None) -> list[Mesh]:
        """For `ngp.mesh`: bare, or with the textures on `material`. Copies stay one mesh."""
        verts, faces = self._items("verts"), self._items("faces")
        normals = self._items("verts_normals") if self.has_own("verts") else [None] * len(verts)
        looks = self._checked_textures().looks(material) if material else [{}] * len(verts)
        items = list(zip(verts, faces, normals, looks, strict=True))
        distinct = {tuple(map(id, item)): item for item in items}
        found = {key: Mesh(v, f, normals=n, **look) for key, (v, f, n, look) in distinct.items()}
        return [found[tuple(map(id, item))] for item in items]

    def has_own(self, kind: str) -> bool:
        """Whether the program has set the normals of the "verts" or "faces", in any way."""
        name = f"{kind}_normals"
        return name in self._own() or self._replaced_layout(name) is not None

    def has_verts_normals(self) -> bool:
        return self.has_own("verts") or "verts_normals" in self._computed

    def num_verts_per_mesh(self) -> Tensor:
        return self._counts("verts")

    def num_faces_per_mesh(self) -> Tensor:
        return self._counts("faces")

    def num_edges_per_mesh(self) -> Tensor:
        counts = [len(x.edges) for x in self._topologies()]
        return torch.tensor(counts, dtype=torch.int32, device=self.device)

    def mesh_to_verts_packed_first_idx(self) -> Tensor:
        return first_rows(self.num_verts_per_mesh())

    def mesh_to_faces_packed_first_idx(self) -> Tensor:
        return first_rows(self.num_faces_per_mesh())

    def mesh_to_edges_packed_first_idx(self) -> Tensor:
        return first_rows(self.num_edges_per_mesh())

    def verts_packed_to_mesh_idx(self) -> Tensor:
        return torch.repeat_interleave(self.num_verts_per_mesh())

    def faces_packed_to_mesh_idx(self) -> Tensor:
        return torch.repeat_interleave(self.num_faces_per_mesh())

    def edges_packed_to_mesh_idx(self) -> Tensor:
        return torch.repeat_interleave(self.num_edges_per_mesh().long())

    def verts_padded_to_packed_idx(self) -> Tensor:
        return padded_rows(self.num_verts_per_mesh())

    def edges_packed(self) -> Tensor:
        edges = [x.edges for x in self._topologies()]
        return _packed_indices(edges, self.mesh_to_verts_packed_first_idx(), 2)

    def faces_packed_to_edges_packed(self) -> Tensor:
        """[F, 3], the edge opposite each corner."""
        sides = [x.sides for x in self._topologies()]
        return _packed_indices(sides, self.mesh_to_edges_packed_first_idx(), 3)

    def faces_areas_packed(self) -> Tensor:
        return doubled_areas(self.verts_packed(), self.faces_packed()).norm(dim=1) / 2

    def laplacian_packed(self) -> Tensor:
        return laplacian(self.verts_packed(), self.edges_packed())

    def get_mesh_verts_faces(self, index: int) -> tuple[Tensor, Tensor]:
        self._check_item(index)
        return self.verts_list()[index], self.faces_list()[index]

    def offset_verts_(self, vert_offsets_packed: Tensor) -> Self:
        self._offset(vert_offsets_packed)
        if vert_offsets_packed.ndim > 1:
            self._forget_normals(*_NORMALS)
        return self

    def scale_verts_(self, scale: float | Tensor) -> Self:
        self._scale(scale)
        return self

    def offset_verts(self, vert_offsets_packed: Tensor) -> Self:
        return self._shared().offset_verts_(vert_offsets_packed)

    def scale_verts(self, scale: float | Tensor) -> Self:
        return self._shared().scale_verts_(scale)

    def update_padded(self, new_verts_padded: Tensor) -> Self:
        self._check_padded("new_verts_padded", new_verts_padded)
        other = self._map(Ragged.shared)
        other._assign("verts", "padded", new_verts_padded)
        other._forget_normals(*_NORMALS)
        return other

    def extend(self, N: int) -> Self:
        return self._textured(super().extend(N), lambda textures: textures.extend(N))

    def clone(self) -> Self:
        return self._textured(super().clone(), lambda textures: textures.clone())

    def detach(self) -> Self:
        return self._textured(super().detach(), lambda textures: textures.detach())

    def to(self, device: Device, copy: bool = False) -> Self:
        other = super().to(device, copy)
        if other.device == self.device:
            return other
        return self._textured(other, lambda textures: textures.clone().to(device))

    def submeshes(self, face_indices: Any) -> "Meshes":
        """A mesh for each set of faces in `face_indices`, which lists such sets for each mesh."""
        if len(face_indices) != len(self):
            raise InputError(f"face_indices needs an entry for each of {len(self)} meshes")
        verts, faces, used = [], [], []
        for mesh, sets in zip(self.native(), face_indices, strict=True):
            parts = [mesh.faces[rows].unique(return_inverse=True) for rows in sets]
            used.append([rows for rows, _ in parts])
            verts += [mesh.vertices[rows] for rows, _ in parts]
            faces += [corners for _, corners in parts]
        textures = None if self.textures is None else self.textures.submeshes(used, face_indices)
        return Meshes(verts, faces, textures)

    def sample_textures(self, fragments: Any) -> Tensor:
        textures = self._checked_textures()
        return textures.sample_textures(fragments, faces_packed=self.faces_packed())

    # Programs call these, though they are private, after they have edited the vertices.
    def _compute_vertex_normals(self, refresh: bool = False) -> None:
        self._forget_normals(*["verts_normals"] * refresh)
        self._member("verts_normals")

    def _compute_face_areas_normals(self, refresh: bool = False) -> None:
        self._forget_normals(*["faces_normals"] * refresh)

    def _compute_packed(self, refresh: bool = False) -> None:
        """Every layout is always current."""

    _compute_padded = _compute_edges_packed = _compute_packed

    def _fits(self, textures: Any) -> bool:
        check = getattr(textures, "check_shapes", None)
        return check is None or check(len(self), self._V, self._F)

    def _checked_textures(self) -> Any:
        if self.textures is None:
            raise InputError("Meshes does not have textures: set its .textures")
        if not hasattr(self.textures, "sample_textures"):
            raise InputError(f"textures must be a TexturesBase, got {type(self.textures).__name__}")
        if not self._fits(self.textures):
            raise InputError(
                f"The textures do not match the dimensions of these {len(self)} meshes, the "
                f"largest with {self._V} vertices and {self._F} faces."
            )
        return self.textures

    def _textured(self, other: Self, change: Callable[[Any], Any]) -> Self:
        other.textures = None if self.textures is None else change(self.textures)
        return other

    def _shared(self) -> Self:
        return self._textured(
            self._map(Ragged.shared),
            lambda x: x._map(Ragged.shared) if is_stock(x, "clone") else x.clone(),
        )

    def _own(self) -> dict[str, Ragged]:
        for name in [name for name, x in self._computed.items() if x.was_edited()]:
            self._members[name] = self._computed.pop(name)
        return self._members

    def _member(self, name: str) -> Ragged | None:
        member = super()._member(name)
        if isinstance(member, _Faces):
            member.first_verts = list(accumulate(self._first().sizes(), initial=0))
        if member is not None or name not in _NORMALS:
            return member
        pairs = zip(self._items("verts"), self._items("faces"), strict=True)
        items = [
            Mesh(*pair).vertex_normals() if name == "verts_normals" else face_normals(*pair)
            for pair in pairs
        ]
        known = self._computed.get(name)
        if known is None or any(
            a.requires_grad or b.requires_grad or not torch.equal(a, b)
            for a, b in zip(known.items(), items, strict=True)
        ):
            self._computed[name] = Ragged(name, items, (3,))
        return self._computed[name]

    def _forget_normals(self, *names: str) -> None:
        self._computed = {name: x for name, x in self._computed.items() if name not in names}
        self._members = {name: x for name, x in self._members.items() if name not in names}

    def _topologies(self) -> list[Topology]:
        return [Topology.of(mesh.faces, len(mesh.vertices)) for mesh in self.native()]


def join_meshes_as_batch(meshes: Sequence[Meshes], include_textures: bool = True) -> Meshes:
    if isinstance(meshes, Meshes):
        raise InputError("meshes must be a list of Meshes, not one Meshes")
    textures = [x.textures for x in meshes if include_textures and x.textures is not None]
    if textures and len(textures) != len(meshes):
        raise InputError("Inconsistent textures: all of the meshes or none must have them")
    joined = Meshes([], [])
    for name in ("verts", "faces"):
        joined._members[name] = Ragged.chain(
            [x._members[name] for x in meshes] or [joined._members[name]]
        )
    joined.textures = textures[0].join_batch(textures[1:]) if textures else None
    return joined


def join_meshes_as_scene(
    meshes: Meshes | Sequence[Meshes], include_textures: bool = True
) -> Meshes:
    """One mesh that holds them all."""
    if not isinstance(meshes, Meshes):
        meshes = join_meshes_as_batch(meshes, include_textures)
    has_textures = include_textures and meshes.textures is not None
    textures = meshes.textures.join_scene() if has_textures else None
    return Meshes([meshes.verts_packed()], [meshes.faces_packed()], textures)


def doubled_areas(verts: Tensor, faces: Tensor) -> Tensor:
    """[F, 3], each face's normal times twice its area."""
    a, b, c = verts[faces].unbind(1)
    u, v = b - a, c - a
    # Not `cross`, whose fused arithmetic leaves noise where two corners are one.
    return (u * v.roll(-1, 1) - v * u.roll(-1, 1)).roll(-1, 1)


def face_normals(verts: Tensor, faces: Tensor) -> Tensor:
    normals = doubled_areas(verts, faces)
    lengths = normals.norm(dim=1, keepdim=True)
    return normals / torch.where(lengths > 0, lengths, torch.inf)


def laplacian(verts: Tensor, edges: Tensor) -> Tensor:
    """Sparse [V, V]. It takes each vertex to the mean of its neighbours, less itself."""
    pairs, own = torch.cat([edges, edges.flip(1)]).T, torch.arange(len(verts), device=verts.device)
    weights = 1 / pairs[0].bincount(minlength=len(verts))[pairs[0]]
    return torch.sparse_coo_tensor(
        torch.cat([pairs, own.expand(2, -1)], dim=1),
        torch.cat([weights, -torch.ones_like(own)]),
        (len(verts), len(verts)),
        check_invariants=False,
    ).coalesce()


def _packed_indices(parts: list[Tensor], firsts: Tensor, width: int) -> Tensor:
    shifted = [x + first for x, first in zip(parts, firsts, strict=True)]
    return torch.cat([firsts.new_zeros(0, width), *shifted])


def _unpadded(faces: Tensor, only_at_end: bool) -> Tensor:
    """The same tensor if it can be."""
    faces = faces.long()
    if not len(faces) or faces.min() >= 0:
        return faces
    is_face = (faces != -1).any(1)
    if only_at_end and not is_face[: is_face.sum()].all():
        raise InputError("Padding of faces, the rows of -1, must come after the faces")
    return faces[is_face]
