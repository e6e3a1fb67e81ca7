"""The training loss."""

from torch import Tensor
from torch.nn.functional import huber_loss


def photo_loss(
    knee: float,
    distortion_weight: float,
    color: Tensor,
    opacity: Tensor,
    distortion: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    pdf: Tensor,
) -> tuple[Tensor, Tensor]:
    """The loss, and each ray's root mean square error [R]."""
    seen = color + (1 - opacity[:, None]) * backgrounds
    losses = huber_loss(seen, targets, reduction="none", delta=knee).sum(dim=1)
    losses = (losses + distortion_weight * distortion) * pdf**-0.25
    return losses.sum() / max(1, len(losses)), (seen - targets).detach().square().mean(dim=1).sqrt()
