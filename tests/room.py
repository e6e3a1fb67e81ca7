"""Photos of a ball in a box with noisy walls, made analytically: a stand-in for a real capture."""

import json

import torch
from PIL import Image
from torch.nn.functional import grid_sample

from ngp import Cameras

HALF_SIDE, BALL_RADIUS = 4.0, 0.8


def arc(n, size=(48, 36), *, radians=1.2):
    """Cameras with z up that face the ball from a distance of about 3."""
    angles = torch.linspace(0, radians, n)
    eyes = torch.stack([3 * angles.cos(), 3 * angles.sin(), 0.5 + 0.3 * (5 * angles).sin()], dim=1)
    return Cameras.look_at(
        eyes, [0, 0, 0], [0, 0, 1], width=size[0], height=size[1], fov_y_degrees=55
    )


def photograph(cameras, detail=12):
    """Pictures [N, H, W, 4] uint8, and depths [N, H, W] along the viewing axes."""
    origins, directions = cameras.rays()
    to_wall = ((HALF_SIDE * directions.sign() - origins) / directions).nan_to_num(1e9, 1e9, 1e9)
    along = -(origins * directions).sum(dim=-1)
    half_chord = (BALL_RADIUS**2 - origins.square().sum(dim=-1) + along**2).sqrt()
    distances = torch.where(half_chord.isnan(), to_wall.amin(dim=-1), along - half_chord)
    points = (origins + distances[..., None] * directions).float() / HALF_SIDE
    noise = torch.rand(1, 3, *[detail] * 3, generator=torch.Generator().manual_seed(0))
    colors = grid_sample(noise, points[None], align_corners=True)[0].permute(1, 2, 3, 0)
    rgba = torch.cat([0.05 + 0.7 * colors, torch.ones_like(colors[..., :1])], dim=-1)
    axes = cameras.world_from_camera[:, None, None, :3, 2]
    return (255 * rgba).round().byte(), (distances * (directions * axes).sum(dim=-1)).float()


def write_dataset(folder, cameras, images, **top):
    folder.mkdir(exist_ok=True)
    frames = []
    for i, (pose, image) in enumerate(zip(cameras.world_from_camera, images, strict=True)):
        Image.fromarray(image.numpy()).save(folder / f"{i:02}.png")
        frames.append({"file_path": f"{i:02}.png", "transform_matrix": pose.tolist()})
    keys = {"fl_x": cameras.intrinsics[0, 0].item(), "pose_convention": "opencv", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(keys | top))
    return folder
