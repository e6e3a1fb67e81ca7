"""The votes of depth maps on how far points are in front of the surface, without gradients."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.stereo.pinhole import random_pinholes
from ngp.reference.stereo import depth_fusion as reference


@operator
def _depth_fusion(
    points: Tensor, views: Tensor, planes: Tensor, band: float, band_pixels: float
) -> Tensor:
    return launch(
        structs.DepthFusion(
            points=points, views=views, planes=planes, band=band, band_pixels=band_pixels
        )
    )


def depth_fusion(
    points: Tensor, views: Tensor, planes: Tensor, band: float, band_pixels: float
) -> Tensor:
    """[P, 3]: the sums of weighted votes, of their weights, and of the weights of surfaces nearby.

    Args:
        points: [P, 3].
        views: [V, 16], from `pinhole_rows`.
        planes: [V, H, W, 4], as native/include/depth_fusion.h describes them and the bands.
    """
    kernel = _depth_fusion if is_native(points) else reference.depth_fusion
    return kernel(points.contiguous(), views.contiguous(), planes.contiguous(), band, band_pixels)


def self_tests(uniform: Random, normal: Random) -> Cases:
    planes = torch.cat([0.02 * normal(3, 10, 12, 3), normal(3, 10, 12, 1)], dim=3)
    planes[..., 2] += 0.2
    arguments = normal(50, 3), random_pinholes(3, normal), planes, 0.8, 2.0
    yield Case(_depth_fusion, reference.depth_fusion, arguments)
