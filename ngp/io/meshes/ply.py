"""Meshes and point clouds as PLY files."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.files.atomic import write_atomically
from ngp.io.files.limits import N_POINTS_KEPT
from ngp.io.images.codec import quantize
from ngp.io.meshes.conversions import as_array, as_tensor, welded
from ngp.io.meshes.ply_syntax import Element, Lists, Ply, format_ply, parse_ply
from ngp.io.meshes.polygons import Floats, Integers, triangulate
from ngp.io.meshes.source import Source, read_bytes
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.shading import corner_colors

COLORS = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
UVS = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")
_NOTHING = Element({}, {})


def read(data: bytes, source: Source) -> Mesh:
    return welded(mesh_of(parse_ply(data, source.path), source))


def mesh_of(ply: Ply, source: Source) -> Mesh:
    vertices, polygons = vertices_of(ply, source.path), polygons_of(ply)
    if (wrong := polygons.items[(polygons.items < 0) | (polygons.items >= len(vertices))]).size:
        raise InputError(f"{source.path} uses vertex {wrong[0]}, but has only {len(vertices)}.")
    points, faces = ply.elements["vertex"], ply.elements.get("face", _NOTHING)
    if not len(polygons.sizes) and any(len(x.sizes) for x in faces.lists.values()):
        raise InputError(
            f"{source.path} has faces without 'vertex_indices', only {[*faces.lists]}."
        )
    corners, owners = triangulate(vertices, *polygons)
    mesh = Mesh(as_tensor(vertices, torch.float64), as_tensor(polygons.items[corners], torch.int64))

    if (texcoord := faces.lists.get("texcoord")) and len(texcoord.items):
        mapped = texcoord.sizes == 2 * polygons.sizes
        uvs = np.zeros((len(polygons.items), 2))
        given = texcoord.items[np.repeat(mapped, texcoord.sizes)]
        uvs[np.repeat(mapped, polygons.sizes)] = given.reshape(-1, 2)
        mesh = mesh.replace(uvs=as_tensor(uvs), uv_faces=as_tensor(corners, torch.int64))
    else:
        mapped = np.ones(len(polygons.sizes), dtype=bool)
        if (vertex_uvs := points.table(*UVS)) is not None:
            mesh = mesh.replace(uvs=as_tensor(vertex_uvs))

    names = [m[1] for line in ply.comments if (m := re.match(r"(?i)TextureFile\s+(.+)", line))]
    images = [source.texture(source.find_texture(name)) for name in names if mesh.uvs is not None]
    if any(image is not None for image in images):
        # Programs that store colours as well show the one or the other, and not their product.
        numbers = faces.numbers.get("texnumber", np.zeros(len(mapped))).astype(np.int64)
        numbers[~mapped | (numbers < 0) | (numbers >= len(images))] = len(images)
        used, places = np.unique(numbers[owners], return_inverse=True)
        textures = [None if x is None else Texture(x, "repeat") for x in [*images, None]]
        return mesh.replace(
            materials=[Material(texture=textures[number]) for number in used] or Mesh.materials,
            face_materials=as_tensor(places, torch.int64) if len(used) > 1 else None,
        )

    colors, face_colors = points.table(*COLORS), faces.table(*COLORS)
    if face_colors is not None and (colors is None or (_even(colors) and not _even(face_colors))):
        # Each face then needs vertices of its own.
        return mesh.replace(
            vertices=mesh.vertices[mesh.faces.flatten()],
            faces=torch.arange(mesh.faces.numel()).view(-1, 3),
            colors=as_tensor(_unit_colors(face_colors)[owners]).repeat_interleave(3, 0),
            uv_faces=mesh.faces
            if mesh.uvs is not None and mesh.uv_faces is None
            else mesh.uv_faces,
        )
    return mesh if colors is None else mesh.replace(colors=as_tensor(_unit_colors(colors)))


def vertices_of(ply: Ply, path: Path) -> Floats:
    if (vertices := ply.elements.get("vertex", _NOTHING).table("x y z")) is None:
        raise InputError(f"{path} has no element 'vertex' with x, y and z. Export it again.")
    return vertices.astype(np.float64)


def polygons_of(ply: Ply) -> Lists:
    """The faces' corners as rows of the vertices. Triangle strips count as faces."""
    for name in ("face", "tristrips"):
        lists = ply.elements.get(name, _NOTHING).lists
        given = lists.get("vertex_indices") or lists.get("vertex_index")
        if given and len(given.items):
            polygons = Lists(given.items.astype(np.int64), given.sizes)
            return polygons if name == "face" else _unstrip(*polygons)
    return Lists(np.empty(0, np.int64), np.empty(0, np.int64))


def read_point_cloud(path: Path) -> NDArray[np.float64]:
    """Positions [P, 3], such as nerfstudio's seeds: all, or an even selection of very many."""
    points = vertices_of(parse_ply(read_bytes(path), path), path)
    if not len(points):
        raise InputError(f"{path} is a PLY file without points.")
    return points[:: math.ceil(len(points) / N_POINTS_KEPT)].copy()


def write(path: Path, mesh: Mesh) -> None:
    mesh = with_vertex_colors(mesh)
    exact = np.float64 if mesh.vertices.dtype == torch.float64 else np.float32
    columns = dict(zip("xyz", as_array(mesh.vertices).astype(exact).T, strict=True))
    if mesh.colors is not None:
        columns |= zip(COLORS[0].split(), quantize(mesh.colors[None])[0].T, strict=True)
    write_atomically(path, format_ply(columns, as_array(mesh.faces)))


def with_vertex_colors(mesh: Mesh) -> Mesh:
    """As a PLY holds it: no materials, but at each vertex the mean of what its faces show."""
    if mesh.colors is None and mesh.materials == Mesh.materials:
        return Mesh(mesh.vertices, mesh.faces)
    rows, colors = mesh.faces.flatten().long(), corner_colors(mesh).flatten(0, 1)
    counts = torch.bincount(rows, minlength=len(mesh.vertices)).clamp_min(1)[:, None]
    means = colors.new_zeros(len(mesh.vertices), 3).index_add_(0, rows, colors) / counts
    return Mesh(mesh.vertices, mesh.faces, (means.clamp(0, 1) * 255).round() / 255)


def _unit_colors(colors: NDArray[Any]) -> Floats:
    """Writers put the levels of a byte into every type, and only some use a wider one's range."""
    brightest = colors.max(initial=0)
    if colors.dtype.kind == "f" and brightest <= 2:
        return colors.astype(np.float64)
    return colors / (65535 if brightest > 255 else 255)


def _even(colors: NDArray[Any]) -> bool:
    return bool((colors == colors[:1]).all())


def _unstrip(corners: Integers, sizes: Integers) -> Lists:
    """The triangles of strips, each of which ends with its list or at a -1."""
    corners = np.insert(corners, sizes.cumsum() - sizes, -1)
    places = np.arange(len(corners))
    odd = (places - np.maximum.accumulate(places * (corners < 0)) + 1)[:-2] % 2
    triangles = corners[places[:-2, None] + np.stack([odd, 1 - odd, 2 + 0 * odd], axis=1)]
    triangles = triangles[(triangles >= 0).all(axis=1)]
    return Lists(triangles.ravel(), np.full(len(triangles), 3))
