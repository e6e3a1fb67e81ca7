"""pytorch3d.renderer.mesh.shading: dense colours [N, H, W, K, C].

The fused kernel does the lighting where it can. Otherwise the lights' own methods do, and get the
shapes that the original gives them.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed
from ngp.compat.pytorch3d.renderer.lighting import fused_lighting, illumination
from ngp.compat.pytorch3d.renderer.mesh.rasterizer import for_each_image
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesVertex
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh import Fragments as Packed
from ngp.mesh import Mesh
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.shading import Model, apart, shade

__all__ = ["flat_shading", "gouraud_shading", "phong_shading"]


def phong_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any, texels: Tensor
) -> Tensor:
    light, highlight = _lighting(meshes, fragments, lights, cameras, materials, "phong")
    return light * texels + highlight


def flat_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any, texels: Tensor
) -> Tensor:
    light, highlight = _lighting(meshes, fragments, lights, cameras, materials, "flat")
    return light * texels + highlight


def gouraud_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any
) -> Tensor:
    hits, eyes = packed(fragments, "bary_coords"), eyes_of(cameras, fragments)
    if has_fused_textures(meshes) and (fused := fused_lighting(lights, materials)):
        return _fused_colors(meshes.native(fused[1]), hits, eyes, fused[0], "gouraud")
    if not isinstance(meshes.textures, TexturesVertex):
        raise InputError("Gouraud's shading needs the textures to be a TexturesVertex.")
    meshes = for_each_image(meshes, hits.shape[0])
    if len(meshes) > 1:
        owners = meshes.verts_packed_to_mesh_idx()
        lights, materials = (x.clone().gather_props(owners) for x in (lights, materials))
        eyes = eyes.expand(len(meshes), 3)[owners]
    points, normals = meshes.verts_packed(), meshes.verts_normals_packed()
    light, highlight = illumination(points, normals, lights, eyes, materials)
    colors = light * meshes.textures.verts_features_packed() + highlight
    return hits.dense(hits.interpolate(colors, meshes.faces_packed()), 0)


def has_fused_textures(meshes: Meshes) -> bool:
    return getattr(meshes.textures, "is_fused", lambda: False)()


def eyes_of(cameras: Any, fragments: Fragments) -> Tensor:
    """Cameras that made the fragments stand where they did then, by the R and T of that call."""
    used, pose = getattr(fragments, "_seen_by", (None, {}))
    if used is not None and (cameras is None or cameras is used):
        return used.get_camera_center(**pose)
    if cameras is None:
        raise InputError("Cameras must be specified, to the shader or to its forward pass.")
    return cameras.get_camera_center()


def batch_of(meshes: list[Mesh], hits: Packed) -> Batch:
    batch = Batch(meshes, hits.shape[0])
    if hits._projection and hits._projection.batch.first_faces == batch.first_faces:
        return batch
    if len(hits.faces) and (
        len(batch) != hits.shape[0] or hits.faces.max() >= batch.first_faces[-1]
    ):
        raise InputError("These fragments are of other meshes, with more faces or fewer images.")
    return batch


def _fused_colors(
    meshes: list[Mesh], hits: Packed, eyes: Tensor, light: Any, model: Model
) -> Tensor:
    colors = shade(batch_of(meshes, hits), apart(hits), None, eyes.double(), [light], model)
    return hits.dense(colors.view(-1, 4)[:, :3], 0)


def _lighting(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any, model: Model
) -> tuple[Tensor, Tensor]:
    """What multiplies the texels, and the highlight that is added."""
    hits, eyes = packed(fragments, "bary_coords"), eyes_of(cameras, fragments)
    fused = fused_lighting(lights, materials)
    if fused and not (model == "flat" and meshes.has_own("faces")):
        (lamp, material), bare = fused, meshes.native()
        light, highlight = (
            _fused_colors([x.replace(materials=[part]) for x in bare], hits, eyes, lamp, model)
            for part in (replace(material, ambient=0.0, specular=0.0), replace(material, color=0.0))
        )
        # Apart from the rest, since it also falls on the texels of empty layers.
        glow, ambient = (torch.as_tensor(x).to(light) for x in (lamp.ambient, material.ambient))
        return light + (glow * ambient).expand(len(light), 3)[:, None, None, None], highlight

    meshes = for_each_image(meshes, hits.shape[0])
    verts, faces = meshes.verts_packed(), meshes.faces_packed()
    if model == "flat":
        rows = [x[hits.faces] for x in (verts[faces].mean(1), meshes.faces_normals_packed())]
    else:
        rows = [hits.interpolate(x, faces) for x in (verts, meshes.verts_normals_packed())]
    points, normals = (hits.dense(x, 0) for x in rows)
    return illumination(points, normals, lights, eyes, materials)
