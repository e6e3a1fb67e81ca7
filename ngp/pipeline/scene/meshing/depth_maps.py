"""Each view's depths, from the source that the photos vouch for. Lengths are in a region's cells.

| A window that is | Takes its depth from |
| --- | --- |
| Matched by stereo | The match, which is exact |
| Blank, and among matches that lie on a large plane | That plane |
| Blank, and of the colour of the sky or backdrop around it | Nothing: its ray is empty |
| Blank out to the picture's border | The field, but only to clear the space before it |
| Anything else: blank within an outline, glossy, thin, or on an edge | The field |
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from ngp.geometry import Cameras
from ngp.geometry.inverse_depth import on_outlines, smoothed
from ngp.maths.filters import blurred, dilated
from ngp.mesh.extraction.fusion import DepthMaps
from ngp.mesh.extraction.region import Region
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.planes import fill_with_planes
from ngp.pipeline.scene.meshing.views import ViewStack
from ngp.pipeline.stereo.morphology import components, on_border
from ngp.pipeline.stereo.patch_match import STRIDE, match_views

FIELD_STRIDE = 2  # pixels from one of the field's rays to the next

_RAYS_PER_WINDOW = STRIDE // FIELD_STRIDE  # along a side
_FEWEST_VIEWS = 4  # for stereo
_AGREEMENT = 4.0  # in pixels' lengths, between a match and the field
_FEWEST_NEIGHBORS = 8  # of the 9 windows around a match that overrules the field
_BLANK_CONTRAST = 3.0  # grey levels
_SMOOTHING, _BLANK_SMOOTHING = (1,), (2, 4)  # steps in the field's map
_EMPTY_SHARE, _SAME_COLOR = 0.1, 0.06  # of a blank area that is a backdrop
_MARGIN = 2  # windows


class Depths(NamedTuple):
    """Of the same views. Only `field` has empty rays."""

    matches: DepthMaps
    field: DepthMaps

    def between(self, old: Region, new: Region) -> "Depths":
        return Depths(*(maps.between(old, new) for maps in self))

    def shown(self, index: int, camera: Cameras) -> Tensor:
        """[H, W], the depths of one view as a `camera` in its place sees them."""
        matches, field = (maps.resampled(index, camera) for maps in self)
        return 1 / matches[0].where(matches[1] > 0, field[0]).clamp_min(0)


def field_inverse_depth(scene: SceneBase, camera: Cameras, region: Region) -> Tensor:
    """[H, W] on the CPU, for one `camera` in the dataset's frame."""
    depth = scene.render(camera, output="depth", preview=True)[0, ..., 0].cpu()
    return (region.cell / depth).where(depth > 0, 0)


def find_depths(
    scene: SceneBase, region: Region, stack: ViewStack, field: Tensor, with_stereo: bool
) -> Depths:
    """`field` [V, H, W] is from `field_inverse_depth`, at `FIELD_STRIDE`."""
    stack = stack._replace(cameras=region.cameras_in_voxels(stack.cameras))
    focal = float(stack.cameras.intrinsics[:, 0].median())
    field = torch.stack([smoothed(x, focal / FIELD_STRIDE, _SMOOTHING) for x in field])
    guesses = avg_pool2d(field, _RAYS_PER_WINDOW)
    planes, confirmed = _matches(stack, guesses, scene.device, with_stereo)
    is_match = confirmed & _is_trusted(planes[..., 0], confirmed, field, guesses, focal)
    matches = DepthMaps.of(
        stack.cameras_at(STRIDE), planes[..., 0], is_match.float(), STRIDE * planes[..., 1:]
    )

    usable = torch.cat([avg_pool2d(x.float(), STRIDE) == 1 for x in stack.usable.split(1)])
    is_blank = torch.cat([*map(_is_blank, stack.greys.split(1))]) & usable & ~confirmed
    areas, _ = components(is_blank)
    is_open = torch.zeros_like(is_blank)
    if scene.bounds.contracted:
        is_open = _any_in_area(areas, dilated(~usable | on_border(areas.shape[1:], 1), _MARGIN))
    is_empty = (
        _is_backdrop(areas, stack.colors, max_pool2d(field, _RAYS_PER_WINDOW) == 0)
        if scene.backdrop
        else torch.zeros_like(is_blank)
    )
    if with_stereo:
        is_match |= fill_with_planes(
            matches, confirmed, areas * (~is_empty & (guesses > 0)), guesses, region.shape
        )

    def enlarged(flags: Tensor) -> Tensor:
        return flags.repeat_interleave(_RAYS_PER_WINDOW, 1).repeat_interleave(_RAYS_PER_WINDOW, 2)

    parts = zip(field, enlarged(is_blank), strict=True)
    field = torch.stack(
        [smoothed(x, focal / FIELD_STRIDE, _BLANK_SMOOTHING, blank) for x, blank in parts]
    )
    weights = torch.where(enlarged(is_open & ~is_empty), -1.0, 1.0).float() * ~enlarged(is_match)
    weights *= stack.usable[:, ::FIELD_STRIDE, ::FIELD_STRIDE]
    maps = DepthMaps.of(stack.cameras_at(FIELD_STRIDE), field * ~enlarged(is_empty), weights)
    return Depths(*(DepthMaps(x.cameras, x.planes.to(scene.device)) for x in (matches, maps)))


