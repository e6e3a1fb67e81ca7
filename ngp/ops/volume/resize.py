"""Bicubic enlargement of a picture, without gradients."""

from torch import Tensor

from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register
from ngp.ops.launchers import resize as launchers
from ngp.reference.volume import resize as reference

_resize = register(
    launchers.resize, lambda picture, *size: picture.new_empty(*size, picture.shape[2])
)


def resize(picture: Tensor, height: int, width: int) -> Tensor:
    """`picture` [H, W, C] stretched to `height` by `width`, and clamped to [0, 1]."""
    kernel = _resize if is_native(picture) and picture.shape[2] <= 4 else reference.resize
    return kernel(picture.detach().contiguous(), height, width)
