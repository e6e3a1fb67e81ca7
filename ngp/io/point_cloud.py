"""The seed points that nerfstudio keeps in a PLY file."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.limits import N_POINTS_KEPT

__all__ = ["read_point_cloud"]


def read_point_cloud(path: Path) -> NDArray[np.float64]:
    """Positions [P, 3]: all, or an even selection of a large cloud."""
    from trimesh.exchange.ply import load_ply

    try:
        with path.open("rb") as file:
            points = np.reshape(load_ply(file, skip_materials=True)["vertices"], (-1, 3))
        return points[:: math.ceil(len(points) / N_POINTS_KEPT)].astype(np.float64)
    except Exception as error:  # trimesh lets whatever its parsing meets pass through.
        raise InputError(f"{path} is not a whole PLY file of points ({error!r}).") from error
