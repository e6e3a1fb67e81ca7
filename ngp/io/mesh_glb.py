"""Meshes as binary glTF files. Of a material they hold the base colour and its texture.

glTF's colours are linear, except in textures. Ours are all as a screen shows them.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ngp.geometry.arrays import TensorLike
from ngp.geometry.cameras import Cameras
from ngp.io.atomic import write_atomically
from ngp.io.glb_stage import UPRIGHT_NODE, add_stage
from ngp.io.images import quantize
from ngp.io.mesh_parts import (
    as_array,
    as_tensor,
    face_materials_of,
    joined,
    load_scene,
    naming_faults,
    picture_as_tensor,
    plain_values,
    welded,
)
from ngp.io.repairs import Repairs
from ngp.maths.shading import direction
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh, uv_faces_of

_WRAP_CODES = {"clamp": 33071, "zero": 33071, "mirror": 33648, "repeat": 10497}
_FILTER_CODES = {"nearest": (9728, 9728), "bilinear": (9729, 9729), "mipmap": (9729, 9987)}
_UNLIT = "KHR_materials_unlit"


def read(data: bytes, path: Path, repairs: Repairs) -> Mesh:
    with naming_faults(path):
        scene, parts = load_scene(data, "glb"), []
        surfaces = {name: x for name, x in scene.geometry.items() if hasattr(x, "faces")}
        pictures: dict[int, Tensor] = {}
        wraps = _wraps(data)
        meshes = {name: _from_trimesh(x, pictures, wraps) for name, x in surfaces.items()}
        root = UPRIGHT_NODE if UPRIGHT_NODE in scene.graph.nodes else None
        for node in scene.graph.nodes_geometry:
            matrix, name = scene.graph.get(node, root)
            if name in meshes:
                parts.append(_placed(meshes[name], as_tensor(matrix, torch.float64)))
        if not parts:
            raise ValueError("it has no triangles")
        return welded(joined(parts))


def write(
    path: Path, mesh: Mesh, cameras: Cameras | None, up: TensorLike | None, unlit: bool
) -> None:
    import trimesh

    low, high = mesh.vertices.double().aminmax(dim=0)
    origin = (low + high) / 2 * (mesh.vertices.dtype == torch.float64)
    mesh = mesh.replace(vertices=mesh.vertices.double() - origin)
    scene, numbers = trimesh.Scene(), face_materials_of(mesh)
    for number in numbers.unique().tolist():
        scene.add_geometry(_to_trimesh(mesh, numbers == number, number), geom_name=f"part_{number}")

    def finish(tree: dict[str, Any]) -> None:
        for stored in tree["materials"]:
            _finish_material(tree, stored, mesh.materials[int(stored["name"].rpartition("_")[2])])
            if unlit:
                stored |= {"doubleSided": True, "extensions": {_UNLIT: {}}}
                tree["extensionsUsed"] = [_UNLIT]
        add_stage(tree, origin, (low - origin, high - origin), cameras, up)

    options = {"include_normals": mesh.normals is not None, "tree_postprocessor": finish}
    write_atomically(path, scene.export(file_type="glb", **options))


def _wraps(data: bytes) -> dict[str | None, Any]:
    """How each material's texture wraps, by its name, since trimesh keeps no samplers."""
    tree = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    names, wraps = {code: name for name, code in _WRAP_CODES.items() if name != "zero"}, {}
    for material in tree.get("materials", ()):
        if used := material.get("pbrMetallicRoughness", {}).get("baseColorTexture"):
            number = tree["textures"][used["index"]].get("sampler")
            code = None if number is None else tree["samplers"][number].get("wrapS")
            wraps[material.get("name")] = names.get(code or 0, "repeat")
    return wraps


