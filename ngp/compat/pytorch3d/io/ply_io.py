"""PLY files."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.compat.pytorch3d.io.mtl_io import textures_of
from ngp.compat.pytorch3d.io.pluggable_formats import (
    File,
    MeshFormatInterpreter,
    PointcloudFormatInterpreter,
    as_table,
    check_indices,
    endswith,
    read_file,
    warn,
    write_file,
)
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesVertex
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.io.meshes.conversions import as_tensor
from ngp.io.meshes.ply import COLORS, mesh_of, polygons_of, vertices_of
from ngp.io.meshes.ply_syntax import format_ply, parse_ply
from ngp.io.meshes.polygons import triangulate

__all__ = ["MeshPlyFormat", "PointcloudPlyFormat", "load_ply", "save_ply"]


class _Contents:
    def __init__(self, f: File, path_manager: Any) -> None:
        data, self.source = read_file(f, path_manager)
        self.ply = parse_ply(data, self.source.path)
        vertices, polygons = vertices_of(self.ply, self.source.path), polygons_of(self.ply)
        check_indices(polygons.items, len(vertices))
        corners, owners = triangulate(vertices, *polygons)
        # If all polygons are of one size, the original lists the first triangle of each first.
        steps = np.arange(len(owners)) - owners.searchsorted(owners)
        self.order = (steps * (len(np.unique(polygons.sizes)) == 1)).argsort(kind="stable")
        self.verts = as_tensor(vertices)
        self.faces = as_tensor(polygons.items[corners[self.order]], torch.int64)

    def per_vertex(self, *choices: str) -> list[Tensor] | None:
        """A batch of one, with bytes as fractions."""
        if (values := self.ply.elements["vertex"].table(*choices)) is None:
            return None
        return [as_tensor(values) / (255 if values.dtype == np.uint8 else 1)]


def load_ply(f: File, *, path_manager: Any = None) -> tuple[Tensor, Tensor]:
    contents = _Contents(f, path_manager)
    return contents.verts, contents.faces


def save_ply(
    f: File,
    verts: Tensor,
    faces: Tensor | None = None,
    verts_normals: Tensor | None = None,
    ascii: bool = False,
    decimal_places: int | None = None,
    path_manager: Any = None,
) -> None:
    data = _format(verts, faces, verts_normals, None, not ascii, decimal_places)
    write_file(f, data, path_manager)


class MeshPlyFormat(MeshFormatInterpreter):
    known_suffixes = (".ply",)

    def read(
        self,
        path: File,
        include_textures: bool,
        device: torch.device | str,
        path_manager: Any,
        **kwargs: Any,
    ) -> Meshes | None:
        if not endswith(path, self.known_suffixes):
            return None
        contents = _Contents(path, path_manager)
        textures: Any = None
        if include_textures:
            if any(line.lower().startswith("texturefile") for line in contents.ply.comments):
                textures = textures_of(mesh_of(contents.ply, contents.source), contents.order)
                contents.source.repairs.warn()
            if textures is None and (colors := contents.per_vertex(*COLORS)):
                textures = TexturesVertex(colors)
        normals = contents.per_vertex("nx ny nz")
        return Meshes([contents.verts], [contents.faces], textures, verts_normals=normals).to(
            device
        )

    def save(
        self, data: Meshes, path: File, path_manager: Any, binary: bool | None, **kwargs: Any
    ) -> bool:
        if not endswith(path, self.known_suffixes):
            return False
        colors = None
        if isinstance(data.textures, TexturesVertex):
            colors = data.textures.verts_features_list()[0]
        elif data.textures is not None:
            warn(f"{type(data.textures).__name__} is not saved in a PLY. An OBJ keeps a map.")
        normals = data.verts_normals_list()[0] if data.has_verts_normals() else None
        shape = data.verts_list()[0], data.faces_list()[0]
        write_file(path, _format(*shape, normals, colors, binary, **kwargs), path_manager)
        return True


class PointcloudPlyFormat(PointcloudFormatInterpreter):
    known_suffixes = (".ply",)

    def read(
        self, path: File, device: torch.device | str, path_manager: Any, **kwargs: Any
    ) -> Pointclouds | None:
        if not endswith(path, self.known_suffixes):
            return None
        contents = _Contents(path, path_manager)
        normals, colors = contents.per_vertex("nx ny nz"), contents.per_vertex(*COLORS)
        return Pointclouds([contents.verts], normals, colors).to(device)

    def save(
        self, data: Pointclouds, path: File, path_manager: Any, binary: bool | None, **kwargs: Any
    ) -> bool:
        if not endswith(path, self.known_suffixes):
            return False
        more = data.normals_packed(), data.features_packed()
        write_file(path, _format(data.points_packed(), None, *more, binary, **kwargs), path_manager)
        return True


def _format(
    verts: Tensor,
    faces: Tensor | None,
    normals: Tensor | None,
    colors: Tensor | None,
    binary: bool | None,
    decimal_places: int | None = None,
    colors_as_uint8: bool = False,
    **others: Any,
) -> bytes:
    tables = {"x y z": as_table("verts", verts).astype(np.float32)}
    if normals is not None:
        tables["nx ny nz"] = as_table("verts_normals", normals).astype(np.float32)
    if colors is not None and colors.shape[-1] != 3:
        warn(f"Texture will not be saved as it has {colors.shape[-1]} colors, not 3.")
    elif colors is not None:
        levels = as_table("colors", colors).astype(np.float32)
        tables[COLORS[0]] = (
            (levels.clip(0, 1) * 255).round().astype(np.uint8) if colors_as_uint8 else levels
        )
    triangles = None if faces is None else as_table("faces", faces)
    if not len(verts):
        warn("Empty 'verts' provided")
        triangles = None
    elif triangles is not None:
        check_indices(triangles, len(verts))
    columns = {
        name: column
        for names, table in tables.items()
        for name, column in zip(names.split(), table.T, strict=True)
    }
    digits = "%#.9g" if decimal_places is None else f"%.{decimal_places}f"
    return format_ply(columns, triangles, digits if binary is False else None)
