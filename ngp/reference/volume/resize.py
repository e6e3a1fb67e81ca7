"""Bicubic enlargement of a picture."""

from torch import Tensor
from torch.nn.functional import interpolate


def resize(picture: Tensor, height: int, width: int) -> Tensor:
    planes = interpolate(picture.permute(2, 0, 1)[None], (height, width), mode="bicubic")
    return planes[0].permute(1, 2, 0).clamp(0, 1).contiguous()
