"""Cameras and lenses, in one convention: OpenCV axes, with pixel centres at +0.5."""

from ngp.geometry.cameras import Cameras
from ngp.geometry.lens import distort, undistort

__all__ = ["Cameras", "distort", "undistort"]
