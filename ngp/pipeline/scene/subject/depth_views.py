"""Small depth renders of a scene from its photos' places, and what they say about other points."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from ngp.geometry import Cameras
from ngp.geometry.bounds import find_focus, find_strays, normalized_cameras
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.subject.outlines import plain_backdrop

_N_VIEWS, _N_PIXELS = 20, 136 * 136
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
        plain: [V, H, W] bool, the pixels that show nothing of the subject, by their colour.
    """

    def __init__(self, scene: SceneBase) -> None:
        cameras = _pinholes(scene.cameras)
        depths = scene.render(cameras, output="distance", preview=True).cpu() / scene.bounds.radius
        self._scene, self._cameras = scene, cameras
        self.plain = torch.zeros_like(depths[..., 0], dtype=torch.bool)
        if scene.backdrop and scene.backdrop.config.fixed_to != "world":
            self.plain = plain_backdrop(self.colors, depths[..., 0] == 0)
        cameras = normalized_cameras(cameras, scene.bounds)
        focus, self.distance = find_focus(cameras)
        self.focus, self.eyes = focus.float(), cameras.centers.float()
        self._axes = cameras.world_from_camera[:, :3, :3].float()
        self._intrinsics = cameras.intrinsics.float()
        self.pixel = self.distance / float(self._intrinsics[:, :2].mean(dim=1).median())

        depths = depths.where((depths > 0) & ~self.plain[..., None], math.nan)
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

    @cached_property
    def colors(self) -> Tensor:
        """[V, H, W, 3], as the photos have them."""
        return self._scene.render(self._cameras, preview=True).cpu()

    def outlines(self, points: Tensor) -> Tensor:
        """[V, H, W] bool, the pixels that `points` [P, 3] fall in."""
        counts = torch.zeros_like(self._depths).flatten(1)
        for some in points.split(_POINTS_AT_ONCE):
            pixels, _, in_view = self._project(some)
            counts.scatter_add_(1, pixels, in_view.float())
        return counts.view_as(self._depths) > 0

    def count_in(self, points: Tensor, flags: Tensor) -> Tensor:
        """[P]: how many views have `points` [P, 3] in a pixel of `flags` [V, H, W]."""
        if not flags.any():
            return torch.zeros(len(points), dtype=torch.int64)
        parts = map(self._project, points.split(_POINTS_AT_ONCE))
        return torch.cat([(flags.flatten(1).gather(1, at) & seen).sum(0) for at, _, seen in parts])

    def count(self, points: Tensor, slack: float) -> tuple[Tensor, Tensor]:
        """[P] each: how many views have `points` [P, 3] at their surface, and how many before it.

        Both are to within `slack`.
        """
        counts = [self._count(some, slack) for some in points.split(_POINTS_AT_ONCE)]
        n_at, n_before = torch.cat(counts, dim=1)
        return n_at, n_before

    def share_shown_in(self, points: Tensor, flags: Tensor, slack: float) -> Tensor:
        """[P]: of the views that show `points` [P, 3], those with them in `flags` [V, H, W]."""

        def share(some: Tensor) -> Tensor:
            pixels, distances, in_view = self._project(some)
            is_shown = in_view & (distances < self._depths.flatten(1).gather(1, pixels) + slack)
            return (flags.flatten(1).gather(1, pixels) & is_shown).sum(0) / is_shown.sum(0)

        return torch.cat([*map(share, points.split(_POINTS_AT_ONCE))])

    def _count(self, points: Tensor, slack: float) -> Tensor:
        pixels, distances, in_view = self._project(points)
        is_before = distances < self._nearest.flatten(1).gather(1, pixels) - slack
        is_shown = distances < self._depths.flatten(1).gather(1, pixels) + slack
        return (torch.stack([is_shown & ~is_before, is_before]) & in_view).sum(dim=1)

    def _project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[V, P] each: the pixel's number, the distance, and whether it is in the picture."""
        (height, width), local = self._depths.shape[1:], (points - self.eyes[:, None]) @ self._axes
        focals, middles = self._intrinsics[:, None].split(2, dim=2)
        x, y = (local[..., :2] / local[..., 2:] * focals + middles).unbind(2)
        in_view = (local[..., 2] > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return (y.long() * width + x.long()) * in_view, local.norm(dim=2), in_view


def _pinholes(cameras: Cameras) -> Cameras:
    cameras = cameras[~find_strays(cameras.centers)]
    cameras = cameras[torch.linspace(0, len(cameras) - 1, _N_VIEWS).round().long().unique()]
    size = cameras.sizes.double().median(dim=0).values
    width, height = (size * (_N_PIXELS / size.prod()).sqrt()).ceil().long().tolist()
    no_lens = {name: torch.zeros_like(getattr(cameras, name)) for name in ("distortion", "fisheye")}
    return replace(cameras, **no_lens).resized(width, height)
