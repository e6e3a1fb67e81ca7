"""Small depth renders of a scene from its photos' places, and what they say about other points."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from ngp.geometry import Cameras
from ngp.geometry.bounds import find_focus, find_strays, normalized_cameras
from ngp.pipeline.scene.base import SceneBase

_N_VIEWS, _N_PIXELS = 24, 160 * 160
_NORMAL_SPAN = 3  # pixels to either side, as a field's depth is rough
_CENTER_WIDTH = 0.4  # of a picture's half
_MARGIN = 0.9  # A picture's margin starts so far out.
_POINTS_AT_ONCE = 1 << 14


class DepthViews:
    """All is in the normalised frame and on the CPU.

    Attributes:
        eyes: [V, 3].
        focus: [3], where the cameras aim.
        distance: Theirs from it.
        pixel: How long one is there.
        points, normals: [V, H, W, 3], NaN where a ray meets nothing.
        centrality: [H, W], from 1 in a picture's middle to 0.
        in_margin: [H, W] bool.
    """

    def __init__(self, scene: SceneBase) -> None:
        cameras = _pinholes(scene.cameras)
        depths = scene.render(cameras, output="distance").cpu() / scene.bounds.radius
        cameras = normalized_cameras(cameras, scene.bounds)
        focus, self.distance = find_focus(cameras)
        self.focus, self.eyes = focus.float(), cameras.centers.float()
        self._axes = cameras.world_from_camera[:, :3, :3].float()
        self._intrinsics = cameras.intrinsics.float()
        self.pixel = self.distance / float(self._intrinsics[:, :2].mean(dim=1).median())

        depths = depths.where(depths > 0, math.nan)
        self.points = self.eyes[:, None, None] + depths * cameras.rays()[1].float()
        down, right = (
            self.points.roll(-_NORMAL_SPAN, axis) - self.points.roll(_NORMAL_SPAN, axis)
            for axis in (1, 2)
        )
        self.normals = normalize(torch.linalg.cross(down, right), dim=-1)
        self._depths = depths[..., 0].nan_to_num(math.inf)
        self._nearest = -max_pool2d(-self._depths, 3, 1, 1)

        places = (torch.linspace(-1, 1, side) for side in depths.shape[1:3])
        y, x = torch.meshgrid(*places, indexing="ij")
        self.centrality = (-(x * x + y * y) / _CENTER_WIDTH**2).exp()
        self.in_margin = torch.maximum(x.abs(), y.abs()) > _MARGIN

    def count(self, points: Tensor, slack: float) -> tuple[Tensor, Tensor]:
        """[P] each: how many views have `points` [P, 3] at their surface, and how many before it.

        Both are to within `slack`.
        """
        counts = [self._count(some, slack) for some in points.split(_POINTS_AT_ONCE)]
        n_at, n_before = torch.cat(counts, dim=1)
        return n_at, n_before

    def _count(self, points: Tensor, slack: float) -> Tensor:
        (height, width), local = self._depths.shape[1:], (points - self.eyes[:, None]) @ self._axes
        focals, middles = self._intrinsics[:, None].split(2, dim=2)
        x, y = (local[..., :2] / local[..., 2:] * focals + middles).unbind(2)
        in_view = (local[..., 2] > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        pixels, distances = (y.long() * width + x.long()) * in_view, local.norm(dim=2)
        is_before = distances < self._nearest.flatten(1).gather(1, pixels) - slack
        is_shown = distances < self._depths.flatten(1).gather(1, pixels) + slack
        return (torch.stack([is_shown & ~is_before, is_before]) & in_view).sum(dim=1)


def _pinholes(cameras: Cameras) -> Cameras:
    cameras = cameras[~find_strays(cameras.centers)]
    cameras = cameras[torch.linspace(0, len(cameras) - 1, _N_VIEWS).round().long().unique()]
    size = cameras.sizes.double().median(dim=0).values
    width, height = (size * (_N_PIXELS / size.prod()).sqrt()).ceil().long().tolist()
    no_lens = {name: torch.zeros_like(getattr(cameras, name)) for name in ("distortion", "fisheye")}
    return replace(cameras, **no_lens).resized(width, height)
