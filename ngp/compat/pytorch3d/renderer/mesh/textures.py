"""pytorch3d.renderer.mesh.textures."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.lists import Lists, Tensors, as_items, item_of, padded
from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed
from ngp.compat.pytorch3d.renderer.mesh.shading import dense_colors
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh import Material, Texture
from ngp.ops.checks import check_choice

__all__ = ["TexturesBase", "TexturesUV", "TexturesVertex"]

_WRAPS: dict[str, Any] = {"border": "clamp", "reflection": "mirror", "zeros": "zero"}


class TexturesBase(Lists):
    def looks(self, item: int, n_vertices: int, n_faces: int, material: Material) -> dict[str, Any]:
        """The arguments of `ngp.mesh.Mesh` that give it an item's look, without the padding."""
        raise NotImplementedError

    def identity(self, item: int) -> tuple[int, ...]:
        """The same for items that hold the same tensors."""
        members = (getattr(self, name) for name in self._names)
        return tuple(id(x[item]) if isinstance(x, list) else item for x in members if x is not None)

    def sample_on(self, meshes: Meshes, fragments: Fragments) -> Tensor:
        eyes = torch.zeros(1, 3, device=meshes.device)
        return dense_colors(meshes.native(Material()), packed(fragments), eyes, [], "unlit")

    def join_batch(self, textures: Sequence["TexturesBase"]) -> Self:
        if any(type(other) is not type(self) for other in textures):
            raise InputError("textures to be joined must all be of one kind")
        joined = copy(self)
        for name in self._names:
            if getattr(self, name) is not None:
                setattr(
                    joined, name, [x for part in (self, *textures) for x in getattr(part, name)]
                )
        return joined


class TexturesVertex(TexturesBase):
    _names = ("_features",)

    def __init__(self, verts_features: Tensors) -> None:
        self._features = as_items("verts_features", verts_features, 2)

    def verts_features_list(self) -> list[Tensor]:
        return list(self._features)

    def verts_features_padded(self) -> Tensor:
        return self._padded("_features")

    _verts_features_padded = property(
        verts_features_padded, lambda self, x: setattr(self, "_features", x)
    )

    def verts_features_packed(self) -> Tensor:
        return torch.cat(self.verts_features_list())

    def looks(self, item: int, n_vertices: int, n_faces: int, material: Material) -> dict[str, Any]:
        colors = self._features[item][:n_vertices]
        return {"colors": colors if n_vertices else colors.reshape(0, 3), "materials": [material]}

    def sample_on(self, meshes: Meshes, fragments: Fragments) -> Tensor:
        """With any number of channels."""
        features = [
            x[: len(verts)] for x, verts in zip(self._features, meshes.verts_list(), strict=True)
        ]
        hits = packed(fragments)
        return hits.dense(hits.interpolate(torch.cat(features), meshes.faces_packed()), 0)


class TexturesUV(TexturesBase):
    _names = ("_maps", "_faces_uvs", "_verts_uvs", "_maps_ids")

    def __init__(
        self,
        maps: Tensors,
        faces_uvs: Tensors,
        verts_uvs: Tensors,
        *,
        maps_ids: Tensors | None = None,
        padding_mode: str = "border",
        align_corners: bool = True,
        sampling_mode: str = "bilinear",
    ) -> None:
        check_choice("padding_mode", padding_mode, tuple(_WRAPS))
        check_choice("sampling_mode", sampling_mode, ("bilinear", "nearest"))
        self._maps = as_items("maps", maps, 3 if maps_ids is None else 4)
        self._verts_uvs = as_items("verts_uvs", verts_uvs, 2)
        self._faces_uvs = as_items("faces_uvs", faces_uvs, 2)
        self._maps_ids = None if maps_ids is None else as_items("maps_ids", maps_ids, 1)
        if not len(self._maps) == len(self._faces_uvs) == len(self._verts_uvs):
            raise InputError("maps, faces_uvs and verts_uvs must have one batch size")
        # A corner without a UV has -1, which the original reads as the last.
        self._faces_uvs = [
            torch.where(faces == -1, len(uvs) - 1, faces)
            if len(faces) and faces.min() < 0
            else faces
            for faces, uvs in zip(self._faces_uvs, self._verts_uvs, strict=True)
        ]
        self.padding_mode, self.align_corners, self.sampling_mode = (
            padding_mode,
            align_corners,
            sampling_mode,
        )

    def maps_list(self) -> list[Tensor]:
        return list(self._maps)

    def faces_uvs_list(self) -> list[Tensor]:
        return list(self._faces_uvs)

    def verts_uvs_list(self) -> list[Tensor]:
        return list(self._verts_uvs)

    def maps_padded(self) -> Tensor:
        return self._padded("_maps")

    # Programs assign to this, though it is private.
    _maps_padded = property(maps_padded, lambda self, maps: setattr(self, "_maps", maps))

    def faces_uvs_padded(self) -> Tensor:
        return padded(self._faces_uvs)

    def verts_uvs_padded(self) -> Tensor:
        return self._padded("_verts_uvs")

    def looks(self, item: int, n_vertices: int, n_faces: int, material: Material) -> dict[str, Any]:
        ids = None if self._maps_ids is None else self._maps_ids[item][:n_faces]
        options: Any = _WRAPS[self.padding_mode], self.sampling_mode, self.align_corners
        pictures = [item_of(self._maps, item)] if ids is None else list(self._maps[item])
        uv_faces = self._faces_uvs[item]
        return {
            "uvs": self._verts_uvs[item],
            "uv_faces": uv_faces if len(uv_faces) == n_faces else uv_faces[:n_faces],
            "materials": [replace(material, texture=Texture(x, *options)) for x in pictures],
            "face_materials": ids,
        }
