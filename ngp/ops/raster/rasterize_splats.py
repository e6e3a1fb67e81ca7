"""The splat rasterizer as a differentiable operation, and fused with its loss on a photo."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.native import header, structs
from ngp.native.splats import SplatLayers, SplatTarget
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.raster.project_splats import tiny_splats
from ngp.reference.raster import rasterize_splats as reference
from ngp.reference.raster.project_splats import project_splats


@operator
def _rasterize_splats(layers: SplatLayers) -> Tensor:
    picture, n_overlaps = launch(structs.RasterizeSplats(layers=layers))
    if not structs.dry_run.get() and n_overlaps > layers.max_overlaps:
        raise InputError(
            f"These splats are too large to draw: they overlap the picture's tiles "
            f"{int(n_overlaps):,} times, and the limit is {layers.max_overlaps:,}. "
            "Draw a smaller picture, or leave out the largest."
        )
    return picture


@operator
def _rasterize_splats_backward(layers: SplatLayers, d_picture: Tensor) -> Tensor:
    return launch(structs.RasterizeSplatsBackward(layers=layers, d_picture=d_picture))


@operator
def _compare_splats(layers: SplatLayers, target: SplatTarget) -> tuple[Tensor, Tensor]:
    return launch(structs.CompareSplats(layers=layers, **target._asdict()))


class RasterizeSplats(SingleUse):
    title = "splat rasterizer"
    argument_names = ("footprints", "depths")

    @staticmethod
    def kernel(*arguments: Any) -> Tensor:
        return _rasterize_splats(SplatLayers(*arguments[-2:], *arguments[:-2]))

    @staticmethod
    def reference(*arguments: Any) -> Tensor:
        return reference.rasterize_splats(SplatLayers(*arguments[-2:], *arguments[:-2]))

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        sums = _rasterize_splats_backward(SplatLayers(saved[0], saved[1], *spec), *d_outputs)
        return (sums[:, : header.constant("kFootprintSize")],)


def rasterize_splats(layers: SplatLayers) -> Tensor:
    """Premultiplied RGBA [H, W, 4]. The footprints get gradients."""
    return RasterizeSplats.run(tuple(layers[2:]), layers.footprints, layers.depths)[0]


@torch.no_grad()
def compare_splats(layers: SplatLayers, target: SplatTarget) -> tuple[Tensor, Tensor]:
    """What `update_splats` needs of the loss on a photo, and the sum of the squared errors."""
    kernel = _compare_splats if is_native(layers.footprints) else reference.compare_splats
    return kernel(layers, target)


def self_tests(uniform: Random, normal: Random) -> Cases:
    layers = SplatLayers(*project_splats(*tiny_splats(uniform, normal)), 7, 11)
    yield Case(_rasterize_splats, reference.rasterize_splats, (layers,))
    upstream = layers, normal(7, 11, 4)
    yield Case(_rasterize_splats_backward, reference.rasterize_splats_backward, upstream)
    photo, weights = ((400 * uniform(7, 11, *x)).clamp_max(255).byte() for x in ([4], []))
    target = SplatTarget(photo, weights, 0.5 + uniform(3), uniform(3), knee=0.1, scale=2.0)
    yield Case(_compare_splats, reference.compare_splats, (layers, target))
