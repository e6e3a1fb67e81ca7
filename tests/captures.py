"""Captures of each kind that people shoot, ray traced from balls and boxes with z up."""

import math
from typing import NamedTuple

import torch
from torch.nn.functional import grid_sample, normalize

from ngp import Cameras
from ngp.io import Photos

SIZE = 96, 64


def ball(center, radius):
    def distances(origins, directions):
        offsets = torch.tensor(center) - origins
        along = (offsets * directions).sum(dim=-1)
        near = along - (radius**2 - offsets.square().sum(dim=-1) + along**2).sqrt()
        return near.where(near > 0, torch.inf)

    return distances


def box(low, high):
    """From inside, it is a room."""

    def distances(origins, directions):
        ends = torch.stack([(torch.tensor(x) - origins) / directions for x in (low, high)])
        enter, leave = ends.amin(dim=0).amax(dim=-1), ends.amax(dim=0).amin(dim=-1)
        return enter.where(enter > 0, leave).where((enter < leave) & (leave > 0), torch.inf)

    return distances


def noise(points, wavelength, seed=0):
    """Colours [..., 3] that vary smoothly with `points` [..., 3]."""
    values = torch.rand(1, 3, 48, 48, 48, generator=torch.Generator().manual_seed(seed))
    places = (points / (24 * wavelength)).view(1, 1, 1, -1, 3)
    return (
        grid_sample(values, places, "bilinear", "reflection", False).view(3, -1).T.view_as(points)
    )


class Shot(NamedTuple):
    """`colors` [N, H, W, 3], and `distances` [N, H, W], which are infinite on the background."""

    cameras: Cameras
    colors: torch.Tensor
    distances: torch.Tensor

    @property
    def photos(self):
        rgba = torch.cat([self.colors, torch.ones_like(self.colors[..., :1])], dim=-1)
        return Photos.from_images(self.cameras, (255 * rgba).round().byte())


def shoot(shapes, cameras, background=None, wavelength=0.15):
    """`background` gives colours for the rays' directions."""
    origins, directions = (x.float() for x in cameras.rays())
    distances = torch.stack([shape(origins, directions) for shape in shapes]).amin(dim=0)
    points = origins + directions * distances.nan_to_num(posinf=0)[..., None]
    colors = 0.55 * noise(points, wavelength) + 0.3 * noise(points, 5 * wavelength, seed=1)
    if background:
        colors = colors.where(distances.isfinite()[..., None], background(directions))
    return Shot(cameras, colors, distances)


def aimed(eyes, targets, fov=50):
    width, height = SIZE
    return Cameras.look_at(eyes, targets, [0, 0, 1], width=width, height=height, fov_y_degrees=fov)


def ring(n, distance, height, *, start=0.0, fov=50):
    """`start` is a part of the way from the first camera to the second."""
    angles = (torch.arange(n) + start) * (2 * math.pi / n)
    heights = height + 0.1 * distance * (3 * angles).sin()
    eyes = torch.stack([distance * angles.cos(), distance * angles.sin(), heights], dim=1)
    return aimed(eyes, [0, 0, 0], fov)


FIGURE = ball([0, 0, -0.2], 0.55), ball([0.25, 0.1, 0.45], 0.35)


def before_a_backdrop(cameras):
    grey = torch.linspace(0.88, 0.8, SIZE[1])[:, None, None]
    return shoot(FIGURE, cameras, lambda directions: grey.expand_as(directions), 0.1)


def on_a_turntable(cameras):
    pixels = torch.ones(SIZE[1], SIZE[0], 1).nonzero().view(SIZE[1], SIZE[0], 3).float()
    room = noise(pixels, 5, seed=2)
    return shoot(FIGURE, cameras, lambda directions: room.expand_as(directions), 0.1)


def under_a_sky(cameras):
    def sky(directions):
        zenith, horizon = torch.tensor([[0.35, 0.55, 0.95], [0.7, 0.8, 0.95]])
        return horizon.lerp(zenith, directions[..., 2:].clamp_min(0))

    ground, house = box([-60, -60, -2], [60, 60, -0.6]), box([-0.7, -0.5, -1], [0.7, 0.5, 0.6])
    shot = shoot([ground, house], cameras, sky)
    # Far ground has no detail that a pixel could hold.
    haze = (shot.distances.nan_to_num(posinf=0) / 6 - 1).clamp(0, 1)[..., None]
    return shot._replace(colors=shot.colors.lerp(torch.tensor(0.42), haze))


def in_a_room(cameras):
    return shoot([*FIGURE, box([-4, -4, -0.75], [4, 4, 3])], cameras, wavelength=0.25)


def with_passers_by(shot):
    """An ellipse covers a tenth of every other photo. Also returns where [N, H, W]."""
    (width, height), generator = SIZE, torch.Generator().manual_seed(0)
    pixels = torch.ones(height, width).nonzero().view(height, width, 2) / torch.tensor(
        [height, width]
    )
    radii = torch.tensor([0.3, 0.125])
    centers = radii + (1 - 2 * radii) * torch.rand(len(shot.cameras), 1, 1, 2, generator=generator)
    covered = ((pixels - centers) / radii).norm(dim=-1) < 1
    covered[1::2] = False
    clothes = torch.rand(len(shot.cameras), 1, 1, 3, generator=generator).round()
    return shot._replace(colors=shot.colors.where(~covered[..., None], clothes)), covered


def walk(n, *, start=0.0, aside=0.0):
    """Down a corridor, looking to the left and the right."""
    along = (torch.arange(n) + start) / n
    eyes = torch.stack([10 * along - 5, aside + 0.3 * (9 * along).sin(), 0 * along], dim=1)
    turns = 0.9 * (13 * along).sin()
    ahead = torch.stack([turns.cos(), turns.sin(), -0.15 + 0 * turns], dim=1)
    return aimed(eyes, eyes + normalize(ahead), fov=60)


def in_a_corridor(cameras):
    shapes = box([-7, -1.5, -1.2], [8, 1.5, 1.3]), box([-1, 0.9, -2], [0, 2, 0.1])
    return shoot([*shapes, ball([3, -1, -0.7], 0.5)], cameras, wavelength=0.2)
