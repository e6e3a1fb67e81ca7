"""The cameras from above and from the side, over the scene's surfaces, as figures to draw."""

import math
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from ngp.geometry import Cameras
from ngp.geometry.bounds import find_strays
from ngp.geometry.coverage import Coverage
from ngp.io.images.codec import quantize
from ngp.pipeline.report.comparison import encode_webp
from ngp.pipeline.scene.pictures import thumbnail_camera
from ngp.pipeline.scene.scene import Scene

_WIDTH = 400  # of a map, in its own units. Its height follows from what it shows.
_LOWEST, _MARGIN = 130, 24
_UNITS_PER_PIXEL = 2
_N_DEPTH_MAPS, _DEPTH_MAP_SIDE = 24, 96
_N_ARC_POINTS = 48
_SUBJECT_SIZE = 0.15  # as a part of its distance


@dataclass(frozen=True)
class Map:
    """Positions are in SVG's axes: x to the right and y down.

    Attributes:
        surfaces: A WebP picture that fills the map.
        cameras: For each, x and y, and the visible part of its unit viewing direction.
        gap: The corners of a sector from which no photo was taken, if there is one to show.
    """

    width: int
    height: int
    surfaces: bytes
    cameras: list[list[float]]
    gap: list[list[float]]


def draw_maps(scene: Scene, cameras: Cameras, coverage: Coverage) -> tuple[Map, Map]:
    """From above, and from the side."""
    usual = cameras[~find_strays(cameras.centers)]
    points, colors = _surface_points(scene)
    right, away, up = _axes(usual, coverage).T
    framed = _framed(usual, coverage)
    gap = coverage.unseen_side
    sector = torch.cat([coverage.center[None], _arc(coverage, usual, *gap)]) if gap else points[:0]
    # A ceiling would hide the room, and the nearest wall what is behind it.
    is_low = points @ up <= (framed @ up).max()
    is_ahead = points @ away >= (framed @ away).min()

    def draw(axes: list[Tensor], shown: Tensor, outline: Tensor) -> Map:
        return _draw(torch.stack(axes, 1), framed, cameras, points[shown], colors[shown], outline)

    return draw([right, -away], is_low, sector), draw([right, -up], is_ahead, sector[:0])


def _framed(cameras: Cameras, coverage: Coverage) -> Tensor:
    """Positions [F, 3] that must be on the map."""
    parts = [cameras.centers]
    distance = (cameras.centers - coverage.center).norm(dim=1).median()
    spread = (cameras.centers - cameras.centers.mean(dim=0)).norm(dim=1).max()
    if coverage.kind != "walk" and distance < 2 * spread:  # A farther subject would dwarf them.
        reach = _SUBJECT_SIZE * distance * coverage.world_from_level.T
        parts += [coverage.center + reach, coverage.center - reach]
    if coverage.kind == "orbit":  # The whole circle, so that a gap in it shows.
        parts.append(_arc(coverage, cameras, 0, math.tau))
    return torch.cat(parts)


def _axes(cameras: Cameras, coverage: Coverage) -> Tensor:
    """[3, 3], with the columns right, away and up. Cameras face away, or a walk leads across."""
    level, up = coverage.world_from_level[:, :2], coverage.world_from_level[:, 2]
    if coverage.gap is None:
        offsets = (cameras.centers - cameras.centers.mean(dim=0)) @ level
        away = level @ torch.linalg.eigh(offsets.T @ offsets).eigenvectors[:, 0]
    else:
        yaw = coverage.gap.start + coverage.gap.width / 2
        away = level @ up.new_tensor([math.sin(yaw), -math.cos(yaw)])
    return torch.stack([torch.linalg.cross(away, up), away, up], dim=1)


def _arc(coverage: Coverage, cameras: Cameras, start: float, width: float) -> Tensor:
    """Positions [P, 3] at these yaws, level with the subject and about as far as the cameras."""
    level = coverage.world_from_level[:, :2]
    radius = ((cameras.centers - coverage.center) @ level).norm(dim=1).quantile(0.75)
    yaws = torch.linspace(start, start + width, _N_ARC_POINTS, dtype=torch.float64)
    return coverage.center + radius * torch.stack([yaws.sin(), -yaws.cos()], dim=1) @ level.T


def _surface_points(scene: Scene) -> tuple[Tensor, Tensor]:
    """Positions [P, 3] and colours [P, 3] of what some of the training cameras see."""
    points, colors = [], []
    for camera in scene.cameras[:: math.ceil(len(scene.cameras) / _N_DEPTH_MAPS)]:
        small = thumbnail_camera(camera, _DEPTH_MAP_SIDE)
        origins, directions = small.rays()
        distances = scene.render(small, output="distance").cpu()
        is_hit = distances[..., 0] > 0
        points.append((origins + distances * directions)[is_hit])
        colors.append(scene.render(small).cpu()[is_hit])
    return torch.cat(points), torch.cat(colors)


def _draw(
    axes: Tensor, framed: Tensor, cameras: Cameras, points: Tensor, colors: Tensor, gap: Tensor
) -> Map:
    """`axes` [3, 2] has the map's x and y as columns. All of `framed` [F, 3] fits in."""
    low, high = (framed @ axes).aminmax(dim=0)
    scale = (_WIDTH - 2 * _MARGIN) / (float((high - low).max()) or 1.0)
    height = max(_LOWEST, round(float(high[1] - low[1]) * scale) + 2 * _MARGIN)
    size = torch.tensor([_WIDTH, height])

    def on_map(positions: Tensor) -> Tensor:
        return (positions @ axes - (low + high) / 2) * scale + size / 2

    # A stray camera is pinned to the edge.
    centers = on_map(cameras.centers).clamp_min(0).minimum(size)
    marks = torch.cat([centers, cameras.world_from_camera[:, :3, 2] @ axes], dim=1)
    pixels = (on_map(points) / _UNITS_PER_PIXEL).floor().long()
    picture = _mean_colors(pixels, colors, *(size // _UNITS_PER_PIXEL).tolist())
    surfaces = encode_webp(Image.fromarray(quantize(picture)))
    return Map(_WIDTH, height, surfaces, marks.tolist(), on_map(gap).tolist())


def _mean_colors(pixels: Tensor, colors: Tensor, width: int, height: int) -> Tensor:
    """RGBA [H, W, 4] of the points in `pixels` [P, 2]. A lone point, as of a floater, is faint."""
    is_inside = ((pixels >= 0) & (pixels < torch.tensor([width, height]))).all(dim=1)
    columns, rows = pixels[is_inside].T
    counted = torch.cat([colors, torch.ones_like(colors[:, :1])], dim=1)[is_inside]
    sums = torch.zeros(height, width, 4).index_put_((rows, columns), counted, accumulate=True)
    counts = sums[..., 3:]
    return torch.cat([sums[..., :3] / counts.clamp_min(1), counts / (counts + 2)], dim=-1)
