"""Meshes as STL files, which hold triangles and nothing else."""

import re
import struct
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.meshes.conversions import as_array, as_tensor, far_origin
from ngp.io.meshes.polygons import Floats
from ngp.io.meshes.source import Source
from ngp.mesh.mesh import Mesh, in_fitting_precision

_HEADER = struct.Struct("<80sI")  # any text, and the number of facets
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_VERTEX = re.compile(rb"\bvertex\s+(\S+)\s+(\S+)\s+(\S+)", re.IGNORECASE)


def read(data: bytes, source: Source) -> Mesh:
    """Binary or text. Corners that are equal become one vertex."""
    n_facets = _HEADER.unpack_from(data)[1] if len(data) >= _HEADER.size else 0
    # A binary file may start with "solid" too, so its length decides.
    if n_facets and _HEADER.size + n_facets * _FACET.itemsize <= len(data):
        corners = np.frombuffer(data, _FACET, n_facets, _HEADER.size)["corners"].reshape(-1, 3)
    else:
        corners = _text_corners(data, source.path)
    vertices, rows = np.unique(corners, axis=0, return_inverse=True)
    return Mesh(as_tensor(vertices, torch.float64), as_tensor(rows.reshape(-1, 3), torch.int64))


def write(path: Path, mesh: Mesh) -> None:
    origin = far_origin(in_fitting_precision(mesh))
    if origin.any():
        warnings.warn(
            f"An STL file has too few digits for a mesh so far off, so {path} is measured from "
            f"({', '.join(f'{x:.15g}' for x in origin.tolist())}).",
            NgpWarning,
            stacklevel=3,
        )
    corners = (mesh.vertices.double() - origin)[mesh.faces.long()]
    a, b, c = corners.unbind(1)
    facets = np.zeros(len(corners), _FACET)
    facets["normal"] = as_array(normalize(torch.linalg.cross(b - a, c - a), eps=1e-300))
    facets["corners"] = as_array(corners)
    write_atomically(path, _HEADER.pack(b"fused-ngp".ljust(80), len(facets)) + facets.tobytes())


def _text_corners(data: bytes, path: Path) -> Floats:
    found = _VERTEX.findall(data)
    if len(found) % 3 or b"endsolid" not in data[-1024:].lower():
        raise InputError(f"{path} is cut off, or is not an STL file.")
    try:
        return np.array([[*map(float, words)] for words in found]).reshape(-1, 3)
    except ValueError as error:
        raise InputError(f"{path} has a vertex that is not three numbers: {error}.") from error
