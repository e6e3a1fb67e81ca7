"""Adds a picture to the colours of a surface's points, by how well it shows each. No gradients."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.native import structs
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import InPlace, operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.stereo.pinhole import random_pinholes
from ngp.reference.stereo import view_blend as reference


@operator
def _view_blend(
    sums: InPlace,
    points: Tensor,
    normals: Tensor,
    view: Tensor,
    depths: Tensor,
    layers: Tensor,
    pixel: float,
    sharpness: float,
) -> None:
    surface = {"points": points, "normals": normals, "sums": sums}
    picture = {"view": view, "depths": depths, "layers": layers}
    launch(structs.ViewBlend(**surface, **picture, pixel=pixel, sharpness=sharpness))


def view_blend(
    sums: Tensor,
    points: Tensor,
    normals: Tensor,
    view: Tensor,
    depths: Tensor,
    layers: Tensor,
    pixel: float,
    sharpness: float,
) -> None:
    """Adds to `sums` [P, 8] in place. native/include/view_blend.h describes the arguments."""
    kernel = _view_blend if is_native(points) else reference.view_blend
    inputs = (x.contiguous() for x in (points, normals, view, depths, layers))
    points, normals, view, depths, layers = inputs
    kernel(sums, points, normals, view, depths, layers, pixel, sharpness)


def self_tests(uniform: Random, normal: Random) -> Cases:
    surface = uniform(50, 8), normal(50, 3), normalize(normal(50, 3) - torch.tensor([0, 0, 1]))
    picture = random_pinholes(1, normal)[0], 5 + normal(10, 12), uniform(10, 12, 8)
    yield Case(_view_blend, reference.view_blend, (*surface, *picture, 0.6, 4.0))
