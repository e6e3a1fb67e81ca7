"""From which sides the photos see their subject, and which side none of them sees.

A camera's yaw is its turn about the up direction as it faces the subject, and its pitch is negative
where it looks down on it.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import NgpWarning
from ngp.geometry.bounds import find_focus, find_strays
from ngp.geometry.cameras import Cameras
from ngp.geometry.upright import level_frame, set_upright

# A wider gap between the photos' yaws leaves a side of the subject that none has seen.
_WIDEST_GAP = math.radians(100)
# Photos over a shorter arc are of something that has a front, such as a shelf or a facade.
_SHORTEST_ORBIT = math.radians(135)
# There is a subject if this share of the cameras aim within this angle of it.
_AIMING_SHARE, _WIDEST_AIM = 0.75, math.radians(40)
_STEEPEST_PITCH = math.radians(75)  # A view from the top shows no side, whatever its yaw.


class Gap(NamedTuple):
    """The yaws from `start` to `start + width`, in radians."""

    start: float
    width: float

    @property
    def is_wide(self) -> bool:
        return self.width > _WIDEST_GAP


@dataclass(frozen=True, eq=False)
class Coverage:
    """How a capture was shot.

    Attributes:
        kind: Around a subject, all from one side, or with no common subject.
        center: [3], where the cameras aim. It means little unless they orbit.
        world_from_level: [3, 3], as from `level_frame`.
        pitches: [N], of the cameras that are not strays.
        gap: The largest one. A walk has none.
    """

    kind: Literal["orbit", "forward-facing", "walk"]
    center: Tensor
    world_from_level: Tensor
    pitches: Tensor
    gap: Gap | None

    @property
    def unseen_side(self) -> Gap | None:
        """The gap, if it is a fault of the capture."""
        return self.gap if self.kind == "orbit" and self.gap and self.gap.is_wide else None


def bearings(cameras: Cameras, center: Tensor, world_from_level: Tensor) -> tuple[Tensor, Tensor]:
    """The yaws [N] and pitches [N] of the lines from the cameras to `center` [3]."""
    x, y, z = ((center - cameras.centers) @ world_from_level).unbind(-1)
    return torch.atan2(-x, y), torch.atan2(z, torch.hypot(x, y))


def largest_gap(yaws: Tensor, pitches: Tensor) -> Gap:
    from_a_side = pitches.abs() < _STEEPEST_PITCH
    ordered = (yaws[from_a_side] if from_a_side.any() else yaws).sort().values
    width, before = ordered.diff(append=ordered[:1] + math.tau).max(0)
    return Gap(float(ordered[before]), float(width))


def find_coverage(cameras: Cameras) -> Coverage:
    cameras = cameras[~find_strays(cameras.centers)]
    with warnings.catch_warnings(action="ignore", category=NgpWarning):  # Training has said it.
        center, _ = find_focus(cameras)
    return _coverage(cameras, center, level_frame(set_upright(cameras)))


def warn_of_gap(cameras: Cameras) -> None:
    """Warn if upright `cameras` go around a subject, but leave a side of it out."""
    if gap := find_coverage(cameras).unseen_side:
        warnings.warn(
            f"The photos leave a gap of {math.degrees(gap.width):.0f} degrees around the subject, "
            "and that side will have holes. Add photos from there; `ngp report` shows where it is.",
            NgpWarning,
            stacklevel=4,
        )


def _coverage(cameras: Cameras, center: Tensor, world_from_level: Tensor) -> Coverage:
    yaws, pitches = bearings(cameras, center, world_from_level)
    toward = normalize(center - cameras.centers, dim=-1)
    aims = (toward * cameras.world_from_camera[:, :3, 2]).sum(-1)
    if (aims > math.cos(_WIDEST_AIM)).double().mean() < _AIMING_SHARE:
        return Coverage("walk", center, world_from_level, pitches, None)
    gap = largest_gap(yaws, pitches)
    if math.tau - gap.width < _SHORTEST_ORBIT or pitches.abs().median() >= _STEEPEST_PITCH:
        return Coverage("forward-facing", center, world_from_level, pitches, gap)
    return Coverage("orbit", center, world_from_level, pitches, gap)
