"""A field, where it stands in the dataset's frame, and how to look at it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ngp.fields import RadianceField
from ngp.geometry import Bounds, Cameras
from ngp.geometry.upright import rolled, up_direction
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.scene.exposure import gains_at
from ngp.pipeline.scene.rendering import check_cameras, render


@dataclass(eq=False)
class SceneBase:
    """A `Scene`, which describes the attributes, as the code that `Scene` calls sees it."""

    field: RadianceField
    bounds: Bounds
    cameras: Cameras
    _: KW_ONLY
    step: int = 0
    seconds: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)
    gains: Tensor | None = None
    backdrop: Backdrop | None = None

    @property
    def device(self) -> torch.device:
        """Where the field is, and so where its pictures and meshes are made."""
        return self.field.grid.table.device

    @property
    def upright_cameras(self) -> Cameras:
        """`cameras`, rolled so that photos which are stored sideways would be upright."""
        return rolled(self.cameras, self.provenance.get("quarter_turns", 0))

    @property
    def up(self) -> Tensor:
        """The unit vector [3] that points up, in the dataset's frame."""
        return up_direction(self.upright_cameras)

    def render(
        self,
        cameras: Cameras,
        *,
        output: str = "color",
        background: str | Sequence[float] = "scene",
        preview: bool = False,
    ) -> Tensor:
        """Pictures [N, H, W, C] float32 from `cameras` of one size, in the dataset's frame.

        They are on the field's device, and have no gradients. For those, call `field` on rays.

        Args:
            output: "color" for sRGB in [0, 1]; "depth" (C = 1) for the distance along the viewing
                axis, or "distance" for that along the ray, in the dataset's units; or "normal" for
                unit vectors in the dataset's frame. All but colour are 0 where there is no surface.
            background: "scene" for the sky or the backdrop of its photos, or white if it has none;
                "white", "black", three numbers, or "transparent" for straight RGBA.
            preview: Give up some quality for speed.
        """
        check_cameras(cameras)
        gains = (
            None if self.gains is None else gains_at(cameras, self.cameras, self.gains, self.bounds)
        )
        return render(
            self.field, self.bounds, cameras, output, background, preview, gains, self.backdrop
        )
