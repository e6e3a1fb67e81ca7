"""Meshes from files and to files, in the format that the name ends in."""

import os
from pathlib import Path

import torch

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike
from ngp.geometry.cameras import Cameras
from ngp.io.meshes import glb_writer, gltf_reader, obj, ply, stl, usdz
from ngp.io.meshes.source import Source, read_bytes
from ngp.io.paths import absolute_path
from ngp.mesh.mesh import Mesh, in_fitting_precision

MESH_SUFFIXES = (".obj", ".ply", ".glb")  # which are read back with their colours
WRITTEN_SUFFIXES = (*MESH_SUFFIXES, ".stl", ".usdz")

_READERS = {".glb": gltf_reader.read, ".obj": obj.read, ".ply": ply.read, ".stl": stl.read}
_WRITERS = {".obj": obj.write, ".ply": ply.write, ".stl": stl.write}


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """The triangles of an OBJ, PLY, GLB, glTF or STL file as one mesh on the CPU, with materials.

    Vertices are float32, or float64 if they are far from the origin. A missing texture or material
    file gives an `NgpWarning`.
    """
    path = absolute_path(path)
    read = _READERS.get(".glb" if path.suffix.lower() == ".gltf" else check_mesh_name(path))
    if read is None:
        raise InputError(f"{path} cannot be read, as USDZ is only written. Use a GLB of the mesh.")
    data = read_bytes(path)
    source = Source(path, len(data))
    mesh = read(data, source)
    if not len(mesh.faces):
        raise InputError(f"{path} has no faces. Is it a point cloud, or cut off?")
    source.repairs.warn()
    return in_fitting_precision(mesh)


def write_mesh(
    path: str | os.PathLike[str],
    mesh: Mesh,
    *,
    cameras: Cameras | None = None,
    up: TensorLike | None = None,
    unlit: bool = False,
) -> None:
    """Write an OBJ (with an MTL and PNGs beside it), a PLY, GLB, STL or USDZ, atomically.

    If other files have the names of an OBJ's MTL or PNGs, these become NAME-2.mtl and so on.
    A PLY keeps no materials, but has their colours at its vertices. An STL has no colours.

    Args:
        cameras: For a GLB, cameras in the mesh's frame.
        up: For a GLB or a USDZ, a direction [3] that a root node turns upwards. `read_mesh` leaves
            that node out.
        unlit: The colours have their light in them, so viewers of a GLB should add none. Both
            sides of a face then show, also in a USDZ.
    """
    suffix = check_mesh_name(path)
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be an ngp.mesh.Mesh, got {type(mesh).__name__}")
    if not len(mesh.faces):
        raise InputError(f"Cannot write {path}: the mesh has no faces.")
    check_storable(path, mesh)
    with torch.no_grad():
        file, mesh = Path(path).expanduser(), mesh.to("cpu")
        if suffix == ".glb":
            glb_writer.write(file, mesh, cameras, up, unlit)
        elif suffix == ".usdz":
            usdz.write(file, mesh, up, unlit)
        else:
            _WRITERS[suffix](file, mesh)


def as_stored(path: str | os.PathLike[str], mesh: Mesh) -> Mesh:
    """A mesh with the colours that this one will have in a file of that name, if it has any."""
    return ply.with_vertex_colors(mesh) if check_mesh_name(path) == ".ply" else mesh


def check_storable(file: object, mesh: Mesh) -> None:
    for name in ("vertices", "colors", "normals", "uvs"):
        if (values := getattr(mesh, name)) is not None and not values.isfinite().all():
            row = int((~values.isfinite()).nonzero()[0, 0])
            raise InputError(f"Cannot write {file}: row {row} of the {name} is not finite.")


def check_mesh_name(path: str | os.PathLike[str]) -> str:
    """The suffix of a mesh file's name, in lower case."""
    if (suffix := Path(path).suffix.lower()) not in WRITTEN_SUFFIXES:
        raise InputError(
            f"{path} is not the name of a mesh file: those end in {', '.join(WRITTEN_SUFFIXES)}."
        )
    return suffix
