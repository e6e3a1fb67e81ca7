"""Which way is up, for a scene and for its photos."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry.cameras import Cameras

_MOST_ROLL = math.radians(10)  # of a camera that is held level
# By so much the cosine between the pictures' tops and up must gain, for them to be sideways. A
# level arc of 120 degrees gains that.
_LEAST_GAIN = 0.17


def up_direction(cameras: Cameras) -> Tensor:
    """The unit vector [3] that points up, from the habit of holding a camera level.

    It is the direction most nearly perpendicular to all the images' x axes. Where those are
    parallel and leave it open, the images' own mean up decides.
    """
    right, up = cameras.world_from_camera[:, :3, 0], -cameras.world_from_camera[:, :3, 1]
    prior = up.mean(0) + 1e-3 * up[0]  # The first camera breaks the tie if the mean vanishes.
    scatter = right.T @ right / len(cameras) + 3e-3 * torch.eye(3, dtype=torch.float64)
    return normalize(torch.linalg.solve(scatter, prior), dim=0)


def set_upright(cameras: Cameras, quarter_turns: int | Sequence[int] = 0) -> Cameras:
    """`rolled` as the photos' tags say, and by a quarter more if they are still sideways.

    Those seem to go over their subject and under it. Turned, they are level, agree on what is up,
    and look down more than up.
    """

    def cosines(views: Cameras) -> tuple[Tensor, ...]:
        """[N] each: of their right, down and forward axes with up."""
        return (up_direction(views) @ views.world_from_camera[:, :3, :3]).detach().unbind(1)

    tagged = rolled(cameras, quarter_turns)
    turned = rolled(tagged, 1)
    rolls, downs, forwards = cosines(turned)
    is_level = rolls.abs().quantile(0.9) < math.sin(_MOST_ROLL)
    if not is_level or cosines(tagged)[1].mean() - downs.mean() < _LEAST_GAIN:
        return tagged
    return turned if forwards.mean() < 0 else rolled(tagged, 3)


def level_frame(cameras: Cameras) -> Tensor:
    """A rotation [3, 3] from a right-handed frame whose z axis is up, to the world."""
    up = up_direction(cameras)
    least_aligned = torch.eye(3, dtype=torch.float64)[up.abs().argmin()]
    x = normalize(torch.linalg.cross(least_aligned, up), dim=0)
    return torch.stack([x, torch.linalg.cross(up, x), up], dim=-1)


def upright_axes(up: Tensor, turn: float = 0.0) -> Tensor:
    """A rotation [3, 3] whose last column is `up` [3], turned about that by `turn` radians.

    Unturned, the dataset's x axis stays x where it can, so that a crop box lines up with a model.
    """
    across = torch.eye(3, dtype=up.dtype)[0 if abs(up[0]) < 0.7 else 1]
    x = normalize(across - (across @ up) * up, dim=0)
    x = math.cos(turn) * x + math.sin(turn) * torch.linalg.cross(up, x)
    return torch.stack([x, torch.linalg.cross(up, x), up], dim=1)


def rolled(cameras: Cameras, quarter_turns: int | Sequence[int]) -> Cameras:
    """The cameras whose pictures are these ones', turned clockwise by 0 to 3 quarters each."""
    turns = torch.as_tensor(quarter_turns).expand(len(cameras))
    for turn in range(int(turns.max()) if len(cameras) else 0):
        poses, intrinsics, sizes, lens = (
            x.clone()
            for x in (
                cameras.world_from_camera,
                cameras.intrinsics,
                cameras.sizes,
                cameras.distortion,
            )
        )
        # What was up is now to the right, and what was to the right is down.
        now = turns > turn
        right, down = poses[now, :, 0], poses[now, :, 1]
        poses[now, :, 0], poses[now, :, 1] = -down, right
        fx, fy, cx, cy = intrinsics[now].T
        intrinsics[now] = torch.stack([fy, fx, sizes[now, 1] - cy, cx], dim=1)
        sizes[now] = sizes[now].flip(1)
        lens[now, 4], lens[now, 5] = lens[now, 5], -lens[now, 4]
        cameras = replace(
            cameras, world_from_camera=poses, intrinsics=intrinsics, sizes=sizes, distortion=lens
        )
    return cameras
