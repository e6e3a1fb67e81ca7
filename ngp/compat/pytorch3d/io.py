"""pytorch3d.io."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesUV
from ngp.compat.pytorch3d.structures import Meshes, join_meshes_as_batch
from ngp.errors import InputError
from ngp.io import mesh_obj, mesh_ply, read_mesh
from ngp.io.mesh_file import check_storable
from ngp.io.mesh_parts import as_tensor, read_bytes, read_texture
from ngp.io.obj import decode, parse_obj
from ngp.io.paths import absolute_path
from ngp.io.repairs import Repairs
from ngp.mesh import Material, Mesh, Texture

__all__ = ["load_obj", "load_objs_as_meshes", "load_ply", "save_obj", "save_ply"]

File = str | os.PathLike[str] | IO[Any]

_COLOR_NAMES = {
    "ka": "ambient_color",
    "kd": "diffuse_color",
    "ks": "specular_color",
    "ns": "shininess",
}


class Faces(NamedTuple):
    verts_idx: Tensor
    normals_idx: Tensor
    textures_idx: Tensor
    materials_idx: Tensor


class Properties(NamedTuple):
    normals: Tensor | None
    verts_uvs: Tensor | None
    material_colors: dict[str, dict[str, Tensor]] | None
    texture_images: dict[str, Tensor] | None
    texture_atlas: None = None


def load_obj(
    f: File,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    device: torch.device | str = "cpu",
    path_manager: Any = None,
) -> tuple[Tensor, Faces, Properties]:
    if create_texture_atlas:
        raise InputError(
            "Texture atlases are not part of fused-ngp's front end for pytorch3d. Use TexturesUV."
        )
    is_name = isinstance(f, str | os.PathLike)
    path = absolute_path(f if isinstance(f, str | os.PathLike) else str(getattr(f, "name", "file")))
    data = read_bytes(path) if is_name else f.read()  # type: ignore[union-attr]
    repairs = Repairs(path)
    obj = parse_obj(
        data if isinstance(data, str) else decode(data), path, repairs if load_textures else None
    )
    images = {name: read_texture(x.texture, repairs) for name, x in obj.materials.items()}
    repairs.warn()

    def tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return as_tensor(values, dtype).to(device)

    colors = {
        name: {_COLOR_NAMES[key]: tensor(row) for key, row in x.values.items()}
        for name, x in obj.materials.items()
        if x.values
    }
    indices = *(obj.corners[..., column] for column in (0, 2, 1)), obj.face_materials
    properties = Properties(
        tensor(obj.normals) if len(obj.normals) else None,
        tensor(obj.uvs) if len(obj.uvs) else None,
        colors if load_textures else None,
        {name: x for name, x in images.items() if x is not None} if load_textures else None,
    )
    return tensor(obj.vertices), Faces(*(tensor(x, torch.int64) for x in indices)), properties


def load_objs_as_meshes(
    files: Iterable[File],
    device: torch.device | str | None = None,
    load_textures: bool = True,
    **options: Any,
) -> Meshes:
    """Each mesh has the first of its file's textures."""
    meshes = []
    for file in files:
        verts, faces, aux = load_obj(file, load_textures, **options)
        textures = None
        if aux.texture_images and aux.verts_uvs is not None:
            textures = TexturesUV(
                [*aux.texture_images.values()][:1], [faces.textures_idx], [aux.verts_uvs]
            )
        meshes.append(Meshes([verts], [faces.verts_idx], textures))
    return join_meshes_as_batch(meshes).to(device or "cpu")


def save_obj(
    f: File,
    verts: Tensor,
    faces: Tensor,
    decimal_places: int | None = None,
    path_manager: Any = None,
    *,
    verts_uvs: Tensor | None = None,
    faces_uvs: Tensor | None = None,
    texture_map: Tensor | None = None,
) -> None:
    mesh = Mesh(verts, faces.long(), uvs=verts_uvs, uv_faces=faces_uvs)
    if texture_map is not None:
        mesh = mesh.replace(materials=[Material(texture=Texture(texture_map, "repeat"))])
    check_storable(f, mesh)
    number_format = None if decimal_places is None else f"%.{decimal_places}f"
    if isinstance(f, str | os.PathLike):
        mesh_obj.write(Path(f), mesh.to("cpu"), number_format)
    elif texture_map is None:
        f.write(mesh_obj.as_text(mesh.to("cpu"), {}, None, number_format))
    else:
        raise InputError(
            "A texture goes beside the file, so give the file's name, not an open file."
        )


def load_ply(f: str | os.PathLike[str]) -> tuple[Tensor, Tensor]:
    mesh = read_mesh(f)
    return mesh.vertices.float(), mesh.faces


def save_ply(f: str | os.PathLike[str], verts: Tensor, faces: Tensor) -> None:
    check_storable(f, mesh := Mesh(verts, faces.long()))
    mesh_ply.write(Path(f), mesh.to("cpu"))
