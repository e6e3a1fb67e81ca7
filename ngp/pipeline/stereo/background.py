"""Recognises sky and backdrops in thumbnails, and tells which windows show them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ngp.geometry.bounds import find_focus
from ngp.geometry.cameras import facing
from ngp.maths.filters import dilated
from ngp.pipeline.stereo.morphology import components, eroded, on_border
from ngp.pipeline.stereo.patch_match import MATCH, STRIDE, DepthMaps
from ngp.pipeline.stereo.thumbnails import Thumbnails
from ngp.pipeline.stereo.view_selection import pixel_from_world

# A backdrop needs cameras that go round, a border that looks the same from each side, and nothing
# fixed in the world but what most of them see.
_MOST_ALIGNMENT = 0.9  # the length of their mean direction
_SAME_COLOR, _FEWEST_SAME = 0.08, 0.5
_MOST_BORDER_SURFACE = 0.3
_CORE_VIEWS, _FEWEST_CORE_POINTS = 0.6, 0.85
_STILL_MARGIN = 0.1  # A surface must match this much better than a picture that stands still.
_POINTS_PER_WINDOW, _FEWEST_COVERING = 6, 0.2  # The second is a part of the usual number.

# A sky is smooth, above the horizon, and blue or as bright as a camera records.
_SKY_CONTRAST, _SKY_LEVEL = 0.03, 0.45
_BLUE, _WHITE = 0.08, 0.88
_FEWEST_SKY_COLORS = 0.3
_BELOW_HORIZON, _MOST_BELOW = -math.sin(math.radians(6)), 0.05  # A wall goes on there.
_MOST_SKY_MATCHES = 0.2
_FEWEST_SKY = 0.01  # of all windows
_FEWEST_GROUND = 0.05  # of the windows on the pictures' lower edges


class Background(NamedTuple):
    """What is behind a scene, with maps [V, h, w].

    Attributes:
        fixed_to: As in `BackdropConfig`.
        surely, maybe: The windows that show nothing else, and those that may show some of it.
        depth_maps: Without the matches that it gave rise to.
    """

    fixed_to: str
    surely: Tensor
    maybe: Tensor
    depth_maps: DepthMaps


def backdrop_frames(fixed_to: str, poses: Tensor, focus: Tensor, up: Tensor) -> Tensor:
    """Rotations [N, 3, 3] from the backdrop's frame to the world, at `poses` [N, 3, 4]."""
    if fixed_to == "camera":
        return poses[..., :3]
    ups = up.expand(len(poses), 3)
    # A camera on the very focus faces nothing, and keeps its own axis.
    toward = focus - poses[..., 3] + 1e-9 * poses[..., 2]
    return facing(ups if fixed_to == "world" else toward, ups)


def find_background(thumbnails: Thumbnails, maps: DepthMaps, up: Tensor) -> Background | None:
    colors = avg_pool2d(thumbnails.colors.float(), STRIDE) / 255
    sky, backdrop = _sky(thumbnails, colors, maps, up), _backdrop(colors, maps, up)
    found = backdrop or sky
    # A horizon looks the same from each side too, but the ground below it goes on out of view.
    if sky and backdrop:
        lower_edge = _edge_toward(maps.directions @ -up.float())
        if _share(backdrop.depth_maps.confirmed[lower_edge]) > _FEWEST_GROUND:
            found = sky
    # Without a match before it, nothing tells where the scene is.
    return found if found and found.depth_maps.confirmed.any() else None


