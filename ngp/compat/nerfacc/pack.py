"""Between nerfacc's two descriptions of packed samples and our offsets."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.volume import offsets_of


def pack_info(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    return packed_info_of(offsets_of(ray_indices, n_rays)).to(ray_indices.dtype)


def packed_info_of(offsets: Tensor) -> Tensor:
    return torch.stack([offsets[:-1], offsets.diff()], dim=1)


def offsets_from(
    packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None = None
) -> Tensor | None:
    """None if the samples are dense."""
    if packed_info is None:
        return None if ray_indices is None else offsets_of(ray_indices, n_rays)
    if packed_info.ndim != 2 or packed_info.shape[1] != 2 or packed_info.is_floating_point():
        found = f"{packed_info.dtype} {list(packed_info.shape)}"
        raise InputError(f"packed_info must be integers of shape [R, 2], got {found}")
    starts, counts = packed_info.unbind(1)
    offsets = pad(counts.cumsum(0), (1, 0))
    if not torch.compiler.is_compiling() and ((starts != offsets[:-1]) & (counts > 0)).any():
        raise InputError("in packed_info, each ray must start where the one before it ends")
    return offsets