def _from_trimesh(given: Any, pictures: dict[int, Tensor], wraps: dict[str | None, Any]) -> Mesh:
    visual, stored = given.visual, getattr(given.visual, "material", None)
    uvs, factor = getattr(visual, "uv", None), getattr(stored, "baseColorFactor", None)
    texture = None
    if uvs is not None and (picture := getattr(stored, "baseColorTexture", None)) is not None:
        if id(picture) not in pictures:
            pictures[id(picture)] = picture_as_tensor(picture)
        texture = Texture(pictures[id(picture)], wraps.get(getattr(stored, "name", None), "repeat"))
    colors = (
        visual.vertex_colors
        if visual.kind == "vertex"
        else getattr(visual, "vertex_attributes", {}).get("color")
    )
    return Mesh(
        as_tensor(given.vertices, torch.float64),
        as_tensor(given.faces, torch.int64),
        None if colors is None else _from_linear(colors),
        normals=as_tensor(given.vertex_normals) if "vertex_normals" in given._cache else None,
        uvs=None if uvs is None else as_tensor(uvs),
        materials=[Material(1.0 if factor is None else _from_linear(factor).tolist(), texture)],
    )


def _placed(mesh: Mesh, matrix: Tensor) -> Mesh:
    linear = matrix[:3, :3]
    normals = (
        None
        if mesh.normals is None
        else direction(mesh.normals.double() @ linear.pinverse()).float()
    )
    faces = mesh.faces.flip(1) if linear.det() < 0 else mesh.faces
    return mesh.replace(
        vertices=mesh.vertices @ linear.T + matrix[:3, 3], faces=faces, normals=normals
    )


def _to_trimesh(mesh: Mesh, chosen: Tensor, number: int) -> Any:
    """Some faces, with a vertex for each pair of a position and a UV that they use."""
    import trimesh

    n = len(mesh.vertices)
    pairs, faces = (uv_faces_of(mesh)[chosen].long() * n + mesh.faces[chosen]).unique(
        return_inverse=True
    )
    rows, texture = pairs % n, mesh.materials[number].texture
    material = trimesh.visual.material.PBRMaterial(
        name=f"material_{number}",
        baseColorTexture=Image.fromarray(quantize(texture.image)) if texture else None,
        metallicFactor=0.0,
    )
    uvs = None if mesh.uvs is None else as_array(mesh.uvs[pairs // n])
    visual = trimesh.visual.TextureVisuals(uvs, material)
    if mesh.colors is not None:
        linear = _to_linear(mesh.colors[rows].clamp(0, 1))
        visual.vertex_attributes["color"] = quantize(
            torch.nn.functional.pad(linear, (0, 1), value=1)[None]
        )[0]
    normals = None if mesh.normals is None else as_array(mesh.normals[rows])
    return trimesh.Trimesh(
        as_array(mesh.vertices[rows]),
        as_array(faces),
        vertex_normals=normals,
        visual=visual,
        process=False,
    )


def _finish_material(tree: dict[str, Any], stored: dict[str, Any], material: Material) -> None:
    """Adds what trimesh would round or leave out."""
    surface = stored["pbrMetallicRoughness"]
    surface["baseColorFactor"] = [*_to_linear(plain_values(material)[0].clamp(0, 1)).tolist(), 1.0]
    if material.texture:
        wrap = _WRAP_CODES[material.texture.wrap]
        tree["textures"][surface["baseColorTexture"]["index"]]["sampler"] = len(
            tree.setdefault("samplers", [])
        )
        near, far = _FILTER_CODES[material.texture.filter]
        tree["samplers"].append({"wrapS": wrap, "wrapT": wrap, "magFilter": near, "minFilter": far})


def _from_linear(stored: Any) -> Tensor:
    linear = as_tensor(stored[..., :3]) / (
        np.iinfo(stored.dtype).max if stored.dtype.kind == "u" else 1
    )
    return torch.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def _to_linear(shown: Tensor) -> Tensor:
    return torch.where(shown > 0.04045, ((shown + 0.055) / 1.055) ** 2.4, shown / 12.92)
