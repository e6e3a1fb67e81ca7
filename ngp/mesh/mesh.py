"""A triangle mesh with its colours and materials."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import from_array
from ngp.mesh.materials import Material
from ngp.mesh.topology import Topology
from ngp.ops.checks import check_device, check_floats, check_indices, compute_dtype
from ngp.ops.raster.vertex_normals import vertex_normals

# Up to this far from the origin, in units of its own size, a mesh loses nothing to float32.
_FLOAT32_REACH = 64


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """Tensors on one device. It holds them as they are given, and never writes into them.

    NumPy arrays are copied into tensors. Gradients reach all the floats. A face whose corners run
    counter-clockwise in a picture shows its front. Faces without area, or with a vertex that is not
    finite, are not drawn.

    Attributes:
        vertices: [V, 3]. Keep them float64 if they are far from the origin.
        faces: [F, 3] integers, rows of `vertices`.
        colors: [V, 3], which multiply the materials' colours.
        normals: [V, 3]. By default they follow the faces; given ones stay as they are.
        uvs: [U, 2], where the materials' textures are looked up.
        uv_faces: [F, 3] rows of `uvs`. By default `faces`, and then U = V.
        materials: At least one.
        face_materials: [F] numbers of materials. By default all faces have the first.
    """

    vertices: Tensor
    faces: Tensor
    colors: Tensor | None = None
    normals: Tensor | None = field(default=None, kw_only=True)
    uvs: Tensor | None = field(default=None, kw_only=True)
    uv_faces: Tensor | None = field(default=None, kw_only=True)
    materials: Sequence[Material] = field(default=(Material(),), kw_only=True)
    face_materials: Tensor | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._take_arrays()
        check_floats("vertices", self.vertices, (None, 3))
        check_indices("faces", self.faces, (None, 3))
        self._check_materials()
        n_vertices, n_faces = len(self.vertices), len(self.faces)
        n_uvs = n_vertices if self.uv_faces is None else None
        for name, check, shape in (
            ("faces", check_indices, (n_faces, 3)),
            ("colors", check_floats, (n_vertices, 3)),
            ("normals", check_floats, (n_vertices, 3)),
            ("uvs", check_floats, (n_uvs, 2)),
            ("uv_faces", check_indices, (n_faces, 3)),
            ("face_materials", check_indices, (n_faces,)),
        ):
            if (tensor := getattr(self, name)) is not None:
                check(name, tensor, shape)
                check_device(name, tensor, self.vertices)
        Topology.of(self.faces, n_vertices)
        if self.uv_faces is not None:
            Topology.of(self.uv_faces, 0 if self.uvs is None else len(self.uvs), "uv_faces")
        if self.face_materials is not None:
            Topology.of(self.face_materials, len(self.materials), "face_materials")

    def __repr__(self) -> str:
        sizes = (
            f"n_{name}={len(getattr(self, name))}" for name in ("vertices", "faces", "materials")
        )
        return f"Mesh({', '.join(sizes)})"

    def replace(self, **changes: Any) -> "Mesh":
        """A mesh that shares all that is not named: `mesh.replace(vertices=moved)`."""
        return replace(self, **changes)

    def to(self, device: torch.device | str) -> "Mesh":
        members = {member.name: getattr(self, member.name) for member in fields(self)}
        moved = {name: x.to(device) for name, x in members.items() if isinstance(x, Tensor)}
        return self.replace(**moved, materials=[x.to(device) for x in self.materials])

    def vertex_normals(self) -> Tensor:
        """[V, 3]: `normals`, or else the directions of the area-weighted sums of face normals."""
        if self.normals is not None:
            return self.normals
        corners = Topology.of(self.faces, len(self.vertices)).corners
        return vertex_normals(self.vertices.to(compute_dtype(self.vertices)), corners)

    def _take_arrays(self) -> None:
        members = {member.name: getattr(self, member.name) for member in fields(self)}
        device = next((x.device for x in members.values() if isinstance(x, Tensor)), None)
        for name, array in members.items():
            if isinstance(array, np.ndarray):
                whole = name == "vertices" and array.dtype.kind in "iu"
                tensor = from_array(array.astype(np.float64) if whole else array, device)
                object.__setattr__(self, name, tensor)

    def _check_materials(self) -> None:
        given = self.materials
        if not (
            isinstance(given, Sequence) and given and all(isinstance(x, Material) for x in given)
        ):
            raise TypeError(f"materials must be a list of at least one Material, got {given!r}")
        object.__setattr__(self, "materials", tuple(given))
        for texture in (material.texture for material in given if material.texture):
            if self.uvs is None:
                raise InputError("a mesh whose material has a texture needs uvs")
            check_device("a texture's image", texture.image, self.vertices)


def uv_faces_of(mesh: Mesh) -> Tensor:
    return mesh.faces if mesh.uv_faces is None else mesh.uv_faces


def face_areas(mesh: Mesh) -> Tensor:
    """[F] float64, without gradients."""
    a, b, c = mesh.vertices.detach().double()[mesh.faces.long()].unbind(1)
    return torch.linalg.cross(b - a, c - a).norm(dim=1) / 2


def in_fitting_precision(mesh: Mesh) -> Mesh:
    """With float32 vertices, or float64 ones if it is far from the origin."""
    finite = mesh.vertices[mesh.vertices.isfinite().all(1)]
    far = (
        len(finite)
        and finite.abs().max() > _FLOAT32_REACH * (finite.amax(0) - finite.amin(0)).max()
    )
    return mesh.replace(vertices=mesh.vertices.to(torch.float64 if far else torch.float32))


def as_meshes(meshes: Mesh | Sequence[Mesh]) -> list[Mesh]:
    listed = list(meshes) if isinstance(meshes, Sequence) else [meshes]
    for mesh in listed:
        if not isinstance(mesh, Mesh):
            raise TypeError(
                f"expected an ngp.mesh.Mesh or a list of them, got {type(mesh).__name__}"
            )
        check_device("every mesh", mesh.vertices, listed[0].vertices)
    if not listed:
        raise InputError("expected at least one mesh, got an empty list")
    return listed
