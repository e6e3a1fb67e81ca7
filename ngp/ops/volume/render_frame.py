"""A whole picture through the fused path, without gradients."""

import torch
from torch import Tensor

from ngp.native.inputs import FieldShape, Shot
from ngp.ops.checks import compute_dtype
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register
from ngp.ops.launchers import render_frame as launchers
from ngp.reference.volume import render_frame as reference


def _fake(shape: FieldShape, _: Tensor, __: Tensor, ___: Tensor, shot: Shot) -> tuple[Tensor, ...]:
    size, new = (shot.height, shot.width) if shot.with_geometry else (0, 0), shot.camera.new_empty
    return new(shot.height, shot.width, 3), new(size), new(size)


_render_frame = register(launchers.render_frame, _fake)


@torch.no_grad()
def render_frame(
    shape: FieldShape, table: Tensor, sample_weights: Tensor, ray_weights: Tensor, shot: Shot
) -> tuple[Tensor, Tensor, Tensor]:
    """Colour over the background [H, W, 3], opacity and distance along the ray [H, W]."""
    camera, background = (
        x.to(table.device, compute_dtype(table), non_blocking=table.is_cuda)
        for x in (shot.camera, shot.background)
    )
    kernel = _render_frame if is_native(table) else reference.render_frame
    shot = shot._replace(camera=camera, background=background)
    return kernel(shape, table, sample_weights, ray_weights, shot)
