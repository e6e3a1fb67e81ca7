"""A trained scene: a field, where it stands in the dataset's frame, and how to look at it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.fields import FieldConfig, RadianceField
from ngp.geometry.bounds import Bounds, camera_rows
from ngp.geometry.cameras import Cameras
from ngp.geometry.normals import normals_from_points
from ngp.native.inputs import Shot
from ngp.ops.checks import check_choice
from ngp.ops.render_frame import render_frame
from ngp.pipeline.knobs import K
from ngp.volume import Sampling

__all__ = ["Scene"]

MAX_SIDE = 16384

_BACKGROUNDS = {"white": (1, 1, 1), "black": (0, 0, 0), "transparent": (0, 0, 0)}
_SURFACE_OPACITY = 0.5  # a ray with less has no depth or normal
_CAMERA_TENSORS = ("world_from_camera", "intrinsics", "sizes", "distortion")


@dataclass(eq=False)
class Scene:
    """What `ngp.train` makes and `ngp.load` reads.

    Attributes:
        field: The radiance field, in the normalised frame of `bounds`.
        bounds: Where the subject is, in the dataset's frame.
        cameras: Those of the training photos.
        step: Optimizer steps taken.
        seconds: Time spent training.
        provenance: Plain JSON values that say how the scene was made.
    """

    field: RadianceField
    bounds: Bounds
    cameras: Cameras
    step: int = 0
    seconds: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)

    def render(
        self,
        cameras: Cameras,
        *,
        output: str = "color",
        background: str | Sequence[float] = "white",
        preview: bool = False,
    ) -> Tensor:
        """Pictures [N, H, W, C] float32 from `cameras` of one size, in the dataset's frame.

        There are no gradients. For those, call `field` on rays.

        Args:
            output: "color" for sRGB in [0, 1]; "depth" (C = 1) for the distance along the viewing
                axis, in the dataset's units; or "normal" for unit vectors in the dataset's frame.
                The last two are 0 where there is no surface.
            background: "white", "black", three numbers, or "transparent" for straight RGBA.
            preview: Give up some quality for speed.
        """
        check_choice("output", output, ("color", "depth", "normal"))
        width, height = _common_size(cameras)
        transparent = isinstance(background, str) and background == "transparent"
        backdrop, with_geometry = _background_color(background), transparent or output != "color"
        shape = self.field.shape(Sampling(K("rmint", 0.02), K("rmina", 0.005)))
        shape = shape._replace(volume=shape.volume._replace(step=shape.volume.step * K("rstep", 1.0)))
        frames = []
        for index, row in enumerate(camera_rows(cameras, self.bounds)):
            shot = Shot(row, height, width, backdrop, with_geometry)
            color, opacity, distance = render_frame(shape, *self.field.weights(), shot)
            if output != "color":
                frames.append(self._geometry(output, cameras[index], opacity, distance))
            elif transparent:
                straight = (color / opacity[..., None].clamp_min(1e-12)).clamp_(0, 1)
                frames.append(torch.cat([straight, opacity[..., None].clamp(0, 1)], dim=-1))
            else:
                frames.append(color)
        return frames[0][None] if len(frames) == 1 else torch.stack(frames)

    @torch.no_grad()
    def _geometry(self, output: str, camera: Cameras, opacity: Tensor, distance: Tensor) -> Tensor:
        hit = opacity >= _SURFACE_OPACITY
        offsets = camera.rays()[1][0].float() * distance[..., None]
        if output == "normal":
            return normals_from_points(offsets, hit)
        depth = offsets @ camera.world_from_camera[0, :3, 2:3].float() * self.bounds.radius
        return depth * hit[..., None]

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the JSON values that a checkpoint holds."""
        table, sample_weights, ray_weights = self.field.weights()
        occupied = self.field.occupancy.occupied.cpu().numpy()
        tensors = {
            "grid.table": table,
            "sample_mlp.weights": sample_weights,
            "ray_mlp.weights": ray_weights,
            "occupancy.bits": torch.from_numpy(np.packbits(occupied)),
            **{f"cameras.{name}": getattr(self.cameras, name) for name in _CAMERA_TENSORS},
        }
        header = {
            "field": asdict(self.field.config),
            "resolutions": list(self.field.grid.shape.resolutions),
            "occupancy_resolution": self.field.occupancy.resolution,
            "march_step": float(self.field.step),
            "near": float(self.field.near),
            "center": self.bounds.center.tolist(),
            "radius": self.bounds.radius,
            "contracted": self.bounds.contracted,
            "step": self.step,
            "seconds": self.seconds,
            "provenance": self.provenance,
        }
        return tensors, header

    @classmethod
    def from_state(cls, tensors: dict[str, Tensor], header: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        side = header["occupancy_resolution"]
        field = RadianceField(
            FieldConfig(**header["field"]),
            contracted=header["contracted"],
            occupancy_resolution=side,
            step=header["march_step"],
            near=header["near"],
            generator=torch.Generator(),
        )
        weights = {name: tensors[name] for name, _ in field.named_parameters()}
        field.load_state_dict(weights, strict=False)
        occupied = torch.from_numpy(np.unpackbits(tensors["occupancy.bits"].numpy()))
        field.occupancy.set_occupied(occupied.view(torch.bool).view(side, side, side))
        return cls(
            field,
            Bounds(header["center"], header["radius"], header["contracted"]),
            Cameras(*(tensors[f"cameras.{name}"] for name in _CAMERA_TENSORS)),
            int(header["step"]),
            float(header["seconds"]),
            dict(header["provenance"]),
        )


def _common_size(cameras: Cameras) -> tuple[int, int]:
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras must be ngp.Cameras, got {type(cameras).__name__}")
    sizes = {(width, height) for width, height in cameras.sizes.tolist()}
    if len(sizes) != 1:
        raise InputError(f"render takes one or more cameras of one size, got {cameras}")
    (size,) = sizes
    if max(size) > MAX_SIDE:
        raise InputError(f"A picture may have up to {MAX_SIDE} pixels a side, got {cameras}")
    return size


def _background_color(background: str | Sequence[float]) -> Tensor:
    if isinstance(background, str):
        check_choice("background", background, tuple(_BACKGROUNDS))
        background = _BACKGROUNDS[background]
    color = torch.as_tensor(background, dtype=torch.float32).detach().contiguous()
    if color.shape != (3,) or not color.isfinite().all():
        raise InputError(f"background must be a name or three numbers, got {background}")
    return color
