"""Kinds of capture that defeat structure from motion with its usual settings."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from PIL import Image

import ngp
from ngp.pipeline.sfm.structure_from_motion import _worker_command
from tests import room

pytestmark = pytest.mark.skipif(not find_spec("pycolmap"), reason="needs pycolmap")

SIZE = (192, 144)


def look(eyes, targets, fov=55):
    return ngp.Cameras.look_at(
        eyes, targets, [0, 0, 1], width=SIZE[0], height=SIZE[1], fov_y_degrees=fov
    )


def circle(n, radius, radians, height):
    angles = torch.arange(n) * radians / n
    return torch.stack([radius * angles.cos(), radius * angles.sin(), 0 * angles + height], dim=1)


def assert_placed(cameras, pictures, folder):
    """All are placed, and their distances are right to 3% of the longest."""
    (folder / "in").mkdir()
    for i, picture in enumerate(pictures):
        Image.fromarray(picture[..., :3].numpy()).save(folder / f"in/{i:02}.jpg", quality=95)
    assert ngp.estimate_poses(folder / "in", folder / "out", progress=False).unplaced == {}
    placed = ngp.load_dataset(folder / "out").train.cameras
    found, true = torch.pdist(placed.centers), torch.pdist(cameras.centers)
    torch.testing.assert_close(found / found.max(), true / true.max(), atol=0.03, rtol=0)


@pytest.mark.parametrize("shake", [0, 6], ids=["tripod", "by hand"])
def test_a_turntable_is_placed_by_its_object_and_not_by_the_room(tmp_path, shake):
    generator, n = torch.Generator().manual_seed(0), 12
    shifts = shake * (2 * torch.rand(n, 3, generator=generator) - 1) / 100
    eyes = circle(n, 3, 2.0, 1.0)
    cameras = look(eyes, shifts, fov=38)
    pictures, depths = room.photograph(cameras, detail=140)
    # The room turns with the camera, so it is seen from the first place every time.
    turned = torch.view_as_complex(shifts[:, :2].clone()) / torch.complex(*eyes.T[:2]) * 3
    still = look(
        eyes[:1].expand(n, 3), torch.stack([turned.real, turned.imag, shifts[:, 2]], 1), 38
    )
    backdrops, _ = room.photograph(still, detail=70)
    assert_placed(cameras, torch.where(depths[..., None] < 3.2, pictures, backdrops), tmp_path)


def test_a_short_pass_before_a_far_wall_is_no_turntable(tmp_path):
    eyes = torch.tensor([[3.0, y / 5 - 0.7, 0.05 * (y % 3)] for y in range(8)])
    cameras = look(eyes, eyes - torch.tensor([1.0, 0, 0]))
    assert_placed(cameras, room.photograph(cameras, detail=70)[0], tmp_path)


def test_a_walk_holds_together_whatever_the_order_of_its_photos(tmp_path):
    eyes = circle(28, 2.5, 2 * torch.pi, 1.2)
    eyes = eyes[torch.randperm(len(eyes), generator=torch.Generator().manual_seed(0))]
    cameras = look(eyes, [0, 0, 0.6], fov=65)
    assert_placed(cameras, room.photograph(cameras, detail=40)[0], tmp_path)


def test_a_loop_that_has_drifted_is_closed_and_a_false_one_is_not():
    command = [sys.executable, Path(__file__).with_name("drifted_loop.py")]
    errors = json.loads(subprocess.check_output(command, env=_worker_command()[1]))
    assert errors["before"] > 10 * errors["without_drift"]
    assert max(errors["after"], errors["with_false_matches"]) < 1.01 * errors["without_drift"]
