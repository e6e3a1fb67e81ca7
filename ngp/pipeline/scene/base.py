"""A field, where it stands in the dataset's frame, and how to look at it."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.geometry import Bounds, Box, Cameras, to_unit_cube
from ngp.geometry.arrays import TensorLike
from ngp.geometry.upright import set_upright, up_direction, upright_axes
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.scene.exposure import gains_at
from ngp.pipeline.scene.rendering import LONG_STEPS, check_cameras, render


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
        return set_upright(self.cameras, self.provenance.get("quarter_turns", 0))

    @property
    def up(self) -> Tensor:
        """The unit vector [3] that points up, in the dataset's frame."""
        return up_direction(self.upright_cameras)

    def upright_box(self, low: TensorLike, high: TensorLike, *, turn: float = 0.0) -> Box:
        """The viewer's crop box, from the corner `low` [3] to the corner `high` [3].

        They are measured from `bounds.center` in units of `bounds.radius`. Their z axis is `up`,
        and their other two are turned about it, counter-clockwise, by `turn` degrees.
        """
        if not math.isfinite(turn):
            raise InputError(f"turn must be a finite number of degrees, got {turn}")
        box, axes = Box.between(low, high), upright_axes(self.up, math.radians(turn))
        return Box(self.bounds.denormalize(axes @ box.center), self.bounds.radius * box.size, axes)

    def occupies(self, points: Tensor) -> Tensor:
        """[...] bool: which of `points` [..., 3], in the dataset's frame, may have matter.

        That is to within a cell of the occupancy grid. Rays take no samples anywhere else.
        """
        clearance, contracted = self.field.occupancy.clearance, self.bounds.contracted
        normalised = self.bounds.normalize(points.detach()).float().to(self.device)
        places = to_unit_cube(normalised.nan_to_num(), contracted) * len(clearance)
        is_occupied = clearance[places.long().clamp_(0, len(clearance) - 1).unbind(-1)] == 0
        is_inside = normalised.abs().amax(dim=-1) < (math.inf if contracted else 1)
        return (is_occupied & is_inside).to(points.device)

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
        settings = output, background, preview, gains, self.backdrop
        long_steps = bool(self.provenance.get(LONG_STEPS))
        return render(self.field, self.bounds, cameras, *settings, long_steps)
