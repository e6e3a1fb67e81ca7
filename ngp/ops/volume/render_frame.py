"""A whole picture through the fused path, without gradients."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import FieldShape, Sampling, Shot, Weights
from ngp.ops.checks import compute_dtype
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import CAMERA, HALF, Case, Cases, Random
from ngp.ops.volume.trace import tiny_field
from ngp.reference.volume import render_frame as reference


@operator
def _render_frame(shape: FieldShape, weights: Weights, shot: Shot) -> tuple[Tensor, Tensor, Tensor]:
    given = shot._asdict()
    geometry = dict.fromkeys(("opacity", "depth"), given.pop("with_geometry"))
    found = launch(structs.RenderFrame(field=shape.struct(weights), **given, **geometry))
    return found if shot.with_geometry else (found, found.new_empty(0, 0), found.new_empty(0, 0))


@torch.no_grad()
def render_frame(shape: FieldShape, weights: Weights, shot: Shot) -> tuple[Tensor, Tensor, Tensor]:
    """Colour over the background [H, W, 3], opacity and distance along the ray [H, W]."""
    table = weights.table
    camera, background = (
        x.to(table.device, compute_dtype(table), non_blocking=table.is_cuda)
        for x in (shot.camera, shot.background)
    )
    kernel = _render_frame if is_native(table) else reference.render_frame
    return kernel(shape, weights, shot._replace(camera=camera, background=background))


def self_tests(uniform: Random, normal: Random) -> Cases:
    shape, _, weights = tiny_field(uniform, normal)
    shot = Shot(torch.tensor(CAMERA, dtype=torch.float32), 7, 11, uniform(3), True, True)
    arguments = shape._replace(sampling=Sampling()), weights, shot
    yield Case(_render_frame, reference.render_frame, arguments, HALF)
