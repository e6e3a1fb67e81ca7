"""A trained scene: a field, where it stands in the dataset's frame, and how to look at it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ngp.fields import FieldConfig, RadianceField
from ngp.geometry import Bounds, Cameras
from ngp.pipeline.rendering import render

__all__ = ["Scene"]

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
        return render(self.field, self.bounds, cameras, output, background, preview)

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
            "n_active_levels": self.field.grid.n_active_levels,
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
        if list(field.grid.shape.resolutions) != header["resolutions"]:
            raise ValueError(f"its levels, {header['resolutions']}, do not follow from its sizes")
        field.grid.n_active_levels = header["n_active_levels"]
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
