"""Cameras, bounds and Lie groups. Cameras have OpenCV's axes, and pixel centres at +0.5."""

from ngp.geometry import lie, rotations
from ngp.geometry.bounds import Bounds
from ngp.geometry.box import Box
from ngp.geometry.cameras import Cameras
from ngp.geometry.points import nearest_neighbors
from ngp.maths.contraction import from_unit_cube, to_unit_cube

__all__ = [
    "Bounds",
    "Box",
    "Cameras",
    "from_unit_cube",
    "lie",
    "nearest_neighbors",
    "rotations",
    "to_unit_cube",
]
