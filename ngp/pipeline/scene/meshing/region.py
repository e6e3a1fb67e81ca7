"""The part of a scene that becomes a mesh."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Box, from_unit_cube
from ngp.geometry.cameras import facing
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import is_only_subject
from ngp.volume import OccupancyGrid


def subject_box(scene: SceneBase, crop: Box | None, margin: float = 0.0) -> Box:
    """All of an object, or of a scene without end an upright cube around what the cameras look at.

    A `crop` box takes its place. Where that reaches beyond an object, it is drawn in. An object
    gets `margin` all round, for its surface to close in.
    """
    bounds = scene.bounds
    if bounds.contracted and not is_only_subject(scene):
        return crop or Box(bounds.center, [2 * bounds.radius] * 3, _upright_axes(scene))
    low, high = bounds.denormalize(_occupied_box(scene.field.occupancy))
    whole = Box((low + high) / 2, high - low + 2 * margin)
    if crop is None:
        return whole
    corners = crop.local(whole.corners)
    low, high = corners.amin(0).maximum(-crop.size / 2), corners.amax(0).minimum(crop.size / 2)
    if not (low < high).all():
        raise InputError(f"The crop box, {crop}, misses the scene, which is in {whole}.")
    return Box(crop.center + crop.axes @ (low + high) / 2, high - low, crop.axes)


def _occupied_box(grid: OccupancyGrid) -> Tensor:
    """[2, 3] in the normalised frame. A contracted grid does not keep it."""
    if not grid.contracted:
        return grid.box.cpu()
    cells = grid.occupied.nonzero().cpu()
    corners = from_unit_cube(torch.cat([cells, cells + 1]) / grid.resolution, contracted=True)
    return torch.stack(corners.aminmax(dim=0))


def _upright_axes(scene: SceneBase) -> Tensor:
    """A rotation [3, 3] whose columns point across, along and up, as the cameras mostly look."""
    looks = scene.cameras.world_from_camera[:, :3, 2]
    ahead = looks.mean(0) + 1e-3 * looks[0]  # The first camera breaks the tie in a full circle.
    return facing(scene.up[None], ahead[None])[0]
