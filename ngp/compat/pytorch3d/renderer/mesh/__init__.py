"""pytorch3d.renderer.mesh."""

from ngp.compat.pytorch3d.renderer.mesh.rasterize_meshes import rasterize_meshes
from ngp.compat.pytorch3d.renderer.mesh.rasterizer import MeshRasterizer, RasterizationSettings
from ngp.compat.pytorch3d.renderer.mesh.renderer import MeshRenderer, MeshRendererWithFragments
from ngp.compat.pytorch3d.renderer.mesh.shader import (
    BlendParams,
    HardDepthShader,
    HardFlatShader,
    HardGouraudShader,
    HardPhongShader,
    SoftDepthShader,
    SoftGouraudShader,
    SoftPhongShader,
    SoftSilhouetteShader,
    TexturedSoftPhongShader,
)
from ngp.compat.pytorch3d.renderer.mesh.shading import flat_shading, gouraud_shading, phong_shading
from ngp.compat.pytorch3d.renderer.mesh.textures import (
    Textures,
    TexturesAtlas,
    TexturesBase,
    TexturesUV,
    TexturesVertex,
)

__all__ = [
    "BlendParams",
    "HardDepthShader",
    "HardFlatShader",
    "HardGouraudShader",
    "HardPhongShader",
    "MeshRasterizer",
    "MeshRenderer",
    "MeshRendererWithFragments",
    "RasterizationSettings",
    "SoftDepthShader",
    "SoftGouraudShader",
    "SoftPhongShader",
    "SoftSilhouetteShader",
    "TexturedSoftPhongShader",
    "Textures",
    "TexturesAtlas",
    "TexturesBase",
    "TexturesUV",
    "TexturesVertex",
    "flat_shading",
    "gouraud_shading",
    "phong_shading",
    "rasterize_meshes",
]
