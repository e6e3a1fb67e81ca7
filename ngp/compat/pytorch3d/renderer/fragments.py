"""Fragments that stay packed, unless something reads their dense tensors."""

from typing import Any

import torch
from torch import Tensor

from ngp.maths.packing import pack
from ngp.mesh import Fragments as Packed

_MEMBERS = ("pix_to_face", "zbuf", "bary_coords", "dists")


class Fragments:
    """Each member is [N, H, W, K, ...], with -1 in the empty layers."""

    pix_to_face: Tensor
    zbuf: Tensor
    bary_coords: Tensor
    dists: Tensor

    _packed: Packed | None = None
    _seen_by: tuple[Any, Tensor | None] = (None, None)  # the cameras, and where they stood

    def __init__(
        self, pix_to_face: Tensor, zbuf: Tensor, bary_coords: Tensor, dists: Tensor
    ) -> None:
        vars(self).update(zip(_MEMBERS, (pix_to_face, zbuf, bary_coords, dists), strict=True))

    @classmethod
    def from_packed(cls, hits: Packed, cameras: Any, eyes: Tensor) -> "Fragments":
        fragments = cls.__new__(cls)
        fragments._packed, fragments._seen_by = hits, (cameras, eyes)
        return fragments

    def __getattr__(self, name: str) -> Tensor:
        if name not in _MEMBERS or (hits := self._packed) is None:
            raise AttributeError(f"Fragments has no '{name}'")
        with torch.enable_grad():  # It is kept for later readers, who may want gradients.
            if name == "dists":
                values = hits.distances / pixels_per_unit(hits.shape) ** 2
            else:
                values = {"zbuf": hits.depths, "bary_coords": hits.barycentrics}.get(
                    name, hits.faces.long()
                )
            setattr(self, name, hits.dense(values))
        return vars(self)[name]

    def detach(self) -> "Fragments":
        return Fragments(*(getattr(self, name).detach() for name in _MEMBERS))


def pixels_per_unit(shape: tuple[int, ...]) -> float:
    """Of NDC, in pictures [N, H, W, ...]."""
    return min(shape[1:3]) / 2


def packed(fragments: Any) -> Packed:
    """A dense member that has been handed out may have been edited, so those then count."""
    known = getattr(fragments, "_packed", None)
    if known is not None and not vars(fragments).keys() & {*_MEMBERS}:
        return known
    n, height, width, n_layers = shape = fragments.pix_to_face.shape
    places = (fragments.pix_to_face.flatten() >= 0).nonzero()[:, 0]
    faces, depths, barycentrics, distances = (
        getattr(fragments, name).flatten(0, 3)[places] for name in _MEMBERS
    )
    hits = pack(places // n_layers, faces, n * height * width)
    distances = distances * pixels_per_unit(shape) ** 2
    return Packed((n, height, width), n_layers, *hits, barycentrics, depths, distances)
