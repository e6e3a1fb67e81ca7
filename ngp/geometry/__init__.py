"""Cameras, lenses and scene bounds, in one convention: OpenCV axes, pixel centres at +0.5."""

from ngp.geometry.bounds import Bounds
from ngp.geometry.box import Box
from ngp.geometry.cameras import Cameras
from ngp.reference.lens import distort, undistort
from ngp.reference.march import from_unit_cube, to_unit_cube

__all__ = ["Bounds", "Box", "Cameras", "distort", "from_unit_cube", "to_unit_cube", "undistort"]
