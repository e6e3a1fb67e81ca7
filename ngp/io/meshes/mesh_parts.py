"""What the readers and writers of mesh formats share."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.memory_budget import check_expansion
from ngp.io.files.repairs import Repairs
from ngp.io.images.codec import read_header, read_image
from ngp.io.paths import PathResolver, normalize_path
from ngp.mesh.materials import Material
from ngp.mesh.mesh import Mesh, uv_faces_of
from ngp.mesh.per_image import numbers, triples

_T = TypeVar("_T")

MISSING_TEXTURES = "did without textures that are missing"
BYTES_PER_TEXEL = 16  # Three floats, and the decoded bytes that they are made from.
# A side of a texture may grow to this, or to twice its length, to stand in for a way of wrapping.
_UNROLLED_SIDE = 4096


class Source:
    """A mesh file that is being read: the files beside it, and the memory that they ask for."""

    def __init__(self, path: Path, n_bytes: int) -> None:
        self.path, self.repairs = path, Repairs(path)
        self.n_stored, self._n_reserved = n_bytes, 0
        self._images: dict[Path | None, Tensor | None] = {None: None}
        self._resolvers: dict[Path, PathResolver] = {}

    def reserve(self, n_bytes: int, what: str) -> None:
        """To be called before memory is taken on the word of a count in the file."""
        self._n_reserved += n_bytes
        check_expansion(f"{self.path}: with {what} it", self._n_reserved, self.n_stored)

    def find(self, listed: str, folder: Path | None = None) -> Path | None:
        """A file that it names, also where that was moved beside it or into `textures`."""
        folder = folder or self.path.parent
        resolver = self._resolvers.setdefault(folder, PathResolver(folder, self.repairs))
        name = normalize_path(listed.strip('"'))
        if os.path.isabs(name) and os.path.isfile(name):
            return Path(name)
        parts = re.sub(r"^([A-Za-z]:)?/", "", name).split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        tried = [*tails, f"textures/{parts[-1]}"] if parts[-1] else []
        return next(filter(None, map(resolver.find, tried)), None)

    def find_texture(self, listed: str, folder: Path | None = None) -> Path | None:
        if (found := self.find(listed, folder)) is None:
            self.repairs.note(MISSING_TEXTURES, listed)
        return found

    def texture(self, path: Path | None) -> Tensor | None:
        """[H, W, 3] floats, or None with a note."""
        if path is not None and path not in self._images:
            self._images[path] = None
            if header := self._try(read_header, path):
                width, height = header.size
                self.n_stored += path.stat().st_size
                self.reserve(width * height * BYTES_PER_TEXEL, f"the {width}x{height} {path.name}")
                if (image := self._try(read_image, path)) is not None:
                    self._images[path] = image[..., :3] / 255
        return self._images[path]

    def _try(self, read: Callable[[Path], _T], path: Path) -> _T | None:
        try:
            return read(path)
        except InputError as error:
            self.repairs.note("did without textures that cannot be read", str(error))
            return None


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if data.startswith((b"\x1f\x8b\x08", b"PK\x03\x04")):
        raise InputError(f"{path} is a gzip or ZIP archive. Unpack it first.")
    return data


def as_tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    exact = np.float64 if dtype.is_floating_point else np.int64
    return torch.from_numpy(np.array(values, dtype=exact, order="C")).to(dtype)


def as_array(values: Tensor) -> NDArray[Any]:
    return (values.double() if values.is_floating_point() else values.long()).detach().cpu().numpy()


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
    if mesh.uvs is None or any(x is not None for x in (mesh.uv_faces, mesh.colors, mesh.normals)):
        return mesh
    _, firsts, places = np.unique(
        mesh.vertices.numpy(), axis=0, return_index=True, return_inverse=True
    )
    rows = torch.from_numpy(firsts.argsort().argsort()[places.ravel()])
    return mesh.replace(
        vertices=mesh.vertices[np.sort(firsts)], faces=rows[mesh.faces], uv_faces=mesh.faces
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
