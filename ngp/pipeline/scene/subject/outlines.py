"""Where a subject's outline is before a backdrop, by the colours of pictures [V, H, W, 3].

Geometry cannot always tell. Matter of the colour of a blank background is invisible to training,
and the rim of a round object stands still on a turntable, so the backdrop may have learned it.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ngp.maths.filters import blurred, dilated
from ngp.pipeline.stereo.morphology import components, eroded, on_border

_SAME_COLOR = 0.06
_LIKE_SURROUNDINGS = 0.05
_PLAIN_SHARE = 0.9  # of the pixels that show a backdrop


def plain_backdrop(colors: Tensor, is_empty: Tensor) -> Tensor:
    """[V, H, W] bool: all that has the one colour of the pixels `is_empty`, out to the border."""
    if not is_empty.any():
        return is_empty
    is_same = (colors - colors[is_empty].median(dim=0).values).abs().amax(dim=3) < _SAME_COLOR
    if is_same[is_empty].float().mean() < _PLAIN_SHARE:
        return torch.zeros_like(is_empty)
    labels, n_labels = components(is_same)
    is_outside = torch.zeros(n_labels + 1, dtype=torch.bool)
    is_outside[labels[is_empty | on_border(labels.shape[1:], 1)]] = True
    return is_outside[labels] & is_same


def like_surroundings(colors: Tensor, outlines: Tensor) -> Tensor:
    """[V, H, W] bool: all outside `outlines`, and what goes on from there in the same colour."""
    is_outside = ~dilated(outlines, 1)
    sums = torch.cat([colors, torch.ones_like(colors[..., :1])], dim=3) * is_outside[..., None]
    near = blurred(sums.permute(0, 3, 1, 2), [1, 2])
    sums = (near + 0.01 * blurred(near, [4, 8])).permute(0, 2, 3, 1)
    is_same = (colors - sums[..., :3] / sums[..., 3:]).abs().amax(dim=3) < _LIKE_SURROUNDINGS
    labels, n_labels = components(is_same | ~outlines)
    is_joined = torch.zeros(n_labels + 1, dtype=torch.bool).index_fill_(0, labels[is_outside], True)
    return is_joined[labels]


def grown(outlines: Tensor, colors: Tensor, reach: int) -> Tensor:
    """`outlines` [V, H, W] bool, and the pixels within `reach` that are more like their inside."""
    around = dilated(outlines, reach)

    def unlikeness(region: Tensor) -> Tensor:
        sums = torch.cat([colors, torch.ones_like(colors[..., :1])], dim=3) * region[..., None]
        sums = sums.permute(0, 3, 1, 2)
        for _ in range(2):
            sums = avg_pool2d(sums, (2 * reach + 1, 1), 1, (reach, 0))
            sums = avg_pool2d(sums, (1, 2 * reach + 1), 1, (0, reach))
        return (colors - (sums[:, :3] / sums[:, 3:]).permute(0, 2, 3, 1)).norm(dim=3)

    joined = outlines | (around & (unlikeness(outlines) < unlikeness(~around)))
    return eroded(dilated(joined, 1), 1)
