"""The launcher of the photo_loss kernel."""

from torch import Tensor

from ngp.native import abi
from ngp.native.memory import allocator
from ngp.ops.launchers.launch import launch


def photo_loss(
    knee: float,
    distortion_weight: float,
    color: Tensor,
    opacity: Tensor,
    distortion: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    pdf: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    n, empty = color.shape[0], allocator(color)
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
            pdf=pdf,
            loss=loss,
            errors=errors,
            gradients=gradients,
        )
    )
    return loss, errors, gradients
