"""Gaussian splats, and a differentiable renderer for them on the same cameras as the field.

    pictures = ngp.splats.render(ngp.io.read_splats("scene.ply"), cameras)

They are those of Kerbl et al., "3D Gaussian Splatting for Real-Time Radiance Field Rendering".
"""

from ngp.splats.rendering import render
from ngp.splats.splats import Splats

__all__ = ["Splats", "render"]
