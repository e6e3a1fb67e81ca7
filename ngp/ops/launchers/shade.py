"""Launchers of the shade kernels."""

import torch
from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.native import mesh_structs as structs
from ngp.native.inputs import LOOKUP_FLOATS, Shading
from ngp.ops.launchers.launch import launch


def shade(shading: Shading) -> Tensor:
    image = shading.finishes.new_zeros(len(shading.offsets) - 1, 4)
    launch(abi.ShadeForward(shading=structs.shading(shading), image=image))
    return image


def shade_backward(
    shading: Shading, d_image: Tensor, wanted: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients by the members of `shading` whose numbers are `wanted`; the rest are empty."""
    found = {f"d_{Shading._fields[k]}": torch.zeros_like(shading[k]) for k in wanted}  # type: ignore[arg-type]
    filled, n = structs.shading(shading), len(shading.faces)
    direct = {name: gradient for name, gradient in found.items() if name != "d_texels"}
    lookups = d_image.new_zeros(n, LOOKUP_FLOATS) if "d_texels" in found else None
    launch(abi.ShadeBackward(shading=filled, d_image=d_image, lookups=lookups, **direct))
    if lookups is not None:
        maps, d_texels = filled.given["maps"], found["d_texels"]
        launch(abi.TextureBackward(maps=maps, n_lookups=n, lookups=lookups, d_texels=d_texels))
    return tuple(found.get(f"d_{name}", d_image.new_empty(0)) for name in Shading._fields[:8])  # type: ignore[return-value]
