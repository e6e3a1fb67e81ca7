"""Between a `Mesh` and what files can hold: arrays, UVs, and the ways in which textures wrap."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike, as_float64
from ngp.io.images.color_profiles import linear_from_srgb
from ngp.mesh.materials import Material
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.per_image import numbers, triples

# A side of a texture may grow to this, or to twice its length, to stand in for a way of wrapping.
_UNROLLED_SIDE = 4096


def as_tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    exact = np.float64 if dtype.is_floating_point else np.int64
    return torch.from_numpy(np.array(values, dtype=exact, order="C")).to(dtype)


def as_array(values: Tensor) -> NDArray[Any]:
    return (values.double() if values.is_floating_point() else values.long()).detach().cpu().numpy()


def to_linear(shown: Tensor) -> Tensor:
    return torch.from_numpy(linear_from_srgb(as_array(shown).clip(0, 1)))


def far_origin(mesh: Mesh) -> Tensor:
    """[3], from where a file of float32 measures: the middle of a float64 mesh, or else 0."""
    low, high = mesh.vertices.double().aminmax(dim=0)
    return (low + high) / 2 * (mesh.vertices.dtype == torch.float64)


def onto_y(up: TensorLike) -> Tensor:
    """The least rotation [3, 3] that takes `up` to the up of glTF and USD, which is y."""
    from scipy.spatial.transform import Rotation

    up = as_float64("up", up).detach().cpu()
    if up.shape != (3,) or not 0 < up.norm() < math.inf:
        raise InputError(f"up must be three finite numbers, not all 0, got {up.tolist()}")
    return torch.from_numpy(Rotation.align_vectors([[0, 1, 0]], [up.tolist()])[0].as_matrix())


def plain_values(material: Material) -> tuple[Tensor, Tensor, float]:
    """Its colour, its specular colour and its shininess, which must not differ by image."""
    color, specular = (
        triples(f"a stored material's {name}", getattr(material, name), 1)[0].cpu()
        for name in ("color", "specular")
    )
    return color, specular, float(numbers("a stored material's shininess", material.shininess, 1))


def face_materials_of(mesh: Mesh) -> Tensor:
    return (
        torch.zeros_like(mesh.faces[:, 0]) if mesh.face_materials is None else mesh.face_materials
    )


def uvs_of_material(mesh: Mesh, number: int) -> Tensor:
    """[N, 2], at the corners of its faces."""
    assert mesh.uvs is not None
    return mesh.uvs[uv_faces_of(mesh)[face_materials_of(mesh) == number].flatten().long()]


def leaves_texture(uvs: Tensor) -> bool:
    return bool(((uvs < 0) | (uvs > 1)).any())


def welded(mesh: Mesh) -> Mesh:
    """Joins vertices that were split only for their UVs, so that shading has no seams."""
    if mesh.uvs is None or mesh.uv_faces is not None or mesh.colors is not None:
        return mesh
    keys = mesh.vertices if mesh.normals is None else torch.cat([mesh.vertices, mesh.normals], 1)
    _, firsts, places = np.unique(keys.numpy(), axis=0, return_index=True, return_inverse=True)
    rows, kept = torch.from_numpy(firsts.argsort().argsort()[places.ravel()]), np.sort(firsts)
    return mesh.replace(
        vertices=mesh.vertices[kept],
        faces=rows[mesh.faces],
        normals=None if mesh.normals is None else mesh.normals[kept],
        uv_faces=mesh.faces,
    )


def moved_uvs(
    uvs: Tensor, uv_faces: Tensor, face_materials: Tensor, moves: Sequence[Sequence[float]]
) -> tuple[Tensor, Tensor]:
    """Each material's UVs scaled and then shifted, by its (scale u, scale v, shift u, shift v)."""
    if all(tuple(move) == (1, 1, 0, 0) for move in moves):
        return uvs, uv_faces
    n = len(uvs)
    pairs, uv_faces = (face_materials.long()[:, None] * n + uv_faces).unique(return_inverse=True)
    scales, shifts = uvs.new_tensor(moves)[pairs // n].split(2, dim=1)
    return uvs[pairs % n] * scales + shifts, uv_faces


def with_moved_uvs(mesh: Mesh, moves: Sequence[Sequence[float]]) -> Mesh:
    if mesh.uvs is None:
        return mesh
    uvs, uv_faces = moved_uvs(mesh.uvs, uv_faces_of(mesh), face_materials_of(mesh), moves)
    return mesh.replace(uvs=uvs, uv_faces=uv_faces)


def unrolled(
    image: Tensor, wraps: Sequence[str], uvs: Tensor
) -> tuple[Tensor, tuple[float, ...]] | None:
    """An image that shows, when it repeats, what this one shows at `uvs` with a wrap for u and v.

    Also the move of the UVs, as `moved_uvs` takes it. None if it would be too large.
    """
    image, scales, shifts = image.flip(0), [1.0, 1.0], [0.0, 0.0]
    for axis, wrap in enumerate(wraps):
        n, (low, high) = image.shape[1 - axis], map(float, uvs[:, axis].aminmax())
        if wrap == "repeat" or 0 <= low <= high <= 1:
            continue
        if wrap == "mirror":
            texels = torch.arange(2 * n)
            shown = torch.minimum(texels, 2 * n - 1 - texels)
        elif (high - low) * n <= max(2 * n, _UNROLLED_SIDE):
            texels = torch.arange(math.floor(low * n) - 1, math.ceil(high * n) + 1)
            shown = texels.clamp(0, n - 1)
        else:
            return None
        image = image.index_select(1 - axis, shown)
        if wrap == "zero":
            image.index_fill_(1 - axis, (texels != shown).nonzero()[:, 0], 0)
        scales[axis], shifts[axis] = n / len(texels), -int(texels[0]) / len(texels)
    return image.flip(0), (*scales, *shifts)


def with_plain_textures(mesh: Mesh, wraps: Sequence[str]) -> Mesh:
    """A mesh that looks the same in a format that has only these wraps and no `align_corners`."""
    if mesh.uvs is None:
        return mesh
    materials, moves = [], []
    for number, material in enumerate(mesh.materials):
        scale, shift = torch.ones(2), torch.zeros(2)
        if texture := material.texture:
            if texture.align_corners:
                size = torch.tensor(texture.image.shape[1::-1])
                scale, shift = 1 - 1 / size, 0.5 / size
            uvs = uvs_of_material(mesh, number) * scale + shift
            wanted = texture.wrap not in wraps and leaves_texture(uvs)
            if wanted and (found := unrolled(texture.image, [texture.wrap] * 2, uvs)):
                more_scale, more_shift = torch.tensor(found[1]).split(2)
                scale, shift = scale * more_scale, shift * more_scale + more_shift
                texture = replace(texture, image=found[0], wrap="repeat")
            material = replace(material, texture=replace(texture, align_corners=False))
        materials.append(material)
        moves.append([*scale.tolist(), *shift.tolist()])
    return with_moved_uvs(mesh.replace(materials=materials), moves)
