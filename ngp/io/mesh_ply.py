"""Meshes as PLY files."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ngp.io.atomic import write_atomically
from ngp.io.images import quantize
from ngp.io.mesh_parts import as_array, as_tensor, load_scene, naming_faults, read_texture, welded
from ngp.io.obj import decode
from ngp.io.paths import PathResolver
from ngp.io.repairs import Repairs
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh
from ngp.mesh.shading import corner_colors


def read(data: bytes, path: Path, repairs: Repairs) -> Mesh:
    header = decode(data.partition(b"end_header")[0])
    image = None
    if named := re.search(r"(?im)^comment TextureFile\s+(.*\S)", header):
        if (found := PathResolver(path.parent, repairs).find(named[1])) is None:
            repairs.note("did without textures that are missing", named[1])
        image = read_texture(found, repairs)

    with naming_faults(path):
        given = next(iter(load_scene(data, "ply", skip_materials=True).geometry.values()), None)
        if given is None or not hasattr(given, "faces"):
            return Mesh(torch.empty(0, 3), torch.empty(0, 3, dtype=torch.int64))
        mesh = Mesh(as_tensor(given.vertices, torch.float64), as_tensor(given.faces, torch.int64))
        if len(mesh.faces) < int(re.findall(r"element\s+face\s+(\d+)", header)[0]):
            raise ValueError("it is cut off")
        if (uvs := getattr(given.visual, "uv", None)) is not None:
            texture = None if image is None else Texture(image, "repeat")
            return welded(mesh.replace(uvs=as_tensor(uvs), materials=[Material(texture=texture)]))
        if given.visual.kind == "face":  # Each face then needs vertices of its own.
            own = torch.arange(mesh.faces.numel()).view(-1, 3)
            colors = as_tensor(given.visual.face_colors[:, :3]).repeat_interleave(3, 0) / 255
            return Mesh(mesh.vertices[mesh.faces.flatten()], own, colors)
        if given.visual.kind == "vertex":
            return mesh.replace(colors=as_tensor(given.visual.vertex_colors[:, :3]) / 255)
        return mesh


def write(path: Path, mesh: Mesh) -> None:
    """Not through trimesh, which would round vertices to float32."""
    kind = "double" if mesh.vertices.dtype == torch.float64 else "float"
    properties = [f"{kind} {axis}" for axis in "xyz"]
    columns = [
        as_array(mesh.vertices)
        .astype("<f8" if kind == "double" else "<f4", order="C")
        .view(np.uint8)
    ]
    if mesh.colors is not None or mesh.materials != Mesh.materials:
        properties += [f"uchar {name}" for name in ("red", "green", "blue")]
        columns.append(quantize(_vertex_colors(mesh)[None])[0])
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(mesh.vertices)}",
        *(f"property {name}" for name in properties),
        f"element face {len(mesh.faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    faces = np.insert(as_array(mesh.faces).astype("<i4", order="C").view(np.uint8), 0, 3, axis=1)
    write_atomically(
        path, "\n".join(header).encode() + np.hstack(columns).tobytes() + faces.tobytes()
    )


def _vertex_colors(mesh: Mesh) -> Tensor:
    """The mean of what each vertex's faces show at it."""
    rows, colors = mesh.faces.flatten().long(), corner_colors(mesh).flatten(0, 1)
    counts = torch.bincount(rows, minlength=len(mesh.vertices)).clamp_min(1)[:, None]
    return colors.new_zeros(len(mesh.vertices), 3).index_add_(0, rows, colors) / counts