def _matches(
    stack: ViewStack, guesses: Tensor, device: torch.device, with_stereo: bool
) -> tuple[Tensor, Tensor]:
    """Stereo's planes [V, h, w, 3], and which of them other views confirm."""
    if not with_stereo or len(guesses) < _FEWEST_VIEWS:
        return guesses.new_zeros(*guesses.shape, 3), torch.zeros_like(guesses, dtype=torch.bool)
    found = match_views(stack.cameras, stack.greys, stack.usable, device, guesses)
    return found.planes, found.confirmed & (found.planes[..., 0] > 0)


def _is_trusted(
    inverse: Tensor, confirmed: Tensor, field: Tensor, guesses: Tensor, focal: float
) -> Tensor:
    """A window on an outline matches one side for both, and one on a thin part matches what is
    behind that. Neighbouring views confirm those errors, but the field does not make them.
    """
    agrees = (guesses - inverse).abs() < (_AGREEMENT / focal) * inverse
    is_inner = avg_pool2d(confirmed.float(), 3, 1, 1, divisor_override=1) >= _FEWEST_NEIGHBORS
    is_inner &= ~on_outlines(inverse, focal / FIELD_STRIDE)
    on_edge = max_pool2d(on_outlines(field, focal / FIELD_STRIDE).float(), _RAYS_PER_WINDOW) > 0
    is_hit = max_pool2d(-field, _RAYS_PER_WINDOW) < 0
    return is_hit & (agrees | is_inner) & ~(on_edge & dilated(agrees, 1))


def _is_blank(greys: Tensor) -> Tensor:
    """[V, h, w] for pictures [V, H, W]."""
    greys = blurred(greys.float(), [1])
    means, squares = (
        avg_pool2d(x, 2 * STRIDE - 2, STRIDE, STRIDE // 2 - 1, count_include_pad=False)
        for x in (greys, greys**2)
    )
    return squares - means**2 < _BLANK_CONTRAST**2


def _any_in_area(areas: Tensor, flags: Tensor) -> Tensor:
    found = torch.zeros(int(areas.max()) + 1, dtype=torch.bool).index_fill_(0, areas[flags], True)
    return found[areas] & (areas > 0)


def _is_backdrop(areas: Tensor, colors: Tensor, is_empty: Tensor) -> Tensor:
    """Matter of a backdrop's own colour is invisible to training, so the field may have any."""
    colors, sizes = colors.permute(0, 2, 3, 1), areas.flatten().bincount()
    counts = areas[is_empty].bincount(minlength=len(sizes))
    sums = colors.new_zeros(len(sizes), 3).index_add_(0, areas[is_empty], colors[is_empty])
    is_same = (colors - (sums / counts[:, None])[areas]).abs().amax(dim=3) < _SAME_COLOR
    return is_same & (counts > _EMPTY_SHARE * sizes)[areas] & (areas > 0)
