"""Lights. They do not fade with distance, and cast no shadows."""

from dataclasses import dataclass

from torch import Tensor

from ngp.mesh.per_image import PerImage, side_by_side, triples


@dataclass(frozen=True, eq=False)
class PointLight:
    """A light that does not fade with distance, and casts no shadows. `Material` has the formula.

    Each value is a number, three of them, or [N, 3] for the N images of a render, and gets
    gradients.
    """

    position: PerImage
    ambient: PerImage = 0.5
    diffuse: PerImage = 0.3
    specular: PerImage = 0.2


@dataclass(frozen=True, eq=False)
class DirectionalLight:
    """A `PointLight` that is infinitely far away. `direction` points towards it."""

    direction: PerImage
    ambient: PerImage = 0.5
    diffuse: PerImage = 0.3
    specular: PerImage = 0.2


@dataclass(frozen=True, eq=False)
class AmbientLight:
    """Only the ambient part of a `PointLight`."""

    ambient: PerImage = 1.0


Light = PointLight | DirectionalLight | AmbientLight


def emission(light: Light, eyes: Tensor, like: Tensor) -> Tensor:
    """[N, 14]: three colours, a 1, and the light's homogeneous position from each of `eyes`."""
    if not isinstance(light, Light):
        raise TypeError(f"light must be one of ngp.mesh's lights, got {type(light).__name__}")

    def read(name: str) -> Tensor:
        return triples(f"the light's {name}", getattr(light, name, 0.0), len(eyes))

    is_point, one = isinstance(light, PointLight), like.new_ones(len(eyes), 1)
    place = read("position").to(eyes.device) - eyes if is_point else read("direction")
    return side_by_side(
        [*map(read, ("ambient", "diffuse", "specular")), one, place, one * is_point], like
    )
