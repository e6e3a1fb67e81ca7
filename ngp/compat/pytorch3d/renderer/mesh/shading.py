"""pytorch3d.renderer.mesh.shading: dense colours [N, H, W, K, 3], for users' own shaders."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh import Fragments as Packed
from ngp.mesh import Mesh
from ngp.mesh.batch import Batch
from ngp.mesh.shading import Model, apart, shade

__all__ = ["flat_shading", "gouraud_shading", "phong_shading"]


def phong_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any, texels: Tensor
) -> Tensor:
    return _lit(meshes, fragments, lights, cameras, materials, texels, "phong")


def flat_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any, texels: Tensor
) -> Tensor:
    return _lit(meshes, fragments, lights, cameras, materials, texels, "flat")


def gouraud_shading(
    meshes: Meshes, fragments: Fragments, lights: Any, cameras: Any, materials: Any
) -> Tensor:
    eyes = eyes_of(cameras, fragments)
    return dense_colors(
        meshes.native(materials.native()), packed(fragments), eyes, [lights.native()], "gouraud"
    )


def eyes_of(cameras: Any, fragments: Fragments) -> Tensor:
    """Cameras that made the fragments stand where they did then, by the R and T of that call."""
    used, eyes = getattr(fragments, "_seen_by", (None, None))
    if eyes is not None and (cameras is None or cameras is used):
        return eyes
    if cameras is None:
        raise InputError("Cameras must be given, to the shader or to its forward pass.")
    return cameras.get_camera_center()


def batch_of(meshes: list[Mesh], hits: Packed) -> Batch:
    batch = Batch(meshes, hits.shape[0])
    if len(hits.faces) and (
        len(batch) != hits.shape[0] or hits.faces.max() >= batch.first_faces[-1]
    ):
        raise InputError("These fragments are of other meshes, with more faces or fewer images.")
    return batch


def dense_colors(
    meshes: list[Mesh], hits: Packed, eyes: Tensor, lights: list[Any], model: Model
) -> Tensor:
    colors = shade(batch_of(meshes, hits), apart(hits), None, eyes, lights, model)
    return hits.dense(colors.view(-1, 4)[:, :3], 0)


def _lit(
    meshes: Meshes,
    fragments: Fragments,
    lights: Any,
    cameras: Any,
    materials: Any,
    texels: Tensor,
    model: Model,
) -> Tensor:
    hits, eyes, bare, material = (
        packed(fragments),
        eyes_of(cameras, fragments),
        meshes.native(),
        materials.native(),
    )
    light, highlight = (
        dense_colors(
            [x.replace(materials=[part]) for x in bare], hits, eyes, [lights.native()], model
        )
        for part in (replace(material, specular=0.0), replace(material, color=0.0))
    )
    return light * texels + highlight
