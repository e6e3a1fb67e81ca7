"""OBJ files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ngp.compat.pytorch3d.io.mtl_io import colors_and_images, make_mesh_texture_atlas, one_map
from ngp.compat.pytorch3d.io.pluggable_formats import (
    File,
    MeshFormatInterpreter,
    as_table,
    check_indices,
    endswith,
    read_file,
    warn,
    write_file,
)
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesAtlas, TexturesUV
from ngp.compat.pytorch3d.structures import Meshes, join_meshes_as_batch
from ngp.errors import InputError
from ngp.io.files.atomic import all_or_none, write_atomically
from ngp.io.files.outputs import first_free, may_write_side_file, write_side_file
from ngp.io.files.repairs import Repairs
from ngp.io.files.text import decode_text
from ngp.io.images.codec import encode_png
from ngp.io.meshes.conversions import as_tensor, moved_uvs
from ngp.io.meshes.obj import plain_stem
from ngp.io.meshes.obj_syntax import MISSING_LIBRARIES, Obj, format_obj, parse_obj, read_materials
from ngp.io.meshes.source import MISSING_TEXTURES

__all__ = ["MeshObjFormat", "load_obj", "load_objs_as_meshes", "save_obj"]

# Programs filter warnings by the original's words.
_ORIGINAL_WORDS = {
    MISSING_TEXTURES: "Texture file does not exist",
    MISSING_LIBRARIES: "Mtl file does not exist",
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
    texture_atlas: Tensor | None


class _Repairs(Repairs):
    def note(self, what: str, subject: str) -> None:
        super().note(_ORIGINAL_WORDS.get(what, what), subject)


def load_obj(
    f: File,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    device: torch.device | str = "cpu",
    path_manager: Any = None,
) -> tuple[Tensor, Faces, Properties]:
    atlas = (texture_atlas_size, texture_wrap) if create_texture_atlas else None
    return _load(f, load_textures, atlas, device, path_manager)[:3]


def load_objs_as_meshes(
    files: Iterable[File],
    device: torch.device | str | None = None,
    load_textures: bool = True,
    create_texture_atlas: bool = False,
    texture_atlas_size: int = 4,
    texture_wrap: str | None = "repeat",
    path_manager: Any = None,
) -> Meshes:
    """A file's textures, if it has several, lie side by side in one map."""
    atlas, meshes = (texture_atlas_size, texture_wrap) if create_texture_atlas else None, []
    for file in files:
        verts, faces, aux, names = _load(file, load_textures, atlas, "cpu", path_manager)
        textures = (
            _map(faces, aux, names)
            if aux.texture_atlas is None
            else TexturesAtlas([aux.texture_atlas])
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
    normals: Tensor | None = None,
    faces_normals_idx: Tensor | None = None,
    verts_uvs: Tensor | None = None,
    faces_uvs: Tensor | None = None,
    texture_map: Tensor | None = None,
) -> None:
    """If other files have the names of its MTL or PNG, these become NAME-2.mtl and NAME-2.png."""
    if (normals is None) != (faces_normals_idx is None):
        raise InputError("'normals' and 'faces_normals_idx' must both be None or neither.")
    if texture_map is not None and (texture_map.ndim != 3 or texture_map.shape[2] != 3):
        raise InputError(f"'texture_map' must be [H, W, 3], got {list(texture_map.shape)}")
    vertices, triangles = as_table("verts", verts), as_table("faces", faces)
    uvs, uv_faces = as_table("verts_uvs", verts_uvs, 2), as_table("faces_uvs", faces_uvs)
    directions = as_table("normals", normals)
    if not len(vertices) and not len(triangles):
        warn("Empty 'verts' and 'faces' arguments provided")
    check_indices(triangles, len(vertices))
    uvs = uvs[: len(uvs) * bool(len(uv_faces))]
    corners = np.stack([triangles] * 3, axis=2)
    if len(uvs):
        corners[..., 1] = uv_faces
    if len(directions):
        corners[..., 2] = as_table("faces_normals_idx", faces_normals_idx)
    obj = Obj(vertices, None, uvs, directions, corners, np.zeros(len(corners), np.int64), {})
    exact = "%.15g" if verts.dtype == torch.float64 else "%.9g"
    text = format_obj(obj, exact if decimal_places is None else f"%.{decimal_places}f")
    with all_or_none():
        if texture_map is not None and len(uvs):
            if not isinstance(f, str | os.PathLike):
                raise InputError(
                    "A texture goes beside the file, so give a name, not an open file."
                )
            text = f"\nmtllib {_save_texture(Path(f), texture_map)}\nusemtl mesh\n\n{text}"
        write_file(f, text.removesuffix("\n").encode(), path_manager)


