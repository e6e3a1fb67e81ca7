"""Bicubic enlargement of a picture, without gradients."""

from torch import Tensor

from ngp.native import structs
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.volume import resize as reference


@operator
def _resize(picture: Tensor, height: int, width: int) -> Tensor:
    return launch(structs.Resize(picture=picture, height=height, width=width))


def resize(picture: Tensor, height: int, width: int) -> Tensor:
    """`picture` [H, W, C] stretched to `height` by `width`, and clamped to [0, 1]."""
    kernel = _resize if is_native(picture) and picture.shape[2] <= 4 else reference.resize
    return kernel(picture.detach().contiguous(), height, width)


def self_tests(uniform: Random, normal: Random) -> Cases:
    yield Case(_resize, reference.resize, (uniform(5, 6, 3), 9, 11))