def _backdrop(colors: Tensor, maps: DepthMaps, up: Tensor) -> Background | None:
    cameras, border = maps.level.cameras, on_border(maps.costs.shape[1:], 2)
    if cameras.world_from_camera[:, :3, 2].mean(dim=0).norm() > _MOST_ALIGNMENT:
        return None
    changes = (colors[maps.level.sources] - colors[:, None]).abs().amax(dim=2)
    is_same = changes.median(dim=1).values < _SAME_COLOR
    if _share(is_same[:, border]) < _FEWEST_SAME:
        return None

    # Near the axis of a turntable, what stands still also passes for a surface.
    still = {name: _still_costs(maps, name, up) for name in ("camera", "subject")}
    surface = maps.confirmed & (maps.costs + _STILL_MARGIN < torch.minimum(*still.values()))
    points = maps.points[surface]
    pixels, depths = cameras.project(points[:: len(points) // 2000 + 1])
    seen = ((pixels > 0) & (pixels < cameras.sizes[0])).all(dim=-1) & (depths > 0)
    is_core = seen.sum(dim=0) >= _CORE_VIEWS * len(cameras)
    if _share(surface[:, border]) > _MOST_BORDER_SURFACE or _share(is_core) < _FEWEST_CORE_POINTS:
        return None

    tripod, by_hand = (int((costs < MATCH).sum()) for costs in still.values())
    core = eroded(dilated(surface, 1), 2)
    confirmed = surface & dilated(core, 2)
    # A round object's rim stands still too. What one view sees edge-on, others have matched.
    covered = _covered(maps, confirmed)
    labels, n_labels = components(~(dilated(core, 3) | dilated(covered, 1)) & is_same)
    outside = torch.zeros(n_labels + 1, dtype=torch.bool).index_fill_(
        0, labels[:, border].flatten(), True
    )
    return Background(
        "subject" if by_hand > 1.1 * tripod else "camera",
        surely=outside[labels] & (labels > 0),
        maybe=~(core | eroded(covered, 1)),
        depth_maps=replace(maps, confirmed=confirmed),
    )


def _covered(maps: DepthMaps, surface: Tensor) -> Tensor:
    """[V, h, w] bool: the windows on which many points of all views' `surface` [V, h, w] fall."""
    points, (n_views, height, width) = maps.points[surface], surface.shape
    points = points[:: len(points) // (_POINTS_PER_WINDOW * height * width) + 1]
    counts = torch.zeros(n_views, height * width)
    for count, camera in zip(counts, maps.level.cameras, strict=True):
        pixels, depths = (x[0] for x in camera.project(points))
        inside = ((pixels >= 0) & (pixels < camera.sizes)).all(dim=1) & (depths > 0)
        columns, rows = (pixels[inside] / STRIDE).long().unbind(1)
        count += (rows * width + columns).bincount(minlength=len(count))
    counts = avg_pool2d(counts.view_as(surface), 3, 1, 1)
    return counts > _FEWEST_COVERING * counts[surface].median()


def _still_costs(maps: DepthMaps, fixed_to: str, up: Tensor) -> Tensor:
    """The matching costs [V, h, w] if all is a backdrop."""
    level, poses = maps.level, maps.level.cameras.world_from_camera[:, :3]
    frames = backdrop_frames(fixed_to, poses, find_focus(level.cameras)[0], up)
    project = pixel_from_world(level.cameras) @ frames
    warps = pad(project[level.sources] @ project.inverse()[:, None], (0, 1)).float()
    return level.costs(warps.new_zeros(1, *maps.directions.shape), warps)[0]


def _sky(thumbnails: Thumbnails, colors: Tensor, maps: DepthMaps, up: Tensor) -> Background | None:
    greys = thumbnails.colors[:, 1].float() / 255
    variances = avg_pool2d(greys.square(), STRIDE) - colors[:, 1].square()
    red, _, blue = colors.unbind(1)
    is_smooth = (variances < _SKY_CONTRAST**2) & (blue > _SKY_LEVEL) & (blue > red - _BLUE / 2)
    labels, n_labels = components(eroded(is_smooth, 1))

    def shares(flags: Tensor) -> Tensor:
        counts = np.bincount(labels.flatten(), minlength=n_labels + 1).clip(min=1)
        return torch.from_numpy(np.bincount(labels[flags], minlength=n_labels + 1) / counts)

    elevations = maps.directions @ up.float()
    is_sky = shares((blue - red > _BLUE) | (colors.amin(dim=1) > _WHITE)) > _FEWEST_SKY_COLORS
    is_sky &= shares(elevations < _BELOW_HORIZON) < _MOST_BELOW
    is_sky &= shares(_edge_toward(elevations)) > 0
    # Clouds match with next to no disparity. A ceiling's texture has more.
    is_near = maps.confirmed & (maps.distances * maps.spreads < 0.5)
    is_sky &= shares(is_near) < _MOST_SKY_MATCHES
    is_sky[0] = False
    surely = is_sky[labels]
    if _share(surely) < _FEWEST_SKY:
        return None
    maybe = dilated(surely, 3)
    return Background("world", surely, maybe, replace(maps, confirmed=maps.confirmed & ~maybe))


def _edge_toward(elevations: Tensor) -> Tensor:
    """[V, h, w] bool: of each picture's four edges, the one with the largest `elevations`."""
    edges = torch.zeros(4, *elevations.shape[1:], dtype=torch.bool)
    edges[0, 0] = edges[1, -1] = edges[2, :, 0] = edges[3, :, -1] = True
    means = torch.stack([elevations[:, edge].mean(dim=1) for edge in edges])
    return edges[means.argmax(dim=0)]


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / max(1, flags.numel())
