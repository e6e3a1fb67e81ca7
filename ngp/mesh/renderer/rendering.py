"""Pictures of meshes."""

from collections.abc import Sequence
from typing import get_args

from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.mesh.mesh import Mesh
from ngp.mesh.per_image import PerImage
from ngp.mesh.renderer.antialias import antialias as smooth_outlines
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.blending import Soft, hard_shares, over_background, soft_alpha, soft_shares
from ngp.mesh.renderer.lights import Light
from ngp.mesh.renderer.projection import Viewpoints
from ngp.mesh.renderer.rasterizer import RasterSettings, rasterize, rasterize_batch
from ngp.mesh.renderer.shading import Model, shade
from ngp.ops.checks import check_choice
from ngp.ops.core.single_use import guarded


def render(
    meshes: Mesh | Sequence[Mesh],
    cameras: Cameras,
    *,
    light: Light | Sequence[Light] | None = None,
    shading: Model | None = None,
    background: str | PerImage = "white",
    soft: Soft | None = None,
    antialias: bool = False,
    cull_backfaces: bool = False,
    near: float | None = None,
) -> Tensor:
    """Pictures [N, H, W, 4] float32 on the meshes' device: colour over the background, and alpha.

    They show one mesh from N cameras, N meshes from one, or each mesh from its own. Gradients reach
    vertices, colours, UVs, textures, materials, lights, cameras and the background. For the
    outlines to have any, give `soft` or `antialias`.

    Args:
        light: One or several.
        shading: "unlit", "flat", "gouraud" or "phong". By default "phong" if there is a light.
        background: "white", "black", a colour [3] or [N, 3], a picture [H, W, 3] or [N, H, W, 3],
            or "transparent" for straight RGBA.
        soft: Blur the faces, and blend those that a pixel sees.
        antialias: Smooth the outlines of a hard picture.
        cull_backfaces, near: As in `RasterSettings`.
    """
    lights = [] if light is None else list(light) if isinstance(light, Sequence) else [light]
    model = shading or ("unlit" if light is None else "phong")
    check_choice("shading", model, get_args(Model))
    if model != "unlit" and light is None:
        raise InputError(f"{model} shading needs a light, such as light=PointLight([0, 2, 3])")
    if soft and antialias:
        raise InputError("antialias is for hard pictures: give it or soft, not both")

    viewpoints = Viewpoints.of(cameras)
    batch = Batch(meshes, len(cameras))
    fragments = rasterize_batch(batch, viewpoints, _settings(soft, cull_backfaces, near))
    shares = (
        soft_shares(fragments, soft.sigma, soft.softness, soft.far)
        if soft
        else hard_shares(fragments)
    )
    layer = shade(batch, fragments, shares.weights, viewpoints.eyes, lights, model)
    if antialias:
        layer = smooth_outlines(layer, fragments, cull_backfaces)
    return over_background(layer, shares.alpha, background)


def silhouettes(
    meshes: Mesh | Sequence[Mesh],
    cameras: Cameras,
    soft: Soft | None = None,
    *,
    cull_backfaces: bool = False,
    near: float | None = None,
) -> Tensor:
    """The alpha [N, H, W] of `render` alone: soft, or else antialiased."""
    fragments = rasterize(meshes, cameras, _settings(soft, cull_backfaces, near))
    if soft is None:
        hard = fragments.nearest(1 + 0 * fragments.depths[:, None])
        alpha = smooth_outlines(hard, fragments, cull_backfaces)
    else:
        alpha = soft_alpha(fragments, soft.sigma)
    return guarded(alpha[..., 0], "mesh renderer")


def _settings(soft: Soft | None, cull_backfaces: bool, near: float | None) -> RasterSettings:
    if soft is None:
        return RasterSettings(cull_backfaces=cull_backfaces, near=near)
    if not isinstance(soft, Soft):
        raise TypeError(f"soft must be an ngp.mesh.Soft, such as Soft(), got {soft!r}")
    return RasterSettings(soft.blur_radius, soft.n_layers, cull_backfaces, near)
