import runpy
from pathlib import Path

import pytest
import torch
import trimesh

from ngp.fields import SignedDistanceField

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


class Ball(SignedDistanceField):
    def forward(self, points):
        return points.norm(dim=-1).float() - 0.8


def test_the_image_example_learns_a_picture_the_right_way_up():
    y, x = torch.meshgrid(torch.linspace(0, 1, 24), torch.linspace(0, 1, 40), indexing="ij")
    photo = (255 * torch.stack([x, y, (9 * x * y).sin().square()], dim=2)).byte()
    fit_image = runpy.run_path(EXAMPLES / "fit_image.py")["fit_image"]
    picture, psnr = fit_image(photo, steps=150, batch_size=512)
    assert picture.shape == photo.shape and psnr > 33


def test_the_sdf_example_scores_draws_and_extracts_a_known_shape():
    example, ball = runpy.run_path(EXAMPLES / "fit_sdf.py"), Ball([[-1] * 3, [1] * 3], 8)
    share = 4 / 3 * torch.pi / 8  # of the cube around a ball
    cube = trimesh.creation.box([1.6] * 3)
    assert example["intersection_over_union"](ball, cube, 4096) == pytest.approx(share, abs=0.02)
    assert example["extract"](ball, 32).volume == pytest.approx(share * 1.6**3, rel=0.01)
    covered = (example["picture"](ball, 48) < 255).any(dim=2).float().mean()
    assert covered == pytest.approx(torch.pi * 0.8**2 / 2.4**2, abs=0.03)
