"""GLB files, for `IO.register_meshes_format`."""

import os
from typing import Any

import torch

from ngp.compat.pytorch3d.io.mtl_io import textures_of
from ngp.compat.pytorch3d.io.pluggable_formats import File, MeshFormatInterpreter, endswith, warn
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesUV, TexturesVertex
from ngp.compat.pytorch3d.structures import Meshes
from ngp.io.meshes.mesh_file import read_mesh, write_mesh
from ngp.io.meshes.ply import with_vertex_colors
from ngp.mesh import Material, Mesh, Texture

__all__ = ["MeshGlbFormat"]


class MeshGlbFormat(MeshFormatInterpreter):
    """Reads a file's whole scene as one mesh, as `ngp.io.read_mesh` does."""

    known_suffixes = (".glb",)

    def read(
        self, path: File, include_textures: bool, device: torch.device | str, **kwargs: Any
    ) -> Meshes | None:
        if not (isinstance(path, str | os.PathLike) and endswith(path, self.known_suffixes)):
            return None
        mesh = read_mesh(path)
        textures: Any = textures_of(mesh) if include_textures else None
        if include_textures and textures is None:
            colors = with_vertex_colors(mesh).colors
            textures = None if colors is None else TexturesVertex([colors.float()])
        return Meshes([mesh.vertices.float()], [mesh.faces], textures).to(device)

    def save(self, data: Meshes, path: File, **kwargs: Any) -> bool:
        if not (isinstance(path, str | os.PathLike) and endswith(path, self.known_suffixes)):
            return False
        mesh, textures = Mesh(data.verts_list()[0], data.faces_list()[0]), data.textures
        if isinstance(textures, TexturesVertex):
            mesh = mesh.replace(colors=textures.verts_features_list()[0])
        elif isinstance(textures, TexturesUV):
            mesh = mesh.replace(
                uvs=textures.verts_uvs_list()[0],
                uv_faces=textures.faces_uvs_list()[0],
                materials=[Material(texture=Texture(textures.maps_list()[0]))],
            )
        elif textures is not None:
            warn(f"{type(textures).__name__} is not saved in a GLB.")
        write_mesh(path, mesh)
        return True
