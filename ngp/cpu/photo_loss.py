"""The launcher of kernels/photo_loss.cpp."""

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import abi
from ngp.native.memory import empty


def photo_loss(
    knee: float,
    distortion_weight: float,
    color: Tensor,
    opacity: Tensor,
    distortion: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    chances: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    n = color.shape[0]
    loss, errors, gradients = empty(), empty(n), empty(5 * n)
    launch(
        abi.PhotoLoss(
            n_rays=n,
            knee=knee,
            distortion_weight=distortion_weight,
            color=color,
            opacity=opacity,
            distortion=distortion,
            backgrounds=backgrounds,
            targets=targets,
            chances=chances,
            loss=loss,
            errors=errors,
            gradients=gradients,
        )
    )
    return loss, errors, gradients
