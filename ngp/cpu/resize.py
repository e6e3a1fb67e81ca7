"""The launcher of kernels/resize.cpp."""

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import abi
from ngp.native.memory import empty


def resize(picture: Tensor, height: int, width: int) -> Tensor:
    from_height, from_width, n_channels = picture.shape
    resized = empty(height, width, n_channels)
    launch(
        abi.Resize(
            n_channels=n_channels,
            from_height=from_height,
            from_width=from_width,
            height=height,
            width=width,
            picture=picture,
            resized=resized,
        )
    )
    return resized
