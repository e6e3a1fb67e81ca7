"""pytorch3d.renderer.mesh.shader. These shade packed fragments, and make no dense tensor."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.blending import (
    BlendParams,
    background_of,
    coverage,
    softmax_shares,
)
from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed
from ngp.compat.pytorch3d.renderer.lighting import PointLights
from ngp.compat.pytorch3d.renderer.materials import Materials
from ngp.compat.pytorch3d.renderer.mesh.shading import batch_of, eyes_of
from ngp.compat.pytorch3d.structures import Meshes
from ngp.mesh.blending import hard_shares, over_background
from ngp.mesh.shading import Model, shade

__all__ = [
    "BlendParams",
    "HardFlatShader",
    "HardGouraudShader",
    "HardPhongShader",
    "ShaderBase",
    "SoftGouraudShader",
    "SoftPhongShader",
    "SoftSilhouetteShader",
    "TexturedSoftPhongShader",
]


class ShaderBase(torch.nn.Module):
    _model: ClassVar[Model] = "phong"
    _soft: ClassVar[bool] = False

    def __init__(
        self,
        device: torch.device | str = "cpu",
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

    def to(self, device: torch.device | str) -> Self:  # type: ignore[override]
        for part in self.children():
            part.to(device)
        return self

    def _get_cameras(self, **kwargs: Any) -> Any:
        return kwargs.get("cameras", self.cameras)

    def forward(self, fragments: Fragments, meshes: Meshes, **kwargs: Any) -> Tensor:
        cameras, lights, materials, params = (
            kwargs.get(name, getattr(self, name))
            for name in ("cameras", "lights", "materials", "blend_params")
        )
        hits, eyes = packed(fragments), eyes_of(cameras, fragments)
        if self._soft:
            limits = (
                kwargs.get(name, getattr(cameras, name, x))
                for name, x in (("znear", 1.0), ("zfar", 100.0))
            )
            shares = softmax_shares(hits, params, *limits)
        else:
            shares = hard_shares(hits)
        batch = batch_of(meshes.native(materials.native()), hits)
        layer = shade(batch, hits, shares.weights, eyes, [lights.native()], self._model)
        return over_background(layer, shares.alpha, background_of(params))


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
        alpha = coverage(packed(fragments), kwargs.get("blend_params", self.blend_params))
        return torch.nn.functional.pad(alpha, (3, 0), value=1)
