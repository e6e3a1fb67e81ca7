"""The seed points that nerfstudio keeps in a PLY file."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.files.limits import N_POINTS_KEPT
from ngp.io.meshes.mesh_parts import read_bytes
from ngp.io.meshes.mesh_ply import vertices_of
from ngp.io.meshes.ply import parse_ply

__all__ = ["read_point_cloud"]


def read_point_cloud(path: Path) -> NDArray[np.float64]:
    """Positions [P, 3]: all, or an even selection of a large cloud."""
    points = vertices_of(parse_ply(read_bytes(path), path), path)
    if not len(points):
        raise InputError(f"{path} is a PLY file without points.")
    return points[:: math.ceil(len(points) / N_POINTS_KEPT)].copy()
