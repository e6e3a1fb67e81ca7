"""Meshes as OBJ files. Of a material they hold Kd, Ks, Ns and map_Kd."""

import os
import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import all_or_none, write_atomically
from ngp.io.files.outputs import claim_file, first_free, may_write_side_file, write_side_file
from ngp.io.files.text import decode_text
from ngp.io.images.codec import encode_png
from ngp.io.meshes.conversions import (
    as_array,
    as_tensor,
    face_materials_of,
    leaves_texture,
    plain_values,
    uvs_of_material,
    with_moved_uvs,
    with_plain_textures,
)
from ngp.io.meshes.obj_syntax import (
    Obj,
    ObjMaterial,
    format_mtl,
    format_obj,
    kd_tints,
    parse_obj,
    read_materials,
)
from ngp.io.meshes.source import Source
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh, uv_faces_of


def read(data: bytes, source: Source) -> Mesh:
    obj = parse_obj(decode_text(data, source.path), source)
    for column, (key, table) in enumerate(
        (("v", obj.vertices), ("vt", obj.uvs), ("vn", obj.normals))
    ):
        if column and not len(table):  # Some writers number UVs and normals, and leave them out.
            obj.corners[..., column] = -1
        if (highest := obj.corners[..., column].max(initial=-1)) >= len(table):
            raise InputError(
                f"{source.path} uses '{key}' number {highest + 1}, but has only {len(table)}."
            )
    faces, uv_faces, normal_faces = as_tensor(obj.corners, torch.int64).movedim(2, 0).contiguous()
    given, numbers = _assigned_materials(obj, source)
    # A mesh has a normal for each vertex, so the file's serve only if they are numbered alike.
    has_normals = len(obj.normals) == len(obj.vertices) and torch.equal(faces, normal_faces)
    mesh = Mesh(
        as_tensor(obj.vertices, torch.float64),
        faces,
        None if obj.colors is None else as_tensor(obj.colors),
        normals=as_tensor(obj.normals) if has_normals else None,
        uvs=as_tensor(obj.uvs) if len(obj.uvs) else None,
        uv_faces=uv_faces.clamp_min(0) if len(obj.uvs) else None,
        materials=[_material(x, source) for x in given],
        face_materials=numbers if len(given) > 1 else None,
    )
    return with_moved_uvs(mesh, [x.uv_move for x in given])


def write(path: Path, mesh: Mesh) -> None:
    """With an MTL and PNGs of the same name, or of the next that costs the user no file."""
    has_library = mesh.materials != Mesh.materials
    mesh = with_plain_textures(mesh, ["repeat"])
    endings = [f"_{n}.png" if n else ".png" for n in range(len(mesh.materials))]
    taken = [end for end, one in zip(endings, mesh.materials, strict=True) if one.texture]
    with claim_file(path, wait=True), all_or_none():
        stem = first_free(plain_stem(path), partial(_is_free, path, taken))
        materials = {
            f"material_{n}": _write_material(path, path.with_name(stem + ending), mesh, n)
            for n, ending in enumerate(endings)
        }
        if has_library:
            library = format_mtl(materials).encode()
            write_side_file(path.with_name(f"{stem}.mtl"), library, path.name)
        obj = Obj(
            as_array(mesh.vertices),
            None if mesh.colors is None else as_array(mesh.colors.clamp(0, 1)),
            np.empty((0, 2)) if mesh.uvs is None else as_array(mesh.uvs),
            np.empty((0, 3)) if mesh.normals is None else as_array(mesh.normals),
            np.stack([as_array(x) for x in (mesh.faces, uv_faces_of(mesh), mesh.faces)], axis=2),
            as_array(face_materials_of(mesh)),
            materials,
            [f"{stem}.mtl"] * has_library,
        )
        exact = "%.15g" if mesh.vertices.dtype == torch.float64 else "%.9g"
        write_atomically(path, format_obj(obj, exact).encode())


def plain_stem(path: Path) -> str:
    """For the files beside an OBJ, which has no way to quote a name that all programs know."""
    return re.sub(r"^[-.]|[^-.+\w]", "_", path.stem)


def _write_material(path: Path, texture_path: Path, mesh: Mesh, number: int) -> ObjMaterial:
    """Writes its texture, and returns what the MTL says of it."""
    color, specular, shininess = plain_values(material := mesh.materials[number])
    stored = ObjMaterial({"kd": color.tolist(), "ks": specular.tolist(), "ns": [shininess]})
    if texture := material.texture:
        image = texture.image
        if not kd_tints(color.tolist()):
            image, stored.values["kd"] = image * color, [1.0] * 3
        stored.texture, stored.clamped = texture_path, texture.wrap != "repeat"
        write_side_file(texture_path, encode_png(image), path.name)
        if stored.clamped and leaves_texture(uvs_of_material(mesh, number)):
            warnings.warn(
                f"{path}: other programs will repeat {texture_path.name}, since its UVs reach far "
                "outside it. A GLB file can say that a texture is clamped.",
                NgpWarning,
                4,
            )
    return stored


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


def _assigned_materials(obj: Obj, source: Source) -> tuple[list[ObjMaterial], torch.Tensor]:
    """The materials, and each face's number among them."""
    named, numbers = read_materials(obj, source), obj.face_materials.copy()
    if named and not obj.materials:  # A file may leave out its only usemtl.
        name = next((name for name, x in named.items() if x.texture), next(iter(named)))
        if len(named) > 1:
            source.repairs.note("took this material for all faces, as there is no usemtl", name)
        named, numbers[:] = {name: named[name]}, 0
    materials = list((obj.materials | named).values())
    if not materials or (numbers < 0).any():
        numbers[numbers < 0] = len(materials)
        materials.append(ObjMaterial())
    unmapped = obj.corners[..., 1].max(axis=1) < 0
    for number, material in enumerate(materials[:]):
        own = numbers == number
        if material.texture and unmapped[own].all():
            materials[number] = replace(material, texture=None)
        elif material.texture and unmapped[own].any():
            numbers[own & unmapped] = len(materials)
            materials.append(replace(material, texture=None))
    return materials, as_tensor(numbers, torch.int64)


def _material(given: ObjMaterial, source: Source) -> Material:
    texture, color = None, given.values.get("kd", 1.0)
    if (image := source.texture(given.texture)) is not None:
        base, gain = [*given.options.get("mm", [0]), 1][:2]
        if (base, gain) != (0, 1):
            source.reserve(image.nbytes, "its textures")
            image = base + gain * image
        texture = Texture(image, "clamp" if given.clamped else "repeat")
        color = color if given.tinted else 1.0
    if not given.values:
        return Material(texture=texture)
    (shininess,) = given.values.get("ns", [64.0])
    # An exponent of 0 would be a highlight over the whole lit side.
    specular = given.values.get("ks", 0.0) if shininess > 0 else 0.0
    return Material(color, texture, specular=specular, shininess=shininess)
