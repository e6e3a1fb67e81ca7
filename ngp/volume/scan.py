"""Running sums and products along rays, and what volume rendering makes of them.

With `offsets` [R + 1], values are packed as [S] and ray r has those from `offsets[r]` to
`offsets[r + 1]`. Without, they are dense, and a ray is the last dimension. Results are float32 or
float64, and have derivatives of every order.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.ops.checks import as_input, check_device
from ngp.ops.volume.scan import scan


def sum_before(values: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The sum of the ray's earlier values."""
    values = _checked(values, offsets)
    if offsets is None:
        return pad(values, (1, 0))[..., :-1].cumsum(dim=-1)
    return scan(offsets, None, values)


def product_before(values: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The product of the ray's earlier values. Its gradient is right where some are zero too."""
    values = _checked(values, offsets)
    if offsets is None:
        return pad(values, (1, 0), value=1.0)[..., :-1].cumprod(dim=-1)
    return scan(offsets, values, None, initial=1.0)


def attenuate(
    densities: Tensor, lengths: Tensor, offsets: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each sample's transmittance and alpha. An infinite density is opaque."""
    densities = as_input("densities", densities, lengths.shape, lengths)
    thickness = densities.clamp_max(torch.finfo(densities.dtype).max) * lengths
    return torch.exp(-sum_before(thickness, offsets)), -torch.expm1(-thickness)


def offsets_of(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    """The offsets of samples with sorted `ray_indices` [S]. By default the last ray has one."""
    if ray_indices.ndim != 1 or ray_indices.is_floating_point():
        found = f"{ray_indices.dtype} {list(ray_indices.shape)}"
        raise InputError(f"ray_indices must be integers of shape [S], got {found}")
    if n_rays is None:
        n_rays = int(ray_indices.max()) + 1 if len(ray_indices) else 0
    ray_indices = ray_indices.contiguous()
    offsets = torch.searchsorted(ray_indices, torch.arange(n_rays + 1, device=ray_indices.device))
    if not torch.compiler.is_compiling() and (
        (ray_indices.diff() < 0).any() | (offsets[-1] - offsets[0] != len(ray_indices))
    ):
        raise InputError(f"ray_indices must be sorted, from 0 to below n_rays = {n_rays}")
    return offsets


def check_offsets(name: str, offsets: Tensor, samples: Tensor) -> None:
    """It waits for a GPU once. Compiled code cannot, and its kernels stay in bounds regardless."""
    if offsets.dtype != torch.int64 or offsets.ndim != 1 or not len(offsets):
        raise InputError(f"{name} must be int64 [R + 1], got {offsets!r}")
    check_device(name, offsets, samples)
    if torch.compiler.is_compiling():
        return
    if (offsets[0] != 0) | (offsets[-1] != len(samples)) | (offsets.diff() < 0).any():
        raise InputError(f"{name} must rise from 0 to the number of samples, {len(samples)}")


def _checked(values: Tensor, offsets: Tensor | None) -> Tensor:
    values = as_input("values", values, values.shape if offsets is None else (None,), values)
    if offsets is not None:
        check_offsets("the rays' offsets", offsets, values)
    return values
