"""A batch's textures as one array of texels, and the mipmap level of each fragment."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ngp.errors import InputError
from ngp.mesh.materials import Texture
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.topology import Topology
from ngp.native.inputs import WRAPS


def texture_inputs(batch: Batch, fragments: Fragments, face_finishes: Tensor) -> dict[str, Any]:
    """The members of `Shading` that concern textures. A texture that images share is not copied."""
    given = [material.texture for mesh in batch.meshes for material in mesh.materials]
    if not any(given):
        return {"uvs": None, "texels": None}
    white = Texture(batch.like.new_ones(1, 1, 3))
    texels, maps, spans = _pack([texture or white for texture in given], batch.like)

    parts = batch.each(
        lambda mesh: batch.like.new_zeros(1, 2) if mesh.uvs is None else mesh.uvs.to(batch.like)
    )
    uvs = parts[0] if len(parts) == 1 else torch.cat(parts)
    uv_corners = batch.joined(_uv_corners, [len(part) for part in parts])
    inputs = {
        "uvs": uvs,
        "uv_corners": uv_corners,
        "texels": texels,
        "maps": maps,
        "finish_maps": spans[:, 0],
    }
    if fragments._projection and any(texture and texture.filter == "mipmap" for texture in given):
        first, n_smaller = spans[face_finishes[fragments.faces]].unbind(1)
        corners = uvs.detach()[uv_corners[fragments.faces]] * maps[first, None, 1:3]
        levels = _footprints(fragments, corners).log2().nan_to_num(0).clamp_min(0)
        inputs["levels"] = levels.minimum(n_smaller)
    return inputs


def _uv_corners(mesh: Mesh) -> Tensor:
    if mesh.uvs is None:
        return torch.zeros_like(mesh.faces, dtype=torch.int32)
    return Topology.of(uv_faces_of(mesh), len(mesh.uvs), "uv_faces").corners


def _pack(textures: Sequence[Texture], like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The texels, the table of maps, and for each texture its first map and how many follow it."""
    pictures: list[Tensor] = []
    maps: list[tuple[int, ...]] = []
    spans, n_texels = {}, 0
    keys = [(id(x.image), x.wrap, x.filter, x.align_corners) for x in textures]
    for key, texture in dict(zip(keys, textures, strict=True)).items():
        first = len(maps)
        options = (
            WRAPS.index(texture.wrap),
            texture.filter == "nearest",
            bool(texture.align_corners),
        )
        for picture in _pyramid(texture.image.to(like), texture.filter == "mipmap"):
            maps.append((n_texels, picture.shape[1], picture.shape[0], *options))
            pictures.append(picture.reshape(-1, 3))
            n_texels += len(pictures[-1])
        spans[key] = first, len(maps) - 1 - first
    if n_texels >= 2**31:
        raise InputError("a batch may have 2^31 - 1 texels. Render fewer meshes at once.")
    return (
        pictures[0] if len(pictures) == 1 else torch.cat(pictures),
        like.new_tensor(maps, dtype=torch.int32),
        like.new_tensor([spans[key] for key in keys], dtype=torch.int32),
    )


def _pyramid(picture: Tensor, whole: bool) -> Iterator[Tensor]:
    yield picture
    while whole and max(picture.shape[:2]) > 1:
        size = max(1, picture.shape[0] // 2), max(1, picture.shape[1] // 2)
        picture = adaptive_avg_pool2d(picture[None].permute(0, 3, 1, 2), size)[0].permute(1, 2, 0)
        yield picture


def _footprints(fragments: Fragments, texel_corners: Tensor) -> Tensor:
    """How many texels a step to the next column or row crosses, whichever is more."""
    projection = fragments._projection
    assert projection is not None
    corners = projection.homogeneous()[projection.batch.corners[fragments.faces]]
    point = (corners * fragments.barycentrics.detach()[..., None]).sum(1, keepdim=True)
    spokes = corners[:, 1:] - corners[:, :1]
    # How the pixel moves with the second and the third barycentric. Its inverse takes it back.
    moves = (spokes[..., :2] - point[..., :2] / point[..., 2:] * spokes[..., 2:]) / point[..., 2:]
    (a, b), (c, d) = (move.split(1, dim=1) for move in moves.unbind(1))
    first, second = (texel_corners[:, 1:] - texel_corners[:, :1]).unbind(1)
    steps = torch.stack([d * first - b * second, a * second - c * first]) / (a * d - b * c)
    return steps.square().sum(2).amax(0).sqrt()
