"""A picture that a mesh is fitted to."""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.geometry.cameras import Cameras


class Target(NamedTuple):
    """One camera, and what it should see.

    Attributes:
        layers: [H, W, 4] uint8, premultiplied RGBA.
        usable: [H, W] bool, false where nothing is known.
    """

    camera: Cameras
    layers: Tensor
    usable: Tensor

    @classmethod
    def of(cls, camera: Cameras, layers: Tensor, usable: Tensor) -> "Target":
        """From `layers` in 0..1."""
        return cls(camera, layers.clamp(0, 1).mul_(255).round_().byte(), usable)

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The layers in 0..1, and the usable pixels."""
        return self.layers.to(device).float() / 255, self.usable.to(device)
