"""Fragments that stay packed, unless something reads their dense tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ngp.mesh import Fragments as Packed

_MEMBERS = ("pix_to_face", "zbuf", "bary_coords", "dists")


@dataclass(eq=False, repr=False)
class Fragments:
    """Each member is [N, H, W, K, ...], with -1 in the empty layers."""

    pix_to_face: Tensor
    zbuf: Tensor
    bary_coords: Tensor
    dists: Tensor

    @classmethod
    def from_packed(
        cls, hits: Packed, cameras: Any = None, pose: Mapping[str, Any] | None = None
    ) -> "Fragments":
        """`pose` is the R and T that stood in for the cameras' own."""
        fragments = cls.__new__(cls)
        vars(fragments).update(_packed=hits, _seen_by=(cameras, pose))
        return fragments

    def __getattr__(self, name: str) -> Tensor:
        if name not in _MEMBERS or (hits := vars(self).get("_packed")) is None:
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
        members = (getattr(self, name) for name in _MEMBERS)
        detached: Any = [x if x is None else x.detach() for x in members]
        return Fragments(*detached)


@dataclass(frozen=True, eq=False)
class _WithGaps(Packed):
    """From dense tensors, in which a program may have emptied a layer before a full one."""

    places: Tensor = field(kw_only=True)

    def layers(self) -> Tensor:
        return self.places % self.n_layers


def pixels_per_unit(shape: tuple[int, ...]) -> float:
    """Of NDC, in pictures [N, H, W, ...]."""
    return min(shape[1:3]) / 2


def packed(fragments: Any, *needed: str) -> Packed:
    """A dense member that has been handed out may have been edited, so those then count.

    Programs leave placeholders in members that are not `needed`, so those become zeros.
    """
    known = getattr(fragments, "_packed", None)
    if known is not None and not vars(fragments).keys() & {*_MEMBERS}:
        return known
    n, height, width, n_layers = shape = fragments.pix_to_face.shape
    is_hit = (fragments.pix_to_face >= 0).flatten(0, 2)
    places = is_hit.flatten().nonzero()[:, 0]

    def read(name: str, *row: int) -> Tensor:
        if name not in needed:
            return torch.zeros(len(places), *row, device=places.device)
        values = getattr(fragments, name).flatten(0, 3)[places]
        return values if values.is_floating_point() else values.float()

    return _WithGaps(
        (n, height, width),
        n_layers,
        torch.nn.functional.pad(is_hit.sum(1).cumsum(0), (1, 0)).int(),
        (places // n_layers).int(),
        fragments.pix_to_face.flatten()[places].int(),
        read("bary_coords", 3),
        read("zbuf"),
        read("dists") * pixels_per_unit(shape) ** 2,
        places=places,
    )
