"""Interpolation, texturing, lighting and the sum over layers, as one differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.header import constant
from ngp.native.inputs import Hits, Shading
from ngp.native.structs import Filled
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.raster.locate import tiny_fragments
from ngp.reference.raster import shade as reference

_N_GRADIENTS = 8  # of the first members of `Shading`


@operator
def _shade(shading: Shading) -> Tensor:
    return launch(structs.ShadeForward(shading=_struct(shading)))


@operator
def _shade_backward(
    shading: Shading, d_image: Tensor, wanted: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients by the members of `shading` whose numbers are `wanted`; the rest are empty."""
    names, filled = [f"d_{name}" for name in Shading._fields[:_N_GRADIENTS]], _struct(shading)
    asked = {names[k]: True for k in wanted}
    asked["lookups"] = asked.pop("d_texels", False)
    launch(args := structs.ShadeBackward(shading=filled, d_image=d_image, **asked))
    found = args.given
    if asked["lookups"]:
        texture = structs.TextureBackward(maps=filled.given["maps"], lookups=found["lookups"])
        found = found | {"d_texels": launch(texture)}
    return tuple(found.get(name, d_image.new_empty(0)) for name in names)


def _struct(given: Shading) -> Filled:
    def attribute(values: Tensor | None, n_channels: int, corners: Tensor | None) -> Filled:
        sizes = {"n_faces": given.face_finishes.shape[0], "n_channels": n_channels}
        return sizes | {"values": values, "corners": corners}

    plain = "barycentrics", "weights", "levels", "face_finishes", "finishes", "finish_maps"
    return structs.Shading(
        hits=Hits(given.offsets, given.pixels, given.faces),
        colors=attribute(given.colors, 3, given.color_corners),
        uvs=attribute(given.uvs, 2, given.uv_corners),
        positions=attribute(given.positions, 3, given.lit_corners),
        normals=attribute(given.normals, 3, given.lit_corners),
        maps={"maps": given.maps, "texels": given.texels},
        **{name: getattr(given, name) for name in plain},
    )


class Shade(SingleUse):
    title = "shading"
    argument_names = tuple(
        name.replace("finishes", "lights or materials") for name in Shading._fields
    )

    @staticmethod
    def reference(*members: Any) -> Tensor:
        return reference.shade(Shading(*members))

    @staticmethod
    def kernel(*members: Any) -> Tensor:
        return _shade(Shading(*members))

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        wanted = tuple(k for k, need in enumerate(needed) if need)
        found = _shade_backward(Shading(*saved), d_outputs[0], wanted)
        return [found[k] if need else None for k, need in enumerate(needed)]


def shade(shading: Shading) -> Tensor:
    """Each pixel's weighted sum of its fragments' (red, green, blue, 1), [P, 4]."""
    return Shade.run((), *shading)[0]


def self_tests(uniform: Random, normal: Random) -> Cases:
    def shade_backward(shading: Shading, d_image: Tensor) -> Tensors:
        return _shade_backward(shading, d_image, tuple(range(_N_GRADIENTS)))

    hits, barycentrics, *_ = tiny_fragments(uniform)
    m, corners = len(barycentrics), torch.arange(120, dtype=torch.int32).view(-1, 3) % 50
    finishes = 1 + uniform(2, constant("kFinishColumns"))
    attributes = uniform(50, 3), normal(50, 2), normal(50, 3), normal(50, 3)
    inputs = barycentrics, uniform(m), finishes, *attributes, uniform(22, 3)
    maps = corners.new_tensor([[0, 4, 5, 1, 0, 0], [20, 2, 1, 2, 0, 1]]), corners.new_zeros(2)
    shading = Shading(
        *inputs, *hits, corners[:, 0] % 2, corners, corners, corners, *maps, uniform(m)
    )
    yield (case := Case(_shade, reference.shade, (shading,)))
    case = case._replace(tolerance=2e-3)  # A high power magnifies the rounding of its base.
    yield case.backward(shade_backward, inputs, normal(len(hits.offsets) - 1, 4))
