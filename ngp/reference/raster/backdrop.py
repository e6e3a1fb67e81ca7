"""A picture of faces over its background."""

import torch
from torch import Tensor


def backdrop(layer: Tensor, alpha: Tensor | None, colors: Tensor) -> Tensor:
    """RGBA from `layer` [N, H, W, 4], whose colours are multiplied by its last channel.

    `colors` [..., 3] broadcast to it. `alpha` [N, H, W, 1] takes that channel's place.
    """
    color, share = layer.split([3, 1], dim=3)
    return torch.cat([color + (1 - share) * colors, share if alpha is None else alpha], dim=3)
