"""Gaussian splats, as in "3D Gaussian Splatting for Real-Time Radiance Field Rendering"."""

from ngp.splats.splats import Splats

__all__ = ["Splats"]
