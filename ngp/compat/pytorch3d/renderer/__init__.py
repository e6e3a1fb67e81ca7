"""pytorch3d.renderer."""

from ngp.compat.pytorch3d.renderer.blending import BlendParams, hard_rgb_blend, sigmoid_alpha_blend, softmax_rgb_blend
from ngp.compat.pytorch3d.renderer.cameras import (
    FoVOrthographicCameras,
    FoVPerspectiveCameras,
    OrthographicCameras,
    PerspectiveCameras,
    camera_position_from_spherical_angles,
    look_at_rotation,
    look_at_view_transform,
)
from ngp.compat.pytorch3d.renderer.lighting import AmbientLights, DirectionalLights, PointLights
from ngp.compat.pytorch3d.renderer.materials import Materials
from ngp.compat.pytorch3d.renderer.mesh import (
    HardFlatShader,
    HardGouraudShader,
    HardPhongShader,
    MeshRasterizer,
    MeshRenderer,
    MeshRendererWithFragments,
    RasterizationSettings,
    SoftGouraudShader,
    SoftPhongShader,
    SoftSilhouetteShader,
    TexturedSoftPhongShader,
    TexturesUV,
    TexturesVertex,
    flat_shading,
    gouraud_shading,
    phong_shading,
)

__all__ = [
    "AmbientLights", "BlendParams", "DirectionalLights", "FoVOrthographicCameras", "FoVPerspectiveCameras",
    "HardFlatShader", "HardGouraudShader", "HardPhongShader", "Materials", "MeshRasterizer", "MeshRenderer",
    "MeshRendererWithFragments", "OrthographicCameras", "PerspectiveCameras", "PointLights", "RasterizationSettings",
    "SoftGouraudShader", "SoftPhongShader", "SoftSilhouetteShader", "TexturedSoftPhongShader", "TexturesUV",
    "TexturesVertex", "camera_position_from_spherical_angles", "flat_shading", "gouraud_shading", "hard_rgb_blend",
    "look_at_rotation", "look_at_view_transform", "phong_shading", "sigmoid_alpha_blend", "softmax_rgb_blend",
]
