"""The launcher of the backdrop kernel."""

import torch
from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.ops.launchers.launch import launch


def backdrop(source: Tensor, alpha: Tensor | None, colors: Tensor, backward: bool) -> Tensor:
    """The picture from the layer or, `backward`, the layer's gradient from the picture's."""
    result = torch.empty_like(source)
    launch(
        abi.Backdrop(
            n_pixels=source.numel() // 4,
            n_colors=colors.numel() // 3,
            pixels_per_color=source.shape[1:3].numel() // colors.shape[1:3].numel(),
            backward=backward,
            source=source.view(-1, 4),
            alpha=None if alpha is None else alpha.view(-1),
            colors=colors.view(-1, 3),
            result=result.view(-1, 4),
        )
    )
    return result
