"""What a surface is made of."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import from_array
from ngp.mesh.per_image import PerImage, numbers, side_by_side, triples
from ngp.native.inputs import WRAPS
from ngp.ops.checks import check_choice, check_floats


@dataclass(frozen=True, eq=False)
class Texture:
    """A picture that UV coordinates point into: (0, 0) is its bottom left corner, (1, 1) top right.

    Attributes:
        image: [H, W, 3] floats, top row first. A tensor gets gradients, and an array is copied.
        wrap: What lies outside the picture: its border, copies, mirrored copies, or black.
        filter: "mipmap" is trilinear, in copies of half the size each that every render makes anew.
        align_corners: Put (0, 0) and (1, 1) at the centres of the corner texels.
    """

    image: Tensor
    wrap: Literal["clamp", "repeat", "mirror", "zero"] = "clamp"
    filter: Literal["bilinear", "nearest", "mipmap"] = "bilinear"
    align_corners: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.image, np.ndarray):
            object.__setattr__(self, "image", from_array(self.image))
        check_floats("a texture's image", self.image, (None, None, 3))
        if not self.image.numel():
            raise InputError(f"a texture's image must not be empty, got {list(self.image.shape)}")
        check_choice("wrap", self.wrap, WRAPS)
        check_choice("filter", self.filter, ("bilinear", "nearest", "mipmap"))


@dataclass(frozen=True, eq=False)
class Material:
    """The albedo is `color` times the texture times the vertex colours. Under a light, it shows as

        albedo * (ambient + diffuse * cos(light, normal))
        + specular * cos(mirrored light, eye) ^ shininess

    where each of the three factors is the material's times the light's. A colour is a number, three
    of them, or [N, 3] for the N images of a render. All get gradients.
    """

    color: PerImage = 1.0
    texture: Texture | None = None
    ambient: PerImage = 1.0
    diffuse: PerImage = 1.0
    specular: PerImage = 1.0
    shininess: PerImage = 64.0

    def __post_init__(self) -> None:
        if not isinstance(self.texture, Texture | None):
            raise TypeError(
                f"texture must be an ngp.mesh.Texture, got {type(self.texture).__name__}"
            )

    def to(self, device: torch.device | str) -> "Material":
        if self.texture is None:
            return self
        return replace(self, texture=replace(self.texture, image=self.texture.image.to(device)))


def reflectances(material: Material, n_images: int, lit: bool, like: Tensor) -> Tensor:
    """[1 or N, 10]: the ambient, diffuse and specular colours, and the shininess."""
    color, ambient, diffuse, specular = (
        triples(f"the material's {name}", getattr(material, name), n_images).to(like)
        for name in ("color", "ambient", "diffuse", "specular")
    )
    shininess = numbers("the material's shininess", material.shininess, n_images)
    return side_by_side(
        [color * ambient if lit else color, color * diffuse, specular, shininess], like
    )
