"""A file's materials as PyTorch3D's textures: one map for a mesh, or R x R texels for each face."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.io.pluggable_formats import File, read_file
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesUV
from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.io.meshes.conversions import as_tensor, face_materials_of, moved_uvs, plain_values
from ngp.io.meshes.obj_syntax import ObjMaterial, parse_mtl
from ngp.io.meshes.source import Source
from ngp.io.paths import absolute_path
from ngp.mesh.mesh import Mesh, uv_faces_of

__all__ = ["load_mtl", "make_material_atlas", "make_mesh_texture_atlas"]

_COLOR_NAMES = {
    "ka": "ambient_color",
    "kd": "diffuse_color",
    "ks": "specular_color",
    "ns": "shininess",
}

Looks = tuple[dict[str, dict[str, Tensor]], dict[str, Tensor]]


def load_mtl(
    f: File,
    *,
    material_names: Collection[str],
    data_dir: str | os.PathLike[str],
    device: torch.device | str = "cpu",
    path_manager: Any = None,
) -> Looks:
    """The colours and the images of those materials, by their names."""
    data, source = read_file(f, path_manager)
    path = absolute_path(data_dir) / source.path.name
    library = parse_mtl(decode_text(data, source.path), path, source)
    wanted = {name: library[name] for name in material_names if name in library}
    looks = colors_and_images(wanted, source, device)
    source.repairs.warn()
    return looks


def colors_and_images(
    materials: Mapping[str, ObjMaterial], source: Source, device: torch.device | str
) -> Looks:
    colors = {
        name: {_COLOR_NAMES[key]: as_tensor(row).to(device) for key, row in x.values.items()}
        for name, x in materials.items()
    }
    found = {name: source.texture(x.texture) for name, x in materials.items()}
    return colors, {name: image for name, image in found.items() if image is not None}


def make_mesh_texture_atlas(
    material_properties: dict[str, dict[str, Tensor]],
    texture_images: dict[str, Tensor],
    face_material_names: Any,
    faces_uvs: Tensor,
    verts_uvs: Tensor,
    texture_size: int,
    texture_wrap: str | None,
) -> Tensor:
    """[F, R, R, 3]: each face's texture, or else its diffuse colour, or else white."""
    if texture_wrap not in ("repeat", "clamp", None):
        raise InputError(f"texture_wrap must be 'repeat', 'clamp' or None, got {texture_wrap!r}")
    atlas = torch.ones(len(faces_uvs), texture_size, texture_size, 3, device=faces_uvs.device)
    for name in material_properties.keys() | texture_images.keys():
        own = torch.as_tensor(face_material_names == name, device=atlas.device)
        if (color := material_properties.get(name, {}).get("diffuse_color")) is not None:
            atlas[own] = color.to(atlas)
        own = own & (faces_uvs >= 0).all(dim=1)
        if name in texture_images and own.any():
            corners = verts_uvs[faces_uvs[own]]
            uvs = _texel_uvs(
                corners.clamp(0, 1) if texture_wrap == "clamp" else corners, texture_size
            )
            if texture_wrap == "repeat":
                uvs = torch.where((uvs < 0) | (uvs > 1), uvs % 1, uvs)
            atlas[own] = _sample(texture_images[name][..., :3].flip(0).to(atlas), uvs)
    return atlas


def make_material_atlas(image: Tensor, faces_verts_uvs: Tensor, texture_size: int) -> Tensor:
    """[F, R, R, C] from `image` [H, W, C], whose first row is at v = 0, and UVs [F, 3, 2]."""
    return _sample(image, _texel_uvs(faces_verts_uvs, texture_size))


def one_map(
    images: Sequence[Tensor], numbers: Tensor, uvs: Tensor, faces_uvs: Tensor
) -> TexturesUV:
    """The images side by side, for faces that each show the one with their number."""
    if len(images) == 1:
        return TexturesUV(list(images), [faces_uvs], [uvs])
    height, width = max(len(x) for x in images) + 1, sum(x.shape[1] for x in images) + 1
    joined, moves, left = images[0].new_ones(height, width, 3), [], 0
    for image in images:
        rows, columns = image.shape[:2]
        joined[-rows:, left : left + columns] = image
        moves.append(
            [(columns - 1) / (width - 1), (rows - 1) / (height - 1), left / (width - 1), 0]
        )
        left += columns
    # A face is moved by whole repeats into its image, and cannot leave that.
    corners = uvs[faces_uvs]
    corners = (corners - corners.mean(dim=1, keepdim=True).floor()).clamp(0, 1).flatten(0, 1)
    uvs, faces_uvs = moved_uvs(corners, torch.arange(len(corners)).view(-1, 3), numbers, moves)
    return TexturesUV([joined], [faces_uvs], [uvs])


def textures_of(mesh: Mesh, order: Any = slice(None)) -> TexturesUV | None:
    """The map of a mesh that has textures, for its faces in this order."""
    if mesh.uvs is None or not any(material.texture for material in mesh.materials):
        return None
    images = [
        plain_values(x)[0].float() * (x.texture.image if x.texture else torch.ones(1, 1, 3))
        for x in mesh.materials
    ]
    return one_map(images, face_materials_of(mesh)[order], mesh.uvs, uv_faces_of(mesh)[order])


def _texel_uvs(corners: Tensor, size: int) -> Tensor:
    """[F, R, R, 2]: the centres of the R² small triangles that a face is cut into."""
    steps = torch.arange(size).to(corners)
    cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    upright = cells.sum(dim=-1, keepdim=True) < size
    weights = torch.where(upright, cells + 1 / 3, size - cells - 1 / 3) / size
    weights = torch.cat([weights, 1 - weights.sum(dim=-1, keepdim=True)], dim=-1)
    return torch.einsum("yxk,fkc->fyxc", weights, corners)


def _sample(image: Tensor, uvs: Tensor) -> Tensor:
    grid = (2 * uvs - 1).flatten(1, 2)[None]
    found = torch.nn.functional.grid_sample(
        image.movedim(2, 0)[None].to(uvs), grid, padding_mode="border", align_corners=True
    )
    return found[0].movedim(0, 2).unflatten(1, uvs.shape[1:3])
