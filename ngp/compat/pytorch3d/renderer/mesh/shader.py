"""pytorch3d.renderer.mesh.shader.

With stock lights, and RGB vertex colours or UV maps, the fused kernel shades packed fragments.
Anything else goes through dense tensors and the objects' own methods.
"""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.common import Device, is_stock
from ngp.compat.pytorch3d.renderer.blending import (
    BlendParams,
    background_of,
    blend,
    coverage,
    hard_rgb_blend,
    sigmoid_alpha_blend,
    softmax_rgb_blend,
    softmax_shares,
)
from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed
from ngp.compat.pytorch3d.renderer.lighting import Materials, PointLights, fused_lighting
from ngp.compat.pytorch3d.renderer.mesh.rasterizer import cameras_of
from ngp.compat.pytorch3d.renderer.mesh.shading import (
    batch_of,
    eyes_of,
    flat_shading,
    gouraud_shading,
    has_fused_textures,
    phong_shading,
)
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.mesh.renderer.blending import hard_shares, over_background
from ngp.mesh.renderer.shading import Model, shade

__all__ = [
    "BlendParams",
    "HardDepthShader",
    "HardFlatShader",
    "HardGouraudShader",
    "HardPhongShader",
    "ShaderBase",
    "SoftDepthShader",
    "SoftGouraudShader",
    "SoftPhongShader",
    "SoftSilhouetteShader",
    "TexturedSoftPhongShader",
    "hard_rgb_blend",
    "sigmoid_alpha_blend",
    "softmax_rgb_blend",
]


class ShaderBase(torch.nn.Module):
    _model: ClassVar[Model] = "phong"
    _soft: ClassVar[bool] = False

    def __init__(
        self,
        device: Device = "cpu",
        cameras: Any = None,
        lights: Any = None,
        materials: Any = None,
        blend_params: Any = None,
    ) -> None:
        super().__init__()
        self.cameras = cameras
        self.lights = PointLights(device=device) if lights is None else lights
        self.materials = Materials(device=device) if materials is None else materials
        self.blend_params = BlendParams() if blend_params is None else blend_params

    def to(self, device: Device) -> Self:  # type: ignore[override]
        for part in self.children():
            part.to(device)
        return self

    def forward(self, fragments: Fragments, meshes: Meshes, **kwargs: Any) -> Tensor:
        lights, materials, params = (
            kwargs.get(name, getattr(self, name))
            for name in ("lights", "materials", "blend_params")
        )
        cameras = self._cameras_for(fragments, kwargs)
        hits = packed(fragments, "bary_coords", *["zbuf", "dists"] * self._soft)
        if self._soft:
            shares = softmax_shares(hits, params, *_depth_range(cameras, kwargs))
        else:
            shares = hard_shares(hits)

        is_plain = has_fused_textures(meshes) and is_stock(meshes, "sample_textures")
        is_plain &= not (self._model == "flat" and meshes.has_own("faces"))
        if is_plain and (fused := fused_lighting(lights, materials)):
            batch, eyes = batch_of(meshes.native(fused[1]), hits), eyes_of(cameras, fragments)
            layer = shade(batch, hits, shares.weights, eyes.double(), [fused[0]], self._model)
            return over_background(layer, shares.alpha, background_of(params))

        scene = meshes, fragments, lights, cameras, materials
        if self._model == "gouraud":
            return blend(gouraud_shading(*scene), hits, shares, params)
        shading = flat_shading if self._model == "flat" else phong_shading
        return blend(shading(*scene, meshes.sample_textures(fragments)), hits, shares, params)

    def _get_cameras(self, **kwargs: Any) -> Any:
        return cameras_of(self, kwargs)

    def _cameras_for(self, fragments: Fragments, kwargs: dict[str, Any]) -> Any:
        """A shader that has none takes those that made the fragments."""
        used, _ = getattr(fragments, "_seen_by", (None, None))
        has_none = kwargs.get("cameras", self.cameras) is None and is_stock(self, "_get_cameras")
        return used if has_none and used is not None else self._get_cameras(**kwargs)


class HardPhongShader(ShaderBase):
    pass


class SoftPhongShader(ShaderBase):
    _soft = True


class HardGouraudShader(ShaderBase):
    _model = "gouraud"


class SoftGouraudShader(HardGouraudShader):
    _soft = True


class HardFlatShader(ShaderBase):
    _model = "flat"


TexturedSoftPhongShader = SoftPhongShader


class SoftSilhouetteShader(torch.nn.Module):
    def __init__(self, blend_params: Any = None) -> None:
        super().__init__()
        self.blend_params = BlendParams() if blend_params is None else blend_params

    def forward(self, fragments: Fragments, meshes: Meshes, **kwargs: Any) -> Tensor:
        alpha = coverage(fragments, kwargs.get("blend_params", self.blend_params))
        return pad(alpha, (3, 0), value=1)


class HardDepthShader(ShaderBase):
    """[N, H, W, 1], with zfar where there is no face."""

    def forward(self, fragments: Fragments, meshes: Meshes, **kwargs: Any) -> Tensor:
        _, far = _depth_range(self._cameras_for(fragments, kwargs), kwargs)
        hits = packed(fragments, "zbuf")
        is_hit = hits.nearest(torch.ones_like(hits.faces, dtype=torch.bool), False)
        far = far.to(hits.depths)[:, None, None]
        return torch.where(is_hit, hits.nearest(hits.depths), far)[..., None]


class SoftDepthShader(ShaderBase):
    """[N, H, W, 1]. From near to far, faces take their chance to cover a pixel until it is full."""

    def forward(self, fragments: Fragments, meshes: Meshes, **kwargs: Any) -> Tensor:
        _, far = _depth_range(self._cameras_for(fragments, kwargs), kwargs)
        if fragments.dists is None:
            raise InputError("SoftDepthShader needs the fragments' dists.")
        sigma = kwargs.get("blend_params", self.blend_params).sigma
        chances = (-fragments.dists / sigma).sigmoid() * (fragments.pix_to_face >= 0)
        filled = pad(chances.cumsum(3).clamp_max(1), (1, 0))
        depths = (filled.diff() * fragments.zbuf).sum(3, keepdim=True)
        return depths + (1 - filled[..., -1:]) * far.to(depths)[:, None, None, None]


def _depth_range(cameras: Any, kwargs: dict[str, Any]) -> tuple[Tensor, Tensor]:
    near, far = (
        as_float64(name, kwargs.get(name, getattr(cameras, name, default))).flatten()
        for name, default in (("znear", 1.0), ("zfar", 100.0))
    )
    return near, far
