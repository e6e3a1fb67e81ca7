"""How well views agree on the points of a surface, and how that changes as those move."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.native import structs
from ngp.native.header import constant
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.stereo.patch_cost import grey_quads
from ngp.ops.stereo.pinhole import random_pinholes
from ngp.reference.stereo import photo_consistency as reference


@operator
def _photo_consistency(
    points: Tensor, normals: Tensor, views: Tensor, quads: Tensor, depths: Tensor, pixel: float
) -> Tensor:
    return launch(
        structs.PhotoConsistency(
            points=points, normals=normals, views=views, quads=quads, depths=depths, pixel=pixel
        )
    )


def value_quads(values: Tensor) -> Tensor:
    """Pictures [V, H, W] of about -2.6 to 2.6, as `photo_consistency` takes them."""
    return grey_quads((128 + constant("kGreysPerUnit") * values).clamp_(0, 255))


def photo_consistency(
    points: Tensor, normals: Tensor, views: Tensor, quads: Tensor, depths: Tensor, pixel: float
) -> Tensor:
    """[P, 6], the moments that native/include/photo_consistency.h lists. No gradients.

    Args:
        points, normals: [P, 3].
        views: [V, 16], from `pinhole_rows`.
        quads: [V, H, W], from `value_quads`.
        depths: [V, h, w] of the surface, negated near its outlines, and 0 where a view has no say.
        pixel: A view with pixels no longer than this has the full weight.
    """
    kernel = _photo_consistency if is_native(points) else reference.photo_consistency
    inputs = (x.contiguous() for x in (points, normals, views, quads, depths))
    points, normals, views, quads, depths = inputs
    return kernel(points, normals, views, quads, depths, pixel)


def self_tests(uniform: Random, normal: Random) -> Cases:
    normals = normalize(normal(50, 3) - torch.tensor([0, 0, 1]))
    pictures = value_quads(normal(4, 10, 12)), 5 * (normal(4, 5, 6) + 1).sign()
    arguments = normal(50, 3), normals, random_pinholes(4, normal), *pictures, 0.4
    yield Case(_photo_consistency, reference.photo_consistency, arguments)
