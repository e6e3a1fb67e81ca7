"""A whole picture through the fused path."""

import torch
from torch import Tensor

from ngp.maths.lens import pixel_directions
from ngp.native.inputs import FieldShape, Rays, Shot, Weights
from ngp.reference.volume.trace import trace

_RAYS_AT_ONCE = 2048


def render_frame(shape: FieldShape, weights: Weights, shot: Shot) -> tuple[Tensor, Tensor, Tensor]:
    """Colour over the background [H, W, 3], opacity and distance along the ray [H, W]."""
    axes = [torch.arange(n).to(shot.camera) + 0.5 for n in (shot.width, shot.height)]
    pixels = torch.stack(torch.meshgrid(axes, indexing="xy"), dim=-1).flatten(0, 1)
    x, y = pixels.floor().T
    jitters = 0.5 + shot.staggered * ((2 * x + 3 * (y % 2)) % 4 - 1.5) / 4
    chunks = []
    for some, jitter in zip(pixels.split(_RAYS_AT_ONCE), jitters.split(_RAYS_AT_ONCE), strict=True):
        directions = pixel_directions(shot.camera, some)
        origins = shot.camera[3:12:4].expand_as(directions)
        chunks.append(trace(shape, Rays(origins, directions, jitter), weights))
    color, opacity, depth, _ = (
        torch.cat(parts).unflatten(0, (shot.height, shot.width))
        for parts in zip(*chunks, strict=True)
    )
    color = color + (1 - opacity[..., None]) * shot.background
    return (
        (color, opacity, depth) if shot.with_geometry else (color, opacity[:0, :0], depth[:0, :0])
    )