class MeshObjFormat(MeshFormatInterpreter):
    known_suffixes = (".obj",)

    def read(
        self,
        path: File,
        include_textures: bool,
        device: torch.device | str,
        path_manager: Any,
        create_texture_atlas: bool = False,
        texture_atlas_size: int = 4,
        texture_wrap: str | None = "repeat",
        **kwargs: Any,
    ) -> Meshes | None:
        if not endswith(path, self.known_suffixes):
            return None
        atlas = create_texture_atlas, texture_atlas_size, texture_wrap
        return load_objs_as_meshes([path], device, include_textures, *atlas, path_manager)

    def save(
        self,
        data: Meshes,
        path: File,
        path_manager: Any,
        binary: bool | None,
        decimal_places: int | None = None,
        **kwargs: Any,
    ) -> bool:
        if not endswith(path, self.known_suffixes):
            return False
        verts, faces, more = data.verts_list()[0], data.faces_list()[0], {}
        if data.has_verts_normals():
            more = {"normals": data.verts_normals_list()[0], "faces_normals_idx": faces}
        if isinstance(textures := data.textures, TexturesUV):
            more["verts_uvs"] = textures.verts_uvs_list()[0]
            more["faces_uvs"] = textures.faces_uvs_list()[0]
            more["texture_map"] = textures.maps_list()[0]
        elif textures is not None:
            warn(f"{type(textures).__name__} is not saved in an OBJ. A PLY keeps vertex colours.")
        save_obj(path, verts, faces, decimal_places, path_manager, **more)
        return True


def _load(
    f: File,
    load_textures: bool,
    atlas: tuple[int, str | None] | None,
    device: torch.device | str,
    path_manager: Any,
) -> tuple[Tensor, Faces, Properties, list[str]]:
    """What `load_obj` returns, and the names that the faces' material numbers stand for."""
    data, source = read_file(f, path_manager)
    source.repairs = _Repairs(source.path)
    obj = parse_obj(decode_text(data, source.path), source, strict=True)
    for column, table in enumerate((obj.vertices, obj.uvs, obj.normals)):
        check_indices(obj.corners[..., column], len(table), lowest=-1)
    if load_textures and obj.materials and not obj.libraries:
        warn("No mtl file provided")
    materials = read_materials(obj, source) if load_textures else {}
    names = list(obj.materials or materials)
    if materials and not obj.materials:
        obj.face_materials[:] = next((i for i, x in enumerate(materials.values()) if x.texture), 0)

    def tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return as_tensor(values, dtype).to(device)

    indices = *(obj.corners[..., column] for column in (0, 2, 1)), obj.face_materials
    faces, uvs = Faces(*(tensor(x, torch.int64) for x in indices)), tensor(obj.uvs)
    if len(uvs):
        moves = [materials[x].uv_move if x in materials else [1, 1, 0, 0] for x in [*names, None]]
        given, numbers = faces.textures_idx, faces.materials_idx % len(moves)
        uvs, rows = moved_uvs(uvs, given.clamp_min(0), numbers, moves)
        faces = faces._replace(textures_idx=rows.where(given >= 0, -1))
    colors, images = colors_and_images(materials, source, device)
    source.repairs.warn()
    texels = None
    if load_textures and atlas:
        by_face = np.array([*names, ""])[obj.face_materials]
        texels = make_mesh_texture_atlas(colors, images, by_face, faces.textures_idx, uvs, *atlas)
    normals = tensor(obj.normals) if len(obj.normals) else None
    aux = Properties(
        normals, uvs if len(uvs) else None, colors or None, images if colors else None, texels
    )
    return tensor(obj.vertices), faces, aux, names


def _map(faces: Faces, aux: Properties, names: list[str]) -> TexturesUV | None:
    if not aux.texture_images or not aux.material_colors or aux.verts_uvs is None:
        return None
    used, numbers = faces.materials_idx.unique(return_inverse=True)
    images = []
    for name in ([*names, ""][number] for number in used.tolist()):
        color = aux.material_colors.get(name, {}).get("diffuse_color", torch.ones(3))
        images.append(aux.texture_images.get(name, color.view(1, 1, 3)))
    # Materials may share an image.
    distinct = {id(image): image for image in images or aux.texture_images.values()}
    numbers = torch.tensor([list(distinct).index(id(image)) for image in images])[numbers]
    return one_map(list(distinct.values()), numbers, aux.verts_uvs, faces.textures_idx)


def _save_texture(path: Path, image: Tensor) -> str:
    """Returns the name of the MTL, which is known as ours by its text."""

    def text(stem: str) -> bytes:
        return f"newmtl mesh\nmap_Kd {stem}.png\n".encode()

    def is_free(stem: str) -> bool:
        library = path.with_name(f"{stem}.mtl")
        ours = library.read_bytes() == text(stem) if library.is_file() else not library.exists()
        return ours and may_write_side_file(library.with_suffix(".png"), path.name)

    path = path.expanduser()
    stem = first_free(plain_stem(path), is_free)
    write_side_file(path.with_name(f"{stem}.png"), encode_png(image), path.name)
    write_atomically(path.with_name(f"{stem}.mtl"), text(stem))
    return f"{stem}.mtl"
