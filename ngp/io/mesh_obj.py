"""Meshes as OBJ files. Of a material they hold Kd, Ks, Ns and map_Kd."""

import os
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from ngp.io.atomic import all_or_none, write_atomically
from ngp.io.images import encode_png
from ngp.io.mesh_parts import (
    as_array,
    as_tensor,
    face_materials_of,
    plain_values,
    read_texture,
)
from ngp.io.obj import Obj, ObjMaterial, decode, format_mtl, format_obj, parse_obj
from ngp.io.outputs import claim_file, first_free, may_write_side_file, write_side_file
from ngp.io.repairs import Repairs
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh, uv_faces_of


def read(data: bytes, path: Path, repairs: Repairs) -> Mesh:
    obj = parse_obj(decode(data), path, repairs)
    image_at = cache(lambda path: read_texture(path, repairs))

    def material_of(given: ObjMaterial) -> Material:
        image = image_at(given.texture) if len(obj.uvs) else None
        texture = None if image is None else Texture(image, "clamp" if given.clamped else "repeat")
        if not given.values:
            return Material(texture=texture)
        (shininess,) = given.values.get("ns", [64.0])
        # An exponent of 0 would be a highlight over the whole lit side.
        specular = given.values.get("ks", 0.0) if shininess > 0 else 0.0
        return Material(
            given.values.get("kd", 1.0), texture, specular=specular, shininess=shininess
        )

    materials = [material_of(given) for given in obj.materials.values()]
    face_materials = obj.face_materials
    if len(materials) == 1 and (face_materials < 0).all():  # A file may leave out its only usemtl.
        face_materials = face_materials + 1
    elif not materials or (face_materials < 0).any():
        face_materials = np.where(face_materials < 0, len(materials), face_materials)
        materials.append(Material())
    faces, uv_faces, normal_faces = as_tensor(obj.corners, torch.int64).movedim(2, 0).contiguous()
    # A mesh has a normal for each vertex, so the file's serve only if they are numbered alike.
    has_normals = len(obj.normals) == len(obj.vertices) and torch.equal(faces, normal_faces)
    colors = None if obj.colors is None else obj.colors / (255 if obj.colors.max() > 2 else 1)
    return Mesh(
        as_tensor(obj.vertices, torch.float64),
        faces,
        None if colors is None else as_tensor(colors),
        normals=as_tensor(obj.normals) if has_normals else None,
        uvs=as_tensor(obj.uvs) if len(obj.uvs) else None,
        uv_faces=uv_faces.clamp_min(0) if len(obj.uvs) else None,
        materials=materials,
        face_materials=as_tensor(face_materials, torch.int64) if len(materials) > 1 else None,
    )


def write(path: Path, mesh: Mesh, number_format: str | None = None) -> None:
    """With an MTL and PNGs of the same name, or of the next that costs the user no file."""
    endings = [f"_{n}.png" if n else ".png" for n in range(len(mesh.materials))]
    taken = [end for end, one in zip(endings, mesh.materials, strict=True) if one.texture]
    with claim_file(path, wait=True), all_or_none():
        stem = first_free(re.sub(r"[\s#]", "_", path.stem), partial(_is_free, path, taken))
        library, materials = None if mesh.materials == Mesh.materials else f"{stem}.mtl", {}
        for number, material in enumerate(mesh.materials):
            color, specular, shininess = plain_values(material)
            stored = ObjMaterial({"kd": color.tolist(), "ks": specular.tolist(), "ns": [shininess]})
            if material.texture:
                stored.texture = path.with_name(stem + endings[number])
                stored.clamped = material.texture.wrap in ("clamp", "zero")
                write_side_file(stored.texture, encode_png(material.texture.image), path.name)
            materials[f"material_{number}"] = stored
        if library:
            write_side_file(path.with_name(library), format_mtl(materials).encode(), path.name)
        write_atomically(path, as_text(mesh, materials, library, number_format).encode())


def _is_free(path: Path, texture_endings: list[str], stem: str) -> bool:
    """Whether the OBJ `path` may have side files of this `stem`."""
    files = [path.with_name(stem + ending) for ending in (".mtl", *texture_endings)]
    if not all(may_write_side_file(file, path.name) for file in files):
        return False
    # A copy of an earlier export, under another name, still draws on them.
    others = path.parent.glob("*.[oO][bB][jJ]") if any(map(Path.exists, files)) else ()
    return not any(_uses(other, files[0]) for other in others if other.resolve() != path.resolve())


def _uses(path: Path, library: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return b"mtllib " + os.fsencode(library.name) in file.read(4096)


def as_text(
    mesh: Mesh, materials: dict[str, ObjMaterial], library: str | None, number_format: str | None
) -> str:
    obj = Obj(
        as_array(mesh.vertices),
        None if mesh.colors is None else as_array(mesh.colors.clamp(0, 1)),
        np.empty((0, 2)) if mesh.uvs is None else as_array(mesh.uvs),
        np.empty((0, 3)) if mesh.normals is None else as_array(mesh.normals),
        np.stack([as_array(x) for x in (mesh.faces, uv_faces_of(mesh), mesh.faces)], axis=2),
        as_array(face_materials_of(mesh)),
        materials,
    )
    exact = "%.15g" if mesh.vertices.dtype == torch.float64 else "%.9g"
    return format_obj(obj, library, number_format or exact)
