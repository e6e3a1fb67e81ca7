"""pytorch3d.renderer.mesh."""

from ngp.compat.pytorch3d.renderer.mesh.rasterizer import MeshRasterizer, RasterizationSettings
from ngp.compat.pytorch3d.renderer.mesh.renderer import MeshRenderer, MeshRendererWithFragments
from ngp.compat.pytorch3d.renderer.mesh.shader import (
    HardFlatShader,
    HardGouraudShader,
    HardPhongShader,
    SoftGouraudShader,
    SoftPhongShader,
    SoftSilhouetteShader,
    TexturedSoftPhongShader,
)
from ngp.compat.pytorch3d.renderer.mesh.shading import flat_shading, gouraud_shading, phong_shading
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesUV, TexturesVertex

__all__ = [
    "HardFlatShader",
    "HardGouraudShader",
    "HardPhongShader",
    "MeshRasterizer",
    "MeshRenderer",
    "MeshRendererWithFragments",
    "RasterizationSettings",
    "SoftGouraudShader",
    "SoftPhongShader",
    "SoftSilhouetteShader",
    "TexturedSoftPhongShader",
    "TexturesUV",
    "TexturesVertex",
    "flat_shading",
    "gouraud_shading",
    "phong_shading",
]
