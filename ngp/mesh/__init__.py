"""Triangle meshes, and a differentiable renderer for them on the same cameras as the field.

    pictures = ngp.mesh.render(ngp.io.read_mesh("cow.obj"), cameras, light=PointLight([0, 2, 3]))

`render` and `silhouettes` do the whole job. A shader of your own starts from `rasterize`.
"""

from ngp.mesh.extraction.fusion import fuse_depths
from ngp.mesh.extraction.marching_cubes import marching_cubes
from ngp.mesh.icosphere import icosphere
from ngp.mesh.losses import (
    chamfer_distance,
    edge_loss,
    laplacian_loss,
    normal_consistency_loss,
    sample_surface,
)
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.blending import Soft
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.lights import AmbientLight, DirectionalLight, PointLight
from ngp.mesh.renderer.rasterizer import RasterSettings, rasterize
from ngp.mesh.renderer.rendering import render, silhouettes

__all__ = [
    "AmbientLight",
    "DirectionalLight",
    "Fragments",
    "Material",
    "Mesh",
    "PointLight",
    "RasterSettings",
    "Soft",
    "Texture",
    "chamfer_distance",
    "edge_loss",
    "fuse_depths",
    "icosphere",
    "laplacian_loss",
    "marching_cubes",
    "normal_consistency_loss",
    "rasterize",
    "render",
    "sample_surface",
    "silhouettes",
]
