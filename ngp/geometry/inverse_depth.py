"""Maps [..., H, W] of inverse depth, which is 0 where nothing is hit.

Over a pinhole's picture it is linear on a plane, however steeply that is seen. So its second
differences tell outlines from slopes, and averaging it leaves planes where they are.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.maths.filters import neighbors

_JUMP = 8.0  # A step in depth of so many pixels' lengths is an outline.
_CREASE = 3.0  # and a change of slope by this much is kept by smoothing.


def smoothed(
    inverse: Tensor, focal: float | Tensor, steps: Sequence[int], where: Tensor | None = None
) -> Tensor:
    """Without the roughness at `steps` pixels, but with its outlines. `focal` is in pixels."""
    for step in steps:
        for axis in (-2, -1):
            bends = _bends(inverse, axis, step)
            shares = 1 - (bends * (focal / (_CREASE * (1 + step))) / inverse).square_()
            shares = shares.nan_to_num_(0).clamp_min_(0)
            inverse = inverse.addcmul(
                bends, shares if where is None else shares * where, value=0.25
            )
    return inverse


def on_outlines(inverse: Tensor, focal: float) -> Tensor:
    """Bool: the pixels on either side of a jump in depth."""
    down, across = (_bends(inverse, axis, 1).abs_() for axis in (-2, -1))
    return down.maximum(across) > (_JUMP / focal) * inverse


def slopes(inverse: Tensor) -> tuple[Tensor, Tensor]:
    """From pixel to pixel, across and down. Each is the lesser of two, so none spans an outline."""

    def along(axis: int) -> Tensor:
        before, after = neighbors(inverse, axis)
        left, right = inverse - before, after - inverse
        return torch.where(left.abs() < right.abs(), left, right)

    return along(-1), along(-2)


def _bends(inverse: Tensor, axis: int, step: int) -> Tensor:
    """Second differences, and 0 within `step` of the border."""
    bends, length = torch.zeros_like(inverse), inverse.shape[axis] - 2 * step
    if length > 0:
        before, middle, after = (inverse.narrow(axis, k * step, length) for k in range(3))
        torch.add(before, after, out=bends.narrow(axis, step, length)).sub_(middle, alpha=2)
    return bends
